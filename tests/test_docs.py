"""Every code block in the README and docs runs, in the order of its page."""

import inspect
import os
import re
import runpy
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from pilots import COMPILER
from support import ROOT, SENTENCE_MODEL, loopback_only, needs, needs_sentence_model

import frugalfed as ff
from frugalfed.experiments.catalogue import EXPERIMENTS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(.*)\n((?:.*\n)*?)```", re.MULTILINE)
# What a block needs that has these words.
PROGRAMS = {"exec mosquitto": {"mosquitto": "mosquitto"}, "make host": COMPILER}


def run_shell(code, log):
    """Some blocks start a broker or Ray, so each gets a network of its own, and is ended with all that it started."""
    for words, programs in PROGRAMS.items():
        if words in code:
            needs(programs)
    with log.open("w") as output:
        command = [*loopback_only(), "bash", "-e", "-c", code]
        shell = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        assert shell.wait(300) == 0 and "Error" not in log.read_text(), log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
@pytest.mark.slow
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {"__name__": "__main__"}
    for language, file, code in BLOCK.findall(page.read_text()):
        if SENTENCE_MODEL in code:
            needs_sentence_model()
        if file:
            (tmp_path / file).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language != "text":
            assert language == "sh"
            # make installs packages and runs these very tests, so it only checks its targets here.
            code = re.sub(r"^make ", f"make -n -C '{ROOT}' ", code, flags=re.MULTILINE)
            run_shell(code, tmp_path / "shell.log")


# What the numbers that each example prints must show.
SHOWN = {
    "cournot": lambda found, exact: abs(found - exact) < 0.02,
    "fair_classification": lambda plain_worst, plain, fair_worst, fair: fair_worst > plain_worst + 20,
    "hyperparameters": lambda *figures: figures[-1] < figures[2] / 4,
    "make_patients": lambda rows: rows + 1 == len(Path("patients.csv").read_text().splitlines()),
    "own_task": lambda factor: abs(factor - 1.03) < 0.002,
    "outside_program": lambda *figures: figures[:2] == pytest.approx(figures[2:], abs=0.01),
    "private_constraints": lambda *figures: figures[:3] == pytest.approx(figures[3:6], abs=0.02) and figures[6] < 1e-9,
    **dict.fromkeys(("own_aggregator", "own_method", "own_selector"), lambda accuracy: accuracy > 90),
}


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
@pytest.mark.slow
def test_examples_show_what_they_claim(example, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example, run_name="__main__")
    printed = capsys.readouterr().out
    assert SHOWN[example.stem](*map(float, re.findall(r"-?\d+\.?\d*(?:e-\d+)?", printed))), printed


def test_every_public_name_exists_and_is_documented():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert len(ff.__all__) > 60
    assert [name for name in ff.__all__ if getattr(ff, name) and not re.search(rf"`{name}\b", reference)] == []


@pytest.mark.parametrize("name", ff.__all__)
def test_every_public_docstring_lists_its_arguments(name):
    public = getattr(ff, name)
    text = inspect.cleandoc(public.__doc__)
    assert not text.startswith(f"{name}(")
    if not (isinstance(public, type) and issubclass(public, BaseException)):
        arguments = set(inspect.signature(public).parameters) - {"args", "kwargs"}
        assert set(re.findall(r"^    (\w+): ", text, re.MULTILINE)) == arguments


def test_the_architecture_page_names_files_that_exist():
    files = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(files) > 15 and [file for file in files if not (ROOT / "src" / "frugalfed" / file).exists()] == []


def test_every_experiment_has_its_result():
    assert {page.stem for page in (ROOT / "docs" / "results").glob("*.md")} == set(EXPERIMENTS)


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent.name != "results"], ids=lambda page: page.name)
def test_prose_is_wrapped(page):
    lines = BLOCK.sub("", page.read_text()).splitlines()
    assert [line for line in lines if len(re.sub(r"\]\([^)]*\)", "", line)) > 115 and not line.startswith("|")] == []


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    for page, file, section in links:
        target = page.parent / file if file else page
        assert target.exists(), (page, file)
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (
                page,
                section,
            )
