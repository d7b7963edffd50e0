"""Open a run folder: to use its model, or to go on with it."""

import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from frugalfed.aggregation.accounting import Account
from frugalfed.aggregation.base import Aggregator
from frugalfed.api.choosing import with_earlier_selector
from frugalfed.api.comparison import read_comparison
from frugalfed.api.describing import check_same, rebuilt
from frugalfed.api.references import digests
from frugalfed.api.running import fingerprint_of, parts_of, prepare, versions
from frugalfed.api.serving import resume_serving
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import some_of, warn
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.schema import Schema
from frugalfed.models.builtin import Model
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.base import CallRules
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.storage.folder import COMPARISON, RunFolder
from frugalfed.storage.result import Outcome, Result, export


class SavedRun(Outcome):
    """A run that has ended, read from its folder. It needs neither the data nor the problem.

    Args:
        folder: The run's folder.
        model: As in `load`.
    """

    def __init__(self, folder: RunFolder, model: Model | None) -> None:
        self._folder, self._given_model = folder, model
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
        network = rebuilt("model", self._given_model, self.settings).build(schema)
        parameters = self._arrays[self.settings["model_key"]]
        if network.size != parameters.size and not network.logged:
            raise InputError(
                f"The run's model had {parameters.size:,} trainable parameters, and this one has {network.size:,}."
            )
        if network.reader and self.settings.get("digest") not in (None, network.digest()):
            raise InputError(
                "The pretrained model's files are not those that the run was trained with. Give those as `model`."
            )
        # Release 0.1 kept constant buffers among the others.
        network.restore_frozen(self._arrays["frozen"] | self._arrays["buffers"])
        return TrainedModel(network.with_buffers(self._arrays["buffers"]), parameters, schema)

    def predict(self, rows: Any, *, encoding: str | None = None) -> Array:
        """A label or number for each of `rows`, which are anything that `read_table` reads, in its `encoding`."""
        return self.model.predict(rows, encoding=encoding)

    def probabilities(self, rows: Any, *, encoding: str | None = None) -> Array:
        """As `predict` with its `rows` and `encoding`, but a probability for each of `model.classes`."""
        return self.model.probabilities(rows, encoding=encoding)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as ONNX, with its encoding inside."""
        export(self.model, path)


def load(path: str | os.PathLike[str], *, model: Model | None = None) -> Any:
    """Open a run that has ended, as a `SavedRun`, or the folder of a comparison, as a `Comparison`.

    Args:
        path: The run's folder.
        model: Needed if it was a `TorchModel` made in Python.

    Example:
        ff.load("runs/a").predict("new.csv")
    """
    if Path(path, COMPARISON).exists():
        return read_comparison(Path(path), lambda folder: SavedRun(RunFolder(folder), model))
    return SavedRun(RunFolder(path), model)


def load_model(path: str | os.PathLike[str]) -> TrainedModel:
    return SavedRun(RunFolder(path), None).model


def resume(
    path: str | os.PathLike[str],
    rounds: int | None = None,
    *,
    problem: Any = None,
    method: Method | None = None,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    callback: Callback | None = None,
    backend: str = "local",
    threads: int | None = None,
    progress: bool = True,
    aggregator: Aggregator | None = None,
    quorum: int | float | str | None = None,
) -> Result:
    """Go on from the last checkpoint, to the bits that an unbroken run would have had.

    Any of the three limits replaces all the run's own.

    Args:
        path: The run's folder.
        rounds: The new total.
        problem: Needed if it was made of closures or arrays.
        method: Needed if its class is not built in, and was not loaded from `file.py:name`.
        max_calls: The new total.
        max_seconds: For this call.
        callback: As in `run`.
        backend: As in `run`.
        threads: As in `run`.
        progress: As in `run`.
        aggregator: As `method`.
        quorum: For a server, in place of the run's own.
    """
    folder = RunFolder(path)
    with folder.reopening() as description:
        plan = Plan(**description["plan"])
        if (rounds, max_calls, max_seconds) != (None, None, None):
            plan = replace(plan, rounds=rounds, max_calls=max_calls, max_seconds=max_seconds)
        if "device" in description:
            raise InputError(f"{folder.path} is a device's folder. To go on, run the same `frugalfed join` again.")
        now = digests(description)
        if edited := [path for path, digest in description.get("files", {}).items() if now.get(path, digest) != digest]:
            warn(f"{some_of(edited)} has changed since the run began, and the run goes on with the new code.")
        given = {"problem": with_earlier_selector(problem, description), "method": method, "aggregator": aggregator}
        if "fleet" in description:
            return resume_serving(
                folder, description, plan, given, callback, progress, {} if quorum is None else {"quorum": quorum}
            )
        if quorum is not None:
            raise SettingError("quorum", "is for a fleet's server, and this run is a simulation.")
        for name, part in given.items():
            check_same(name, part, description[name])
        parts = {name: rebuilt(name, part, description) for name, part in given.items()}
        parts["problem"] = with_earlier_selector(parts["problem"], description)
        made = parts_of(**parts, seed=description["seed"], calls=CallRules(*description["calls"]))
        if description["privacy"]:
            made = made._replace(privacy=msgspec.convert(description["privacy"], Account), secret=folder.secret())
        training = prepare(made, plan, backend, threads)
        if fingerprint_of(training.parts) != description["fingerprint"]:
            raise InputError(
                f"The data, the starting point or a set has changed since the run in {folder.path} began, so it "
                "cannot go on. Put the original back, or start a new run. If nothing has changed, an earlier version "
                "misread the table; its model still loads."
            )
        if changed := [
            name for name, version in versions().items() if description["versions"].get(name, version) != version
        ]:
            warn(
                f"The run began with another version of {', '.join(changed)}, so its last bits may differ from an "
                "unbroken run's."
            )

        loop = Loop(training, plan, folder, callback)
        loop.resume()
        loop.settings = description | {"plan": asdict(plan)}
        folder.save_description(loop.settings)
        return loop.run(progress)
