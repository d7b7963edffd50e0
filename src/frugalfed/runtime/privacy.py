"""A private run: what it refuses, what it pays for, and the server's and a client's part in it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from frugalfed.aggregation.accounting import EVALUATION, ROW_COUNTS, SCALING, Account, Privacy, open_account
from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.aggregation.private import NoisyMean, clipped
from frugalfed.aggregation.private_rows import PrivateRows
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.messages import Request
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.dataset import Dataset
from frugalfed.data.private_scaling import BINS, histogram, numbers_of, private_schema
from frugalfed.data.schema import Schema
from frugalfed.data.streams import Stream
from frugalfed.methods.fedavg import FedAvg, FedProx
from frugalfed.methods.fedrzo import FedRZO
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning

# How far a model moves in all, if its steps are unrelated. A good model of standardised inputs is about as far away.
_REACH = {"client": 4.0, "row": 8.0}
# A row's squared error counts up to this many times the label's variance.
_WORST_ERROR = 4.0


def check_covered(privacy: Privacy | Account, method: Method, stream: Stream | None) -> None:
    if type(method) not in (FedAvg, FedProx, FedRZO, FedRZOScalar) or getattr(method, "output", "last") != "last":
        raise InputError(
            f"Privacy cannot account for what {type(method).__name__} releases with these settings. Use fedavg, "
            "fedprox, fedrzo or fedrzo-scalar, with the last model as the answer."
        )
    if stream and privacy.unit == "row":
        raise InputError("Privacy by row cannot go with a stream, where one row changes which others a selector keeps.")


def plan_privacy(
    privacy: Privacy,
    method: Any,
    aggregator: Aggregator,
    stream: Stream | None,
    rounds: int | None,
    singles: Sequence[str],
) -> Account:
    """Refuse what cannot be paid for, and plan the rest. `singles` are the releases that the data needs once."""
    if not isinstance(privacy, Privacy):
        raise SettingError("privacy", f"must be like ff.Privacy(epsilon=3, delta=1e-5), not {privacy!r}.")
    check_covered(privacy, method, stream)
    if not rounds:
        raise SettingError("rounds", "is needed for privacy, since the budget is divided among the rounds.")
    if privacy.unit == "client":
        if type(aggregator) is not Mean:
            name = type(aggregator).__name__
            raise InputError(
                f"Privacy by client cannot go with {name}, since the server adds noise to a plain sum. "
                "Use the unit row."
            )
        return open_account(privacy, rounds, method.participation, rounds, tuple(singles))
    count, rate = sum(map(method.steps_in, range(rounds))), 1 / max(map(method.steps_in, range(rounds)))
    return open_account(privacy, rounds, rate, count, (*singles, ROW_COUNTS))


def singles_of(data: Dataset) -> list[str]:
    """A named set's scaling is public knowledge, as are test rows that belong to no client."""
    public = (data.origin or {}).get("type") == "load_dataset"
    return [SCALING] * (not public) + [EVALUATION] * bool((data.test_clients >= 0).any())


def noise_for(account: Account, what: str, secret: Secret, values: Array, length: float = 1.0) -> Array:
    """Noise for a release that is made once, to which one unit adds at most `length`."""
    if (release := account.release(what)) is None:
        raise InputError(f"The run's privacy account does not pay for its {what}.")
    return release.noise_multiplier * length * secret.child(what).normals(np.shape(values))


def own_histogram(account: Account, columns: Sequence[Array], secret: Secret, min_count: int = 1) -> Array:
    counts = histogram(columns, account.unit, min_count)
    return (
        counts + noise_for(account, SCALING, secret, counts, math.sqrt(len(counts)))
        if account.unit == "row"
        else counts
    )


def pooled_schema(account: Account, schema: Schema, histograms: Iterable[Array], secret: Secret) -> Schema:
    """From each client's `own_histogram`."""
    total, clients, release = np.zeros((len(numbers_of(schema)), BINS)), 0, account.release(SCALING)
    for counts in histograms:
        total, clients = total + (counts if account.unit == "row" else clipped(counts, 1.0)), clients + 1
    if account.unit == "client":
        total, clients = total + noise_for(account, SCALING, secret, total, math.sqrt(len(total))), 1
    assert release
    return private_schema(schema, total, release.noise_multiplier * math.sqrt(len(total) * clients))


