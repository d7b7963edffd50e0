"""Learn the regularisation weights: the model is the lower level, and held-out loss the upper."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.hints import BilevelHints
from frugalfed.core.needs import Offers
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.data.dataset import Dataset, DataSpec
from frugalfed.data.streams import Stream
from frugalfed.models.builtin import Model
from frugalfed.problems import evaluation
from frugalfed.problems.base import Visit
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.tasks.base import Task

_HELD_OUT_BATCH = 512
_MOST = 1e3


class TuneL2(Learning):
    """A learning problem that also learns its L2 weights.

    Client i trains with λ_i/2 ‖w‖², and the λ_i minimise the loss on rows that the clients hold out.

    `result.x` is the λ_i, and `result.y` the model. Steps are taken in log λ. Only the weighted mean of the λ_i affects
    the model; the summary has it as `l2`.

    Args:
        data: The clients' rows, from `read_table` or `load_dataset`.
        model: The model to fit, such as `MLP()` or `TorchModel(module)`. Left out, it is `Linear()`.
        stream: With a `Stream`, a client trains only on what its selector keeps, and the selector weighs it.
        weighting: Without a stream, clients count by their `rows`, which gives the pooled loss, or all `equal`.
        task: A `Task` of your own, with its loss. Left out, it is the usual one for the label.
        start: Where each λ_i starts.
        least: The lowest that a λ_i may go.
        held_out: The share of a client's training rows that it holds out.
    """

    offers = Offers(gradients=True, lower_level=True)
    model_key = "y"
    closed_because = "tune-l2 has a weight for each of the devices that it began with, and takes no more"
    # The entry of x that is its first client's; on a device, the fleet's other clients have the rest.
    first_client = 0

    def __init__(
        self,
        data: DataSpec,
        model: Model | None = None,
        *,
        stream: Stream | None = None,
        weighting: str = "rows",
        task: Task | None = None,
        start: float = 0.1,
        least: float = 1e-6,
        held_out: float = 0.25,
    ) -> None:
        super().__init__(data, model, stream=stream, weighting=weighting, task=task)
        checks.positive("least", least)
        checks.positive("start", start)
        checks.share("held_out", held_out)
        if not least <= start <= _MOST:
            raise SettingError("start", f"must be from least ({least:g}) to {_MOST:g}, not {start!r}.")
        self._given: dict[str, Any] = super().settings() | {"start": start, "least": least, "held_out": held_out}
        self._start = math.log(start)
        self._limits = (math.log(least), math.log(_MOST))
        self.step_hints = self.step_hints._replace(trial_rounds=2)
        self.bilevel_hints = BilevelHints(
            # The hypergradient comes mostly from the loss's flat directions, which a short solve never reaches.
            lower_iterations=200,
            # In log λ the loss is flat at both ends, so one long jump could strand the run.
            largest_move=0.5,
            # Slopes are steep far from the best weight and slight near it, and a client's own is 1/m of the whole.
            least_first_step=8.0 * len(data.names),
        )
        if isinstance(data, Dataset):
            fitted, self.held = self.data.split(held_out, "tune-l2")
            if not any(map(len, self.held)):
                raise InputError("No client has rows to hold out. Tuning needs more rows, or a larger held_out.")
            self.spec = replace(self.data, rows=fitted)
            self._shares = np.array([self.client_weight(len(rows)) for rows in fitted])

    def settings(self) -> dict[str, Any]:
        return self._given

    def facts(self) -> Metrics:
        return super().facts() | {"train_rows": self._given["data"].train_rows}

    def start(self, seed: int) -> State:
        return {"x": np.full(len(self.names), self._start), "y": self.network.initial(seed)}

    def known_shapes(self) -> dict[str, tuple[int, ...]]:
        # x has an entry for each of the fleet's devices, whose number a device does not know.
        return {"y": super().known_shapes()["y"]}

    def client(self, visit: Visit) -> Learner:
        return _Tuner(self, visit)

    def clip(self, x: Array) -> Array:
        return np.clip(x, *self._limits)

    def answer(self, state: State) -> State:
        return super().answer(state) | {"x": np.exp(state["x"])}

    def held_out_loss(self, w: Array, buffers: State | None = None) -> float:
        """The upper-level objective."""
        total, weight = self._held_out_sums({"y": w}, buffers or self.network.buffers)
        return float(total / weight)

    def _held_out_sums(self, state: State, buffers: State) -> Array:
        data = self.data
        sizes = np.array([len(rows) for rows in self.held])
        weights = np.repeat(self._shares / np.maximum(sizes, 1), sizes)
        return evaluation.loss_sums(
            self.trained(state, buffers), data.features, data.labels, np.concatenate(self.held), weights
        )

    def rows_behind(self) -> dict[str, int]:
        return super().rows_behind() | {"held_out_loss": sum(map(len, self.held))}

    def sums(self, state: State, buffers: State, *, final: bool) -> Payload:
        l2_weights = np.exp(state["x"][self.first_client :][: len(self._shares)])
        more = {
            "held_out_loss": self._held_out_sums(state, buffers),
            "l2": np.array([l2_weights @ self._shares, self._shares.sum()]),
        }
        return super().sums(state, buffers, final=final) | more


class _Tuner(Learner):
    """A client of `TuneL2`, whose lower level is its training and whose upper level is its held-out loss."""

    def __init__(self, problem: TuneL2, visit: Visit) -> None:
        super().__init__(problem.network, visit, *problem.rows_of(visit.index))
        self._problem = problem

    def clip(self, x: Array) -> Array:
        return self._problem.clip(x)

    def _twin(self, l2: float) -> Learner:
        twin = copy.copy(self)
        twin.network = copy.copy(self.network)
        twin.network.l2 = l2
        return twin

    def lower(self, x: Array) -> Learner:
        twin = self._twin(self._problem.network.l2 + math.exp(x[self._problem.first_client + self.visit.index]))
        # Running statistics follow the lower level's training.
        self.network = twin.network
        return twin

    def upper(self, x: Array, y: Array, sample: int) -> float:
        self.spend(1)
        held = self._problem.held[self.visit.index]
        if not len(held):
            return 0.0
        judge = self._twin(0.0)
        judge.hold(held, np.empty(0), self.weight)
        features, labels, _ = judge.draw(sample, _HELD_OUT_BATCH)
        return float(self.network.head.losses(self.network.outputs(y, features), labels).mean())

    def upper_loss(self, x: Array, y: Array, effort: int) -> float:
        return self.upper(x, y, 0)

    def given(self, y: Array) -> Learner:
        raise SettingError("own_directions", "has no use here: held-out loss depends on λ only through the model.")
