"""Every example and every Python snippet of the manual runs, and its links lead somewhere."""

import re
import runpy

import pytest

from gym_options import agents
from tests.helpers import ROOT, is_installed

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "onnxruntime" not in snippet or is_installed("onnxruntime"):
            exec(snippet, names)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()


def test_every_agent_is_in_the_manual():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*agents.md"))
    assert [name for name in agents.__all__ if f"`{name}" not in text] == []
