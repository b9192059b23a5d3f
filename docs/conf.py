"""The site that `make docs` builds: the manual's pages, and a reference from the docstrings."""

import inspect
import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

from reference import SECTIONS, members, public_attributes  # noqa: E402

from gym_options import __version__ as release  # noqa: E402, F401

project = html_title = "gym-options"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
myst_enable_extensions, myst_heading_anchors = ["html_image"], 3
default_role, smartquotes = "literal", False
autodoc_typehints = "none"
add_module_names, toc_object_entries_show_parents = False, "hide"
napoleon_use_ivar, napoleon_use_rtype, napoleon_use_param = True, False, False
python_maximum_signature_line_length = 100


def write_reference(app):
    (HERE / "api").mkdir(exist_ok=True)
    for section in SECTIONS:
        lines = [section, "=" * len(section)]
        for name, value in members(section).items():
            module, _, short = name.rpartition(".")
            lines += ["", f".. currentmodule:: {module}", "", short, "-" * len(short), ""]
            lines += [f"``from {module} import {short}``", ""]
            if not inspect.isclass(value):
                lines.append(f".. autofunction:: {short}")
                continue
            lines.append(f".. autoclass:: {short}")
            if attributes := ", ".join(public_attributes(value)):
                lines.append(f"   :members: {attributes}")
        (HERE / "api" / f"{section.lower()}.rst").write_text("\n".join(lines) + "\n", "utf-8")


def from_markdown(app, kind, name, value, options, lines):
    """Docstrings have Markdown's headings and code spans, and bars and stars that are maths."""
    for i, line in enumerate(lines):
        if line.startswith("## "):
            lines[i] = f"**{line[3:]}.**"
        elif not line.lstrip().startswith((">>>", "...", "*")):
            parts = re.split(r"(`[^`]+`)", line)
            parts[::2] = (re.sub(r"([|*]|_\b)", r"\\\1", text) for text in parts[::2])
            lines[i] = re.sub(r"(\S`)(?=\w)(?=[^`]*(`[^`]*`[^`]*)*$)", r"\1\\ ", "".join(parts))


def short_paths(app, kind, name, value, options, signature, result):
    """A default map is a path on the machine that builds the site."""
    return signature and re.sub(r"\w*Path\('.*?(maps/[^']*)'\)", r"'\1'", signature), result


def add_readme(app, page, source):
    if page == "index":
        readme = (HERE.parent / "README.md").read_text("utf-8").replace("(LICENSE", "(../LICENSE")
        source[0] = re.sub(r'([("])docs/', r"\1", readme) + source[0]


def setup(app):
    app.connect("autodoc-process-signature", short_paths)
    app.connect("source-read", add_readme)
    app.connect("builder-inited", write_reference)
    app.connect("autodoc-process-docstring", from_markdown, priority=400)
