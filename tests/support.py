"""Small problems and helpers that tests share."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import frugalfed as ff
from frugalfed.cli import app
from frugalfed.kernels.random import key_of
from frugalfed.problems.base import Visit

ROOT = Path(__file__).parents[1]


def present(path):
    """Data from outside the project: its absence skips a test, but fails one in CI."""
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is absent")
    return path


def shared(name):
    return present(ROOT.parent / "shared" / "data" / name)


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


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def cli_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def sha(result):
    return result.summary["model_sha256"]
