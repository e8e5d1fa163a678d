import re

import nbformat
import pytest

from notebooks.run import FOLDER, NOTEBOOKS, executed

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@each_notebook
def test_runs_and_draws_the_pictures_that_are_saved(path):
    if "dsv41sim.tiny" in path.read_text():
        pytest.importorskip("torch")
    fresh = executed(path)
    assert pictures(fresh) == pictures(nbformat.read(path, 4)) > 0, "Run: python notebooks/run.py"


@each_notebook
def test_is_saved_small_and_without_warnings_or_local_paths(path):
    saved = outputs(nbformat.read(path, 4))
    assert path.stat().st_size < 400_000
    assert [output for output in saved if output.get("name") == "stderr"] == []
    texts = [output.get("text") or output.data["text/plain"] for output in saved]
    assert not re.search(r"(^|[\s'\"])/\w+/", "\n".join(texts))


@pytest.mark.parametrize("design", [(20, 6, 2, 4), (4, 1, 1, 1), (38, 18, 8, 20), (38, 1, 1, 1)])
def test_the_sliders_work_at_their_ends(design, capsys):
    """A widget shows its function's errors and does not raise them, so the function is called here."""
    names = {}
    for cell in nbformat.read(FOLDER / "2-design-a-layer-schedule.ipynb", 4).cells:
        if cell.cell_type == "code" and ".plot()" not in cell.source.splitlines()[0]:
            exec(cell.source.replace("@interact", "# "), names)
    names["price"](*design)
    assert "deepseek-v4.1-flash, changed" in capsys.readouterr().out
