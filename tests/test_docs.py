"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from oofstack.demo import write_demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo(tmp_path / "data", rows=600)
    names = {"__name__": "__main__"}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(example, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.slow
def test_the_notebook_runs_in_a_kernel_and_leaves_its_input_alone(tmp_path):
    write_demo(tmp_path / "data", rows=600)
    inputs = {path: path.stat().st_ctime_ns for path in [tmp_path / "data", *tmp_path.glob("data/*")]}
    notebook = nbformat.read(ROOT / "docs/example.ipynb", as_version=4)
    edit = notebook.cells[5].source.replace('rows["debt"] /', 'rows["debt"] ** 2 /')
    notebook.cells.append(nbformat.v4.new_code_cell(f"{edit}\nprint(comp.run()['computed']['blocks'])"))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("<table>" in output.get("data", {}).get("text/html", "") for output in shown) == 4
    assert "['burden']\n" in [output.get("text") for output in shown]
    assert len(list(tmp_path.glob("loans/submissions/*"))) >= 2
    assert inputs == {path: path.stat().st_ctime_ns for path in inputs}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
