"""Open a run folder: to use its model, or to go on with it."""

import os
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import msgspec

from frugalfed.api.describing import check_same, rebuilt
from frugalfed.api.references import digests
from frugalfed.api.running import prepare, versions
from frugalfed.api.serving import resume_serving
from frugalfed.core.errors import InputError
from frugalfed.core.method import Method
from frugalfed.core.notices import some_of, warn
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.schema import Schema
from frugalfed.models.builtin import Model
from frugalfed.models.trained import TrainedModel
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.result import Result


class SavedRun:
    """A run that has ended, read from its folder. It needs neither the data nor the problem."""

    def __init__(self, folder: RunFolder, model: Model | None) -> None:
        self._folder, self._given_model = folder, model
        self.settings: dict[str, Any] = folder.description()
        self.summary: Metrics = folder.summary()
        self.history: list[Metrics] = folder.history()
        self._arrays: State = folder.arrays()
        self.x: Array = self._arrays["x"]
        self.y: Array | None = self._arrays.get("y")

    @cached_property
    def model(self) -> TrainedModel:
        if "schema" not in self.settings:
            raise InputError(
                f"The run in {self._folder.path} solved a black box, so it has an answer, x, but no model."
            )
        schema = msgspec.convert(self.settings["schema"], Schema)
        network = rebuilt("model", self._given_model, self.settings).build(schema)
        parameters = self._arrays[self.settings["model_key"]]
        if network.size != parameters.size:
            raise InputError(
                f"The run's model had {parameters.size:,} trainable parameters, and this one has {network.size:,}."
            )
        network.restore_frozen(self._arrays["frozen"])
        return TrainedModel(network.with_buffers(self._arrays["buffers"]), parameters, schema)

    def predict(self, rows: Any) -> Array:
        return self.model.predict(rows)

    def probabilities(self, rows: Any) -> Array:
        return self.model.probabilities(rows)


def load(path: str | os.PathLike[str], *, model: Model | None = None) -> SavedRun:
    """Open a run folder. Pass `model` if it was a `TorchModel` made in Python."""
    return SavedRun(RunFolder(path), model)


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
) -> Result:
    """Go on from the last checkpoint, to the bits that an unbroken run would have had.

    `rounds` and `max_calls` are totals, and `max_seconds` is for this call. Any of them replaces all
    the run's own limits. Pass `problem` or `method` if it was made of closures or arrays.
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
        if "fleet" in description:
            return resume_serving(folder, description, plan, {"problem": problem, "method": method}, callback, progress)
        for name, given in (("problem", problem), ("method", method)):
            check_same(name, given, description[name])
        problem = rebuilt("problem", problem, description)
        training = prepare(problem, rebuilt("method", method, description), description["seed"], plan, backend, threads)
        if training.problem.fingerprint() != description["fingerprint"]:
            raise InputError(
                f"The data, the starting point or a set has changed since the run in {folder.path} began, so it "
                "cannot go on. Put the original back, or start a new run."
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
        folder.save_description(description | {"plan": asdict(plan)})
        return loop.run(progress)
