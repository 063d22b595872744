"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import matplotlib
import pytest

import fastml
from fastml._cli.main import main
from fastml._model.stored import _BY_TAG

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """The page's Python blocks and `fastml` commands, in order."""
    for language, code in EXAMPLES.findall(page.read_text("utf-8")):
        if language == "python":
            yield code
        else:
            yield from (
                shlex.split(line, comments=True)[1:]
                for line in code.splitlines()
                if line.startswith("fastml ")
            )


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name
)
def test_a_pages_examples_run(page):
    if page.name == "distances.md" and sys.version_info >= (3, 15):
        pytest.skip("rapidfuzz and dtaidistance have no wheels for this Python")
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), names)
        else:
            assert main(example) == 0


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_writes_its_file(script, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(script), run_name="__main__")
    assert len(list(tmp_path.iterdir())) == 1


def test_links_lead_to_files():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", [name for name in fastml.__all__ if name[0].isupper()])
def test_a_public_class_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(getattr(fastml, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_the_manual_lists_every_stored_tag_with_its_fields():
    """So a tag or a field cannot change by accident."""
    assert all(getattr(fastml, name) for name in fastml.__all__)  # which loads every part
    page = (ROOT / "docs" / "saving.md").read_text("utf-8").split("| Tag | Fields |")[1]
    listed = [re.findall("`([^`]+)`", line) for line in page.splitlines() if line[:3] == "| `"]
    assert listed == [[tag, *kind._stored_names] for tag, kind in sorted(_BY_TAG.items())]
