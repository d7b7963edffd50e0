"""Fit a model to rows that clients hold."""

import hashlib
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.limits import MAX_PARAMETERS
from frugalfed.core.needs import Offers
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.dataset import Dataset, owners
from frugalfed.data.streams import Stream
from frugalfed.kernels.random import generator
from frugalfed.models.builtin import Linear, Model
from frugalfed.models.trained import outputs
from frugalfed.problems import scoring
from frugalfed.problems.base import Problem, Visit
from frugalfed.problems.learner import Learner

# The loss curve uses this many training rows; the last figure uses them all.
CURVE_ROWS = 4096


def check_parts(model: object, stream: object) -> None:
    if model is not None and (isinstance(model, type) or not isinstance(model, Model)):
        raise SettingError("model", "must be a model, such as ff.MLP(hidden=[32]) or ff.TorchModel(module).")
    if stream is not None and not isinstance(stream, Stream):
        raise SettingError("stream", f"must be an ff.Stream, not {stream!r}.")


class Learning(Problem):
    """Minimise a model's loss over the clients' rows.

    With a `stream`, a client trains only on what its selector keeps, and the selector weighs it.
    Otherwise `weighting` does: by its `rows`, which gives the pooled loss, or all `equal`.
    """

    offers = Offers(gradients=True)
    trial_rounds = 3
    costly_evaluation = True
    # Progress is measured on a few rows, or on a stream's stored ones, and is easily missed.
    settles_exactly = False
    # The part of a method's state that holds the model's parameters.
    model_key = "x"

    def __init__(
        self, data: Dataset, model: Model | None = None, *, stream: Stream | None = None, weighting: str = "rows"
    ) -> None:
        if not isinstance(data, Dataset):
            raise SettingError(
                "data", f"must come from ff.read_table or ff.load_dataset, not be a {type(data).__name__}."
            )
        check_parts(model, stream)
        checks.one_of("weighting", weighting, ("rows", "equal"))
        self.data, self.model, self.stream, self.weighting = data, model or Linear(), stream, weighting
        self.names, self.starts_scarce = data.names, stream is not None
        self.network = self.model.build(data.schema)
        if self.network.size > MAX_PARAMETERS:
            raise InputError(
                f"The model has {self.network.size:,} parameters, and the limit is {MAX_PARAMETERS:,}. Use a smaller "
                "one."
            )
        if stream is not None:
            stream.check(data)

    def settings(self) -> dict[str, Any]:
        """The arguments that make this problem again."""
        return {"data": self.data, "model": self.model, "stream": self.stream, "weighting": self.weighting}

    def but(self, **changes: Any) -> "Learning":
        """The same problem with some arguments changed."""
        return type(self)(**self.settings() | changes)

    def start(self, seed: int) -> State:
        return {"x": self.network.initial(seed)}

    def client(self, visit: Visit) -> Learner:
        rows = self.data.rows[visit.index]
        return Learner(self.network, self.data, visit, rows, self.client_weight(len(rows)))

    def client_weight(self, rows: int) -> float:
        return float(rows) if self.weighting == "rows" else 1.0

    def facts(self) -> Metrics:
        return {
            "clients": len(self.names),
            "train_rows": self.data.train_rows,
            "test_rows": len(self.data.test_labels),
            "features": self.data.features.shape[1],
            "parameters": self.network.size,
        }

    def fingerprint(self) -> str:
        frozen = b"".join(array.tobytes() for array in self.network.frozen().values())
        return hashlib.sha256(f"{self.data.fingerprint()} {self.network.size}".encode() + frozen).hexdigest()

    def effort(self, calls: float) -> int:
        return 512

    def running(self) -> AbstractContextManager[Any]:
        return self.network.running()

    def blew_up(self, state: State, loss: float, first_loss: float, training_loss: Callable[[], float]) -> bool:
        # One odd batch can have a huge loss, so the training rows must agree.
        limit = 100 * max(first_loss, 1.0)
        return loss > limit and not training_loss() <= limit

    @cached_property
    def _all_rows(self) -> tuple[Array, Array]:
        """Every training row, and its share of the objective."""
        shares = np.array([self.client_weight(len(rows)) / len(rows) for rows in self.data.rows])
        return np.concatenate(self.data.rows), shares[owners(self.data.rows)]

    @cached_property
    def _curve_rows(self) -> tuple[Array, Array]:
        rows, shares = self._all_rows
        chosen = np.sort(generator("loss curve").permutation(len(rows))[:CURVE_ROWS])
        return rows[chosen], shares[chosen]

    def training_loss(self, w: Array, buffers: State, *, final: bool = False) -> float:
        rows, shares = self._all_rows if final else self._curve_rows
        network = self.network.with_buffers(buffers)
        losses = network.head.losses(outputs(network, w, self.data.features, rows), self.data.labels[rows])
        penalty = network.l2 / 2 * float(np.square(w, dtype=np.float64).sum())
        # Rows that give NaN are left out here, as their clients' replies are.
        known = ~np.isnan(losses)
        return float(np.average(losses[known], weights=shares[known])) + penalty if known.any() else math.inf

    def test_marks(self, w: Array, buffers: State) -> tuple[Array, Array]:
        found = outputs(self.network.with_buffers(buffers), w, self.data.test_features)
        return scoring.marked(self.network.head, self.data.schema, found, self.data.test_labels)

    def evaluate(self, state: State, buffers: State, *, final: bool) -> Metrics:
        w, head, data = state[self.model_key], self.network.head, self.data
        groups, marks = self.test_marks(w, buffers)
        by_class = scoring.tally(groups, marks, len(scoring.class_groups(head, data.schema)))
        by_client = (scoring.tally(data.test_clients, marks, len(data.names)), data.names) if final else None
        return {
            "loss": self.training_loss(w, buffers, final=final),
            **scoring.scores(head, data.schema, by_class, by_client),
        }
