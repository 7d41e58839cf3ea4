"""Runs the manual's notebook in a real kernel, on real weights."""

from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).resolve().parents[2]


def test_the_notebook_goes_to_a_figure_in_under_twenty_lines(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "docs" / "notebook.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(len(cell.source.splitlines()) for cell in cells) < 20
    assert not any(cell.outputs for cell in cells), "clear the notebook's outputs"

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.execute(notebook, cwd=tmp_path)
    result, answers = (cell.outputs[-1].data["text/html"] for cell in cells[-2:])
    assert "v-distraction of" in result and "<h4>By tone</h4>" in result
    assert result.count('<img src="data:image/svg+xml') == 2
    assert answers.count("<td>warm</td>") == 2 * 3
    assert "image splitting off" in result
