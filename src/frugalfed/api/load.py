"""`ff.load`: open a run that has ended."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from frugalfed.api.comparison import read_comparison
from frugalfed.api.result import ShownOutcome
from frugalfed.config.serialiser import given_or_rebuilt
from frugalfed.core.errors import InputError
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.schema import Schema
from frugalfed.exports.onnx import write_onnx
from frugalfed.models.builtin import Model, build_network
from frugalfed.models.trained import TrainedModel
from frugalfed.storage.folder import COMPARISON, RunFolder
from frugalfed.tasks.base import Task


class SavedRun(ShownOutcome):
    """A run that has ended, read from its folder. It needs neither the data nor the problem.

    Args:
        folder: The run's folder.
        model: Needed if it was a `TorchModel` or a `Formula` made in Python.
        task: Needed if it was a task of your own, and was not loaded from `file.py:name`.
    """

    def __init__(self, folder: RunFolder, model: Model | None, task: Task | None = None) -> None:
        self._folder = folder
        self._given_model = model
        self._given_task = task
        self.settings: dict[str, Any] = folder.description()
        self.summary: Metrics = folder.summary()
        self.history: list[Metrics] = folder.history()
        self._arrays: State = folder.arrays()
        self.x: Array = self._arrays["x"]
        self.y: Array | None = self._arrays.get("y")
        self.log = self._arrays.get("log")

    @cached_property
    def model(self) -> TrainedModel:
        if "schema" not in self.settings:
            raise InputError(
                f"The run in {self._folder.path} solved a black box, so it has an answer, x, but no model."
            )
        schema = msgspec.convert(self.settings["schema"], Schema)
        model = given_or_rebuilt("model", self._given_model, self.settings)
        task = given_or_rebuilt("task", self._given_task, self.settings)
        network = build_network(model, schema, task)
        parameters = self._arrays[self.settings["model_key"]]
        if network.size != parameters.size and not network.stores_scalar_log:
            raise InputError(
                f"The run's model had {parameters.size:,} trainable parameters, and this one has {network.size:,}."
            )
        if "digest" in self.settings and self.settings["digest"] != network.digest():
            raise InputError(
                "The model's files are not those that the run was trained with, or its formula is not. Give those as "
                "`model`."
            )
        # Release 0.1 kept constant buffers among the others.
        network.restore_frozen(self._arrays["frozen"] | self._arrays["buffers"])
        return TrainedModel(network.with_buffers(self._arrays["buffers"]), parameters, schema)

    def predict(self, rows: Any, *, encoding: str | None = None) -> Array:
        """A label or number for each of `rows`, which are anything that `read_table` reads, in its `encoding`."""
        return self.model.predict(rows, encoding=encoding)

    def probabilities(self, rows: Any, *, encoding: str | None = None) -> Array:
        """For each of `rows`, a probability for each of `model.classes`. `encoding` is their file's."""
        return self.model.probabilities(rows, encoding=encoding)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as ONNX, with its encoding inside."""
        write_onnx(self.model, Path(path))


def load(path: str | os.PathLike[str], *, model: Model | None = None, task: Task | None = None) -> Any:
    """Open a run that has ended, as a `SavedRun`, or the folder of a comparison, as a `Comparison`.

    Args:
        path: The run's folder.
        model: Needed if it was a `TorchModel` or a `Formula` made in Python.
        task: Needed if it was a task of your own, and was not loaded from `file.py:name`.

    Example:
        ff.load("runs/a").predict("new.csv")
    """
    if Path(path, COMPARISON).exists():
        return read_comparison(Path(path), lambda folder: SavedRun(RunFolder(folder), model, task))
    return SavedRun(RunFolder(path), model, task)


def load_model(path: str | os.PathLike[str]) -> TrainedModel:
    return SavedRun(RunFolder(path), None).model
