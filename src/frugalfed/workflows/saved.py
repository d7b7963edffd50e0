"""Open a run folder: to use its model, or to go on with it."""

import json
import os
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import msgspec

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import log, warn
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.schema import Schema
from frugalfed.models.builtin import Model
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.base import Problem
from frugalfed.runtime.folder import RunFolder
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.runtime.result import Result
from frugalfed.workflows.describing import NotRebuildable, describe, rebuild
from frugalfed.workflows.running import prepare, versions


def _given_or_rebuilt(name: str, given: Any, description: dict[str, Any]) -> Any:
    try:
        return rebuild(description[name]) if given is None else given
    except NotRebuildable as part:
        raise InputError(
            f"The run's {name} was made in Python ({part}), so its folder cannot make it again. Pass it in Python as "
            f"{name}=."
        ) from None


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
        network = _given_or_rebuilt("model", self._given_model, self.settings).build(schema)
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
    problem: Problem | None = None,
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
        for name, given in (("problem", problem), ("method", method)):
            _check_same(name, given, description[name])
        problem = _given_or_rebuilt("problem", problem, description)
        training = prepare(
            problem, _given_or_rebuilt("method", method, description), description["seed"], plan, backend, threads
        )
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

        snapshot = folder.last_checkpoint()
        done = snapshot["server"]["round"] if snapshot else 0
        if plan.rounds is not None and plan.rounds < done:
            raise SettingError("rounds", f"is the total, and {done:,} are done already. Give at least that many.")
        loop = Loop(training, plan, folder, callback)
        folder.save_description(description | {"plan": asdict(plan)})
        history = folder.rewind(snapshot)
        if snapshot:
            loop.restore(snapshot, history)
        log.info("Going on from round %s.", f"{done:,}")
        return loop.run(progress)


def _check_same(name: str, given: Any, saved: Any) -> None:
    if given is not None and (difference := _difference(json.loads(json.dumps(describe(given))), saved, name)):
        raise InputError(f"A run goes on only with the settings that it began with, but {difference}.")


def _difference(now: Any, then: Any, path: str) -> str | None:
    if not (isinstance(now, dict) and isinstance(then, dict)):
        return None if now == then else f"{path} is {now!r} and was {then!r}"
    # The fingerprint speaks for data, wherever it now comes from; and the same part may be reached another way.
    if path.endswith(".data") or ("reference" in now) != ("reference" in then):
        return None
    found = (_difference(now[key], then[key], f"{path}.{key}") for key in now if key in then and key != "reference")
    return next(filter(None, found), None)
