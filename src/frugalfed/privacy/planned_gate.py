"""What the gates of all private runs share: only what the plan names comes in, and only that goes out."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from frugalfed.aggregation.base import OWN
from frugalfed.core.declaration import Declaration
from frugalfed.core.errors import InputError
from frugalfed.core.messages import Request
from frugalfed.core.method import Method, Replicating
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.account import EVALUATION, Account
from frugalfed.privacy.gate import Gate, ScoredRows
from frugalfed.privacy.ledger import Charge
from frugalfed.privacy.reading.table import shares_of
from frugalfed.problems.evaluation import PRIVATE_SCORES
from frugalfed.problems.learning import Learning

# The extras of a model's update, and those of a selector.
_UPDATE = "n."
_WHOLE_NUMBERS = ("n.key", "n.version", "n.crc")
_SELECTING = ("s.", "part", "model")


class SitePlan(NamedTuple):
    """What one site has accepted. `charge` is told of each release before it leaves."""

    account: Account
    method: Method
    problem: Learning
    secret: Secret
    charge: Charge


def _fits(value: Any, example: Any) -> bool:
    if isinstance(example, np.ndarray):
        alike = isinstance(value, np.ndarray) and (value.shape, value.dtype) == (example.shape, example.dtype)
        return alike and bool(np.isfinite(value).all())
    if isinstance(value, np.ndarray):
        return False
    if isinstance(example, int | np.integer):
        return isinstance(value, int | np.integer) and bool(value == example)
    return bool(np.isfinite(value))


def _is_update(name: str, value: Any) -> bool:
    """An entry of a model's update is a whole number or a vector."""
    if isinstance(value, np.ndarray) and name not in _WHOLE_NUMBERS:
        return _fits(value, np.zeros(value.size, np.float32))
    return isinstance(value, int | np.integer) and 0 <= int(value) < 2**63


def score_pair(model: TrainedModel, marks: Array, groups: Array | None = None) -> Array:
    """The sum of some rows' marks as shares, and the sum of what they fall short of 1 by. A group counts as one row."""
    weights = np.ones(len(marks)) if groups is None else shares_of(groups)
    total = np.nan_to_num(model.task.marks_as_shares(marks), nan=1.0).clip(0, 1) @ weights
    return np.array([total, weights.sum() - total], np.float64)


class PlannedGate(Gate, ABC):
    """Holds each request to the method's declaration, and lets out only the entry that it declared."""

    def __init__(self, plan: SitePlan) -> None:
        self._plan = plan
        self._model = np.zeros(plan.problem.network.size, np.float32)

    def _refuse(self, request: Request, why: str) -> NoReturn:
        raise InputError(f"The server asked for {request.kind[:40]!r} work outside the run's privacy plan: {why}.")

    def _declaration(self, request: Request) -> Declaration:
        declaration = self._plan.method.declare(request.round, self._model.size)
        assert declaration is not None
        return declaration

    def check(self, request: Request, *, aggregator_asks: bool) -> None:
        if request.probe or not 0 <= request.round < self._plan.account.rounds:
            self._refuse(request, "it is in none of the planned rounds")
        if aggregator_asks and request.kind.startswith(OWN):
            # An aggregator checks its own requests, which never reach the rows.
            return
        declaration = self._declaration(request)
        if request.kind != declaration.kind:
            self._refuse(request, f"the method declares only {declaration.kind!r}")
        self._check_entries(request, declaration.request)

    def check_evaluation(self, request: Request) -> None:
        final = request.payload.get("final") is True
        if not (self._plan.account.rounds if final else 0) <= request.round <= self._plan.account.rounds:
            self._refuse(request, "scores are told once, after the last round")
        self._check_entries(request, {"final": final} | ({"x": self._model} if "x" in request.payload else {}))

    def _check_entries(self, request: Request, examples: Payload) -> None:
        for name in sorted(request.payload.keys() | examples.keys()):
            if not (name in request.payload and name in examples and _fits(request.payload[name], examples[name])):
                self._refuse(request, f"its entry {name[:40]!r} is not as declared")
        for name, value in request.extras.items():
            if not self._allows_extra(name, value):
                self._refuse(request, f"its extra {name[:40]!r} is not as declared")

    def _allows_extra(self, name: str, value: Any) -> bool:
        if name in (_UPDATE + "x", "model") and not _fits(value, self._model):
            return False
        if name.startswith(_UPDATE):
            return isinstance(self._plan.method, Replicating) and _is_update(name, value)
        return name.startswith(OWN) or (name.startswith(_SELECTING) and self._plan.problem.stream is not None)

    def _declared_reply(self, request: Request, payload: Payload) -> Payload:
        declaration = self._declaration(request)
        name = declaration.released
        example = np.asarray(declaration.reply[name])
        if name not in payload or np.shape(payload[name]) != example.shape:
            raise InputError(f"The method's reply {name!r} has another shape than it declared.")
        return declaration.reply | {name: np.asarray(payload[name], example.dtype)}

    def scores(self, rows: ScoredRows, model: TrainedModel | None, min_count: int, *, final: bool) -> Payload:
        if not (final and model and self._plan.account.release(EVALUATION)):
            return {}
        pair = self._released_scores(model, rows, min_count)
        self._plan.charge(EVALUATION, 1, pair.tobytes())
        return {PRIVATE_SCORES: pair}

    @abstractmethod
    def _released_scores(self, model: TrainedModel, rows: ScoredRows, min_count: int) -> Array:
        """What this site tells of its `score_pair`."""
