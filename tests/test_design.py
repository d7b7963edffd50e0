"""The rules of docs/architecture.md that the import check cannot see."""

import ast
import re

import pytest
from support import ROOT

from frugalfed.config.registry import CLASSES

SOURCE = ROOT / "src" / "frugalfed"


def names_in(path):
    tree = ast.parse(path.read_text())
    return {alias.name for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names}


def test_the_loop_and_the_backends_name_no_concrete_part():
    concrete = {*CLASSES, "BlackBox", "Bilevel", "Minimax", "NoisyMean", "ByClient", "ByRow", "DenseNetwork"}
    files = [*(SOURCE / "runtime").rglob("*.py"), SOURCE / "fleet" / "server" / "backend.py"]
    assert (
        len(files) > 20 and {path.name: names_in(path) & concrete for path in files if names_in(path) & concrete} == {}
    )


@pytest.mark.parametrize("package", ["runtime", "fleet", "storage", "aggregation", "methods", "selection", "problems"])
def test_only_privacy_and_the_builder_ask_whether_a_run_is_private(package):
    asking = re.compile(r"\b(if|not|and|or) [\w.]*\b(privacy|account)\b(?![.\w ]*\w)|\.unit\b|\.account\b(?! import)")
    lines = [line for path in (SOURCE / package).rglob("*.py") for line in path.read_text().splitlines()]
    assert lines and [line for line in lines if asking.search(line.partition("#")[0]) and '"' not in line] == []
