"""The manual as a site, for Sphinx: `make docs`."""

import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

import fastml
from fastml._registry import SUBMODULES

project = html_title = "fastml"
release = fastml.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_static_path, html_css_files = ["_static"], ["site.css"]
html_show_copyright = html_copy_source = False
myst_heading_anchors = 4
default_role = "py:obj"
smartquotes = False
autodoc_typehints = "none"  # the docstrings give shapes as well
autodoc_member_order = "groupwise"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False  # which would list a group of names once for each
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def write_reference(app: Sphinx) -> None:
    """Give each public name a page in reference/, which git ignores."""
    folder = Path(app.srcdir) / "reference"
    folder.mkdir(exist_ok=True)
    for stale in folder.iterdir():
        stale.unlink()
    members = "\n   :members:\n   :inherited-members: BaseException, tuple"
    for name in {*fastml.__all__, *SUBMODULES} - {"__version__"}:
        if name in SUBMODULES:
            directive = f".. automodule:: fastml.{name}{members}"
        elif isinstance(getattr(fastml, name), type):
            directive = f".. autoclass:: fastml.{name}{members}"
        else:
            directive = f".. autofunction:: fastml.{name}"
        (folder / f"{name}.rst").write_text(f"{name}\n{'=' * len(name)}\n\n{directive}\n", "utf-8")


def begin_with_readme(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the README the first page, with its links as seen from docs/."""
    if page == "index":
        readme = (Path(app.srcdir).parent / "README.md").read_text("utf-8")
        readme = re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")
        source[0] = f"{readme}\n{source[0]}"


def is_left_out(app: Sphinx, kind: str, name: str, member: Any, *_: Any) -> bool | None:
    """Leave out scikit-learn's methods, and learn_map on every page but that of base."""
    if name == "learn_map" and app.env.docname != "reference/base":
        return True
    return str(getattr(member, "__module__", "")).startswith("sklearn") or None


def escape_fitted_names(app: Sphinx, kind: str, name: str, *rest: Any) -> None:
    """Keep a name such as n_iter_ from being read as a link, outside code."""
    lines = rest[-1]
    for at, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[at] = re.sub(r"(`+.*?`+)|(?<=[a-z])_\b", lambda found: found[1] or r"\_", line)


def setup(app: Sphinx) -> None:
    """Install the hooks."""
    app.connect("builder-inited", write_reference)
    app.connect("source-read", begin_with_readme)
    app.connect("autodoc-skip-member", is_left_out)
    app.connect("autodoc-process-docstring", escape_fitted_names, priority=600)  # after napoleon
