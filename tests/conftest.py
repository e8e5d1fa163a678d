from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from dsv41sim.commands.app import app

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    """No line wraps, so a test can look for a whole sentence. test_terminal.py narrows it."""
    monkeypatch.setenv("COLUMNS", "1000")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's configs, traces and measurements beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no ../shared folder")
    return folder


@pytest.fixture
def cli():
    """Run the command line in this process; the result has exit_code, stdout and stderr."""
    return lambda *args: CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