def step_for(account: Account, method: Any, size: int) -> float:
    """The step in place of `auto`, whose trials would be releases. It follows from public settings alone."""
    if account.unit == "row":
        return _REACH["row"] / math.sqrt(account.updates.count)
    # Long enough that most changes are clipped, so that the limit sets the pace.
    return 2 / math.sqrt(size) if method.needs.gradients else 2 * math.sqrt(method.directions) / size


def noisy_mean(account: Account, method: Any, problem: Learning, secret: Secret, round: int) -> NoisyMean:
    size, updates, scalar = problem.network.size, account.updates, isinstance(method, FedRZOScalar)
    expected, noisy = (
        updates.sampling_rate * len(problem.names),
        method.steps_in(round) * method.directions if scalar else size,
    )
    limit = _REACH["client"] / math.sqrt(account.rounds * (1 + noisy * (updates.noise_multiplier / expected) ** 2))
    # A scalar moves the model by the root of its size.
    key, limit = ("scalars", limit / math.sqrt(size)) if scalar else ("x", limit)
    return NoisyMean(key, limit, updates.noise_multiplier, expected, secret.child("updates", round))


class PrivateClient:
    """One client's side. `secret` is its own."""

    def __init__(self, account: Account, method: Method, problem: Learning, secret: Secret) -> None:
        self._account, self._method, self._problem, self._secret = account, method, problem, secret

    def oracles(self, learner: Learner, request: Request) -> Any:
        account, method = self._account, self._method
        planned = request.kind == "train" and not request.probe and 0 <= request.round < account.rounds
        if not planned or request.payload["steps"] != method.steps_in(request.round):  # type: ignore[attr-defined]
            raise InputError(f"The server asked for {request.kind!r} work that the privacy account does not cover.")
        if account.unit == "client":
            return learner
        noise = noise_for(account, ROW_COUNTS, self._secret, np.zeros(()))
        floor = (account.release(ROW_COUNTS) or account.updates).noise_multiplier
        self._rows = max(len(learner.held.rows) + float(noise), floor)
        secret = self._secret.child("updates", request.round)
        return PrivateRows(learner, account.updates, self._rows, secret, gradients=method.needs.gradients)

    def told(self, payload: Payload) -> tuple[Payload, float]:
        """The reply without its loss, and a weight that gives nothing away."""
        told: Payload = {name: payload[name] for name in ("x", "scalars") if name in payload}
        told |= {"informative": 1} if "informative" in payload else {}
        by_rows = self._account.unit == "row" and self._problem.weighting == "rows"
        return told, self._rows if by_rows else 1.0


def own_scores(account: Account, model: TrainedModel, marks: Array, secret: Secret) -> Array:
    """The sum of one client's marks, and of what they fall short of 1 by. One unit adds a length of at most 1."""
    marks = marks if model.classes else np.minimum(marks / model.schema.label.scale**2 / _WORST_ERROR, 1)
    pair = np.array([total := np.nan_to_num(marks, nan=1.0).sum(), len(marks) - total], np.float64)
    return (
        pair + noise_for(account, EVALUATION, secret.child(model.parameters), pair)
        if account.unit == "row"
        else clipped(pair, 1.0)
    )


def private_scores(account: Account, model: TrainedModel, pairs: Sequence[Array], secret: Secret) -> Metrics:
    total = sum(pairs if account.unit == "row" else (clipped(pair, 1.0) for pair in pairs), np.zeros(2))
    total = np.maximum(
        total
        + (
            noise_for(account, EVALUATION, secret.child(model.parameters, total), total)
            if account.unit == "client"
            else 0
        ),
        1e-9,
    )
    share = float(total[0] / total.sum())
    return (
        {"accuracy": share} if model.classes else {"rmse": math.sqrt(share * _WORST_ERROR) * model.schema.label.scale}
    )


def facts_of(account: Account) -> Metrics:
    return {
        "epsilon": account.epsilon,
        "delta": account.delta,
        "privacy_unit": account.unit,
        "releases": msgspec.to_builtins(list(account.releases)),
    }
