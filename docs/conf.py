"""Sphinx's settings. `make docs` builds the site."""

import subprocess
import sys

from pygments.lexers import TextLexer

import frugalfed

project = "frugalfed"
release = frugalfed.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"frugalfed {release}"
html_show_copyright = False
html_show_sourcelink = False
myst_heading_anchors = 3
myst_enable_extensions = ["colon_fence"]
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_param = False
# scikit-learn adds these to an estimator, with links into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request, set_predict_request"}


def _write_commands(app, name, source):
    """The page of commands is the command line's own help."""
    if name == "commands":
        command = [sys.executable, "-m", "typer", "frugalfed.cli", "utils", "docs", "--name", "frugalfed"]
        source[0] = subprocess.run([*command, "--title", "Commands"], capture_output=True, text=True, check=True).stdout


def _examples_as_code(app, what, name, thing, options, lines):
    """Napoleon has turned "Example:" into this heading by now, and what follows it is code."""
    if ".. rubric:: Example" in lines:
        start = lines.index(".. rubric:: Example") + 1
        lines[start:] = ["", ".. code-block:: python", *(f"    {line}" for line in lines[start:])]


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("autodoc-process-docstring", _examples_as_code, priority=600)
    app.connect("source-read", _write_commands)
