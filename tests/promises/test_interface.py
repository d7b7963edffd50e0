"""released.json lists the interface of the last release. Entries are added to it, and never changed or removed."""

import inspect
import json
from pathlib import Path

import pytest
import typer
from support import blobs, cli

import frugalfed as ff
from frugalfed.cli import app

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def arguments(function):
    """Each as it is written in a signature: `name`, `name=default`, `*name` for keyword-only, `**name`."""
    written = []
    for name, parameter in inspect.signature(function).parameters.items():
        stars = {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**", parameter.VAR_POSITIONAL: "..."}
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        written.append(stars.get(parameter.kind, "") + name + default)
    return [argument for argument in written if argument != "self"]


def resolved(dotted):
    found = ff
    for part in dotted.split("."):
        found = getattr(found, part)
    return found


def flags():
    commands = typer.main.get_command(app).commands
    return {name: [flag for option in command.params for flag in option.opts] for name, command in commands.items()}


def test_every_released_name_is_there():
    assert [name for name in RELEASED["names"] if name not in ff.__all__ or not hasattr(ff, name)] == []


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_released_arguments_keep_their_names_places_and_defaults(name):
    then, now = RELEASED["calls"][name], arguments(resolved(name))
    positional = [argument for argument in then if not argument.startswith("*")]
    assert now[: len(positional)] == positional
    # An argument that was required may have gained a default.
    assert set(then) <= {*now, *(argument.partition("=")[0] for argument in now)}
    assert [argument for argument in now if argument not in then and "=" not in argument] == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_released_flags_are_there(command):
    assert set(RELEASED["flags"][command]) <= set(flags()[command])


@pytest.mark.parametrize("option", ["method", "selector"])
def test_released_choices_are_there(option):
    offered = cli("train", "digits", "--buffer", 5, f"--{option}", "?").stderr.partition("Choose from: ")[2]
    assert set(RELEASED["choices"][option]) <= set(offered.strip(".\n").split(", "))


def test_released_experiments_are_there():
    assert set(RELEASED["choices"]["experiment"]) <= set(cli("reproduce", "--list").stdout.split())


def test_what_a_run_returns_keeps_its_attributes(tmp_path):
    problem = ff.Learning(data := blobs())
    result = ff.run(problem, ff.FedAvg(step_size=0.1), 1, out=tmp_path)
    attributes = [
        (problem, "data model stream weighting network names offers"),
        (data, "features labels names rows test_features test_labels test_clients schema train_rows classes"),
        (data.schema, "columns label classes image width"),
        (result, "x y summary history model"),
        (result.model, "predict probabilities module classes parameters schema network"),
        (ff.load(tmp_path), "x y summary history model settings"),
        (ff.compare(problem, {"a": ff.FedAvg(step_size=0.1)}, seeds=1, rounds=1), "results chosen rows target"),
    ]
    assert [(owner, name) for owner, names in attributes for name in names.split() if not hasattr(owner, name)] == []
