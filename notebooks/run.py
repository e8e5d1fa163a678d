"""Run every notebook and save it with its outputs.

Run: python notebooks/run.py [NOTEBOOK ...]
"""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def executed(path: Path) -> nbformat.NotebookNode:
    """The notebook after a run against this checkout. A failing cell raises an error."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=300, record_timing=False)
    # Mimicking a widget sends the kernel messages in the middle of a cell, which can hang ipykernel 7.
    client.comm_open_handlers.clear()
    return client.execute(cwd=FOLDER, env=os.environ | {"PYTHONPATH": str(FOLDER.parent)})


if __name__ == "__main__":
    for path in [Path(name) for name in sys.argv[1:]] or NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(f"Saved {path.name}")
