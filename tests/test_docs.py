"""Every code block in the README and docs runs, in the order of its page."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import frugalfed as ff
from frugalfed.experiments.catalogue import EXPERIMENTS
from frugalfed.workflows.options import OPTIONS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(.*)\n((?:.*\n)*?)```", re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {"__name__": "__main__"}
    for language, file, code in BLOCK.findall(page.read_text()):
        if file:
            (tmp_path / file).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            assert language == "sh"
            # make installs packages and runs these very tests, so it only checks its targets here.
            code = re.sub(r"^make ", f"make -n -C '{ROOT}' ", code, flags=re.MULTILINE)
            result = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_examples_run(example, capsys):
    runpy.run_path(example, run_name="__main__")
    assert re.search(r"\d", capsys.readouterr().out)


def test_every_public_name_exists_and_is_documented():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert sorted(ff.__all__) == sorted(ff._MODULES)
    assert [name for name in ff.__all__ if getattr(ff, name) and not re.search(rf"`{name}\b", reference)] == []
    assert [name for name in OPTIONS if f"--{name.replace('_', '-')}" not in reference] == []


def test_every_experiment_has_its_result():
    assert {page.stem for page in (ROOT / "docs" / "results").glob("*.md")} == set(EXPERIMENTS)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
