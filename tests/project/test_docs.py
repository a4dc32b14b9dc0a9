"""The manual's code runs, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from a2a_flask import Agent, Turn
from a2a_flask.testing import connect

ROOT = Path(__file__).parents[2]
PAGES = sorted(ROOT.glob("docs/*.md"))
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
#: tests/frameworks and test_tutorial.py run the code of these.
RUN_ELSEWHERE = ("frameworks.md", "tutorial.md")
WITH_CODE = [p for p in PAGES if CODE.search(p.read_text()) and p.name not in RUN_ELSEWHERE]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda p: p.name)
def test_the_code_of_a_page_runs(page, make_app, serve, tmp_path):
    code = "\n".join(CODE.findall(page.read_text()))
    script = tmp_path / "page.py"
    script.write_text(code.replace("http://localhost:8000", serve(make_app())))
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Traceback" not in run.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "examples/README.md", *PAGES],
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"](docs/{page.name})" not in readme] == []


def test_the_readmes_workflow_runs(make_app):
    """Its other blocks are run by tests/frameworks, and by tests/project/packaging."""
    names = {"Agent": Agent, "Turn": Turn}
    exec(CODE.findall((ROOT / "README.md").read_text())[2], names)
    app = make_app(names["refunds"], A2A_DATABASE_URL="memory://")
    with app.app_context(), connect(app) as client:
        task = client.send("B-42", wait=False)
        names["refunds"].tasks.wake(task.id, "approval")
        assert client.send("Savings", task=client.wait(task)).text == "Refunding 900 to Savings"
