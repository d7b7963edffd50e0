"""Small problems and helpers that tests share."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import frugalfed as ff
from frugalfed.cli import app
from frugalfed.core.seeds import key_of
from frugalfed.problems.base import Visit

ROOT = Path(__file__).parents[1]
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DATA = {
    "activity": "UCI HAPT's phone motion, as docs/experiments.md describes",
    "formats": "LIBSVM's heart_scale and FedProx's synthetic data",
    "heart": "UCI's heart disease data, as its four files and as one CSV with a column `hospital`",
    "mnist": "MNIST's four IDX files",
    "text": "Banking77 and SST-2 as CSV",
    "traffic": "Westermo's network flows, as docs/experiments.md describes",
}


def _go_without(remedy):
    """What is absent skips a test, but fails one in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(remedy)


def present(path, remedy):
    if not path.exists():
        _go_without(f"{path} is absent. {remedy}")
    return path


def needs(programs):
    """`programs` has the Debian package of each."""
    for program, package in programs.items():
        if not shutil.which(program):
            _go_without(f"{program} is absent. Install Debian's {package}")


def needs_sentence_model():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(SENTENCE_MODEL, "config.json")
    except OSError:
        _go_without(f"{SENTENCE_MODEL} is absent. Let this machine reach the Hugging Face hub once")


def shared(name):
    return present(ROOT.parent / "shared" / "data" / name, f"Put there {DATA[Path(name).parts[0]]}")


def loopback_only():
    """What to put before a command so that it has no network but loopback, where a namespace can be made."""
    for unshare in (["unshare", "-n"], ["unshare", "-rn"]):
        prefix = [*unshare, "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def blobs(rows=120, classes=3, clients=3, features=4, **options):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    inputs = rng.normal(size=(rows, features)) + 2 * rng.normal(size=(classes, features))[labels]
    return ff.read_table((inputs, labels), clients=clients, **options)


def client_of(problem, index=0, round=0, batch_size=8, seed=0):
    name = problem.names[index]
    return problem.client(Visit(index, name, key_of(seed, name), round, batch_size, lambda: None))


def softmax_gradient(w, features, labels, classes):
    """The mean gradient of softmax regression, written apart from the library's."""
    logits = features @ w[:-classes].reshape(classes, -1).T + w[-classes:]
    errors = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True) - np.eye(classes)[labels.astype(int)]
    return np.append(errors.T @ features, errors.sum(axis=0)) / len(labels)


def threefry(key, first, second, rounds=20):
    """Threefry-2x32 on Python integers, apart from the library's."""
    keys = [key % 2**32, (key >> 32) % 2**32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = first + keys[0], second + keys[1]
    for round in range(rounds):
        turn, b = (13, 15, 26, 6, 17, 29, 16, 24)[round % 8], b % 2**32
        a += b
        b = (b << turn | b >> 32 - turn) ^ a
        if round % 4 == 3:
            count = round // 4 + 1
            a, b = a + keys[count % 3], b + keys[(count + 1) % 3] + count
    return a % 2**32, b % 2**32


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def cli_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def sha(result):
    return result.summary["model_sha256"]


# The runs that must give one model on every backend.
EVERY_BACKEND = {
    "fedrzo": "--model mlp:6 --rounds 20 --participation 0.67",
    "fedrzo-scalar": "--method fedrzo-scalar --model mlp:16 --rounds 30 --participation 0.34 --buffer 5 --period 10",
    "fedavg with ode": "--method fedavg --rounds 20 --participation 0.67 --buffer 5 --period 10 --selector ode",
    "bilevel": "--objective tune-l2 --rounds 6",
}
SITES_PY = """
import numpy as np
import frugalfed as ff

slopes = {"north": 0.5, "south": 1.5}
upper = {name: lambda x, y, rng, a=a: np.sum((y - 2 * a) ** 2) + rng.normal() for name, a in slopes.items()}
lower = {name: lambda x, y, rng, a=a: y - a * x + rng.normal(0, 0.1, 2) for name, a in slopes.items()}
bilevel = ff.Bilevel(upper, lower, np.zeros(2), np.zeros(2), {"north": ff.Box(high=1.5)}, ff.Box(-5, np.inf))
"""
HEART = "--label num --positive 1,2,3,4 --client hospital --missing chol=0"


def copy_of_stored(stored, destination):
    """Stored runs name their data under /data/study. Those in the copy name the copy."""
    folder = shutil.copytree(stored, destination)
    for description in folder.rglob("run.json"):
        description.write_text(description.read_text().replace("/data/study", folder.as_posix()))
    return folder
