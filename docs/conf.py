"""Sphinx's settings. `make docs` builds the site."""

import subprocess
import sys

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
# A name in a docstring's example is not a link.
napoleon_use_param = False


def _write_commands(app, name, source):
    """The page of commands is the command line's own help."""
    if name == "commands":
        command = [sys.executable, "-m", "typer", "frugalfed.cli", "utils", "docs", "--name", "frugalfed"]
        source[0] = subprocess.run([*command, "--title", "Commands"], capture_output=True, text=True, check=True).stdout


def setup(app):
    app.connect("source-read", _write_commands)
