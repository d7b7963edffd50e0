"""What the two differentially private policies share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, cast

import msgspec
import numpy as np

from frugalfed.core.declaration import Declaration
from frugalfed.core.errors import InputError
from frugalfed.core.messages import Request
from frugalfed.core.method import Method
from frugalfed.core.notices import warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data import private_scaling
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.options import ReadOptions
from frugalfed.data.partitions import group_rows
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy import summaries as private_summaries
from frugalfed.privacy.account import EVALUATION, SCALING, Account
from frugalfed.privacy.gate import Gate, ScoredRows
from frugalfed.privacy.ledger import Charge
from frugalfed.privacy.policy import Policy
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import PRIVATE_SCORES, Question
from frugalfed.problems.learning import Learning


class PrivatePolicy(Policy, ABC):
    """Differential privacy under an account. `charge` is told of each release before it leaves this party."""

    account: Account
    weighs_by_rows: ClassVar[bool] = False
    rounds_are_final: ClassVar[bool] = True
    closed_because = "the run's privacy was planned for the devices that it began with, and it takes no more"

    def __init__(self, account: Account, secret: Secret, charge: Charge) -> None:
        super().__init__(secret)
        self.account = account
        self.charge = charge

    @abstractmethod
    def site_histogram(self, columns: Sequence[Array], secret: Secret, min_count: int) -> Array:
        """What one site tells of its numbers' sizes."""

    @abstractmethod
    def total_histogram(self, histograms: Iterable[Array], columns: int) -> tuple[Array, int]:
        """The sum of the sites' histograms, and how many draws of noise are in it."""

    @abstractmethod
    def site_scores(self, pair: Array, model: TrainedModel, secret: Secret) -> Array:
        """What one site tells of its `score_pair`."""

    @abstractmethod
    def total_scores(self, pairs: Array, model: TrainedModel) -> Array:
        """The sum of the sites' pairs."""

    def noise(self, what: str, secret: Secret, like: Array, length: float = 1.0) -> Array:
        """Noise for a release that is made once, to which one unit adds at most `length`."""
        return self.noise_multiplier(what) * length * secret.child(what).normals(np.shape(like))

    def noise_multiplier(self, what: str) -> float:
        release = self.account.release(what)
        if release is None:
            raise InputError(f"The run's privacy account does not pay for its {what}.")
        return release.noise_multiplier

    def disclosed_summary(self, table: LabelledTable, summary: TableSummary, declared_classes: bool) -> TableSummary:
        numbers = private_summaries.numeric_columns(table, summary)
        secret = self.secret.child(*numbers, *numbers.values())
        counts = self.site_histogram(list(numbers.values()), secret, table.options.min_count or 1)
        disclosed = private_summaries.without_figures(
            summary, dict(zip(numbers, counts, strict=True)), declared_classes
        )
        self.charge(SCALING, 1, msgspec.msgpack.encode(disclosed))
        return disclosed

    def merged_schema(
        self, summaries: Sequence[TableSummary], options: ReadOptions, classes: Sequence[str]
    ) -> tuple[Schema, list[str]]:
        schema = private_summaries.unscaled_schema(summaries, options, classes)
        histograms = (private_summaries.histogram_in(summary, schema) for summary in summaries)
        return self._scaled(schema, histograms), []

    def _scaled(self, schema: Schema, histograms: Iterable[Array]) -> Schema:
        columns = len(private_scaling.numbers_of(schema))
        total, draws = self.total_histogram(histograms, columns)
        deviation = self.noise_multiplier(SCALING) * math.sqrt(columns * draws)
        return private_scaling.private_schema(schema, total, deviation)

    def simulated_problem(self, problem: Problem) -> Problem:
        if not self.account.release(SCALING):
            return problem
        learning = cast(Learning, problem)
        data = learning.settings()["data"]
        numbers, _ = private_scaling.raw_columns(data.schema, data.features, data.labels)
        histograms = (
            self.site_histogram([values[rows] for values in numbers], self.client_secret(name), 1)
            for name, rows in zip(data.names, data.rows, strict=True)
        )
        return learning.but(data=private_scaling.encoded_anew(data, self._scaled(data.schema, histograms)))

    def note_earlier_model(self) -> None:
        warn("This run's privacy account does not cover the model that it starts from.")

    def check_ask(self, asked_before: int, *, in_round: bool) -> None:
        if not in_round:
            raise InputError("The method asks its clients for work outside a round, which privacy does not cover.")
        if asked_before:
            raise InputError("The method asks its clients twice in a round, and privacy pays for once.")

    @property
    def passes_replies(self) -> bool:
        return False

    def may_judge(self, round: int) -> bool:
        return round == self.account.rounds

    @property
    def judges_once(self) -> bool:
        return self.account.release(EVALUATION) is not None

    def simulated_sums(self, problem: Problem, question: Question, exact: Callable[[Question], Payload]) -> Payload:
        learning = cast(Learning, problem)
        model = learning.trained(question.state, {})
        data = learning.data
        if not self.judges_once:
            # The test rows belong to no client, so they are public.
            tests = (data.test_features, data.test_labels, data.test_clients)
            return evaluation.score_sums(model, *tests, 0, final=question.final)
        if not question.judging:
            return {}
        _, marks = evaluation.marks_of(model, data.test_features, data.test_labels)
        rows_by_client = group_rows(data.test_clients + 1, len(learning.tested_names) + 1)[1:]
        pairs = [
            self.site_scores(score_pair(model, marks[rows]), model, self.client_secret(name))
            for name, rows in zip(learning.tested_names, rows_by_client, strict=True)
        ]
        return {PRIVATE_SCORES: np.array(pairs)}

    def figures(self, sums: Payload, model: TrainedModel | None, names: list[str], *, final: bool) -> Metrics:
        if not self.judges_once:
            return evaluation.figures(sums, model, [], final=final)
        if PRIVATE_SCORES not in sums or model is None or not final:
            return {}
        total = np.maximum(self.total_scores(sums[PRIVATE_SCORES], model), 1e-9)
        return {model.task.metric: model.task.figure_of_share(float(total[0] / total.sum()))}

    def data_warnings(self, problem: Problem) -> list[str]:
        """They rest on exact rows, so there are none."""
        return []

    def disclosed_facts(self, facts: Metrics) -> Metrics:
        return facts | {
            "train_rows": None,
            "test_rows": None,
            "epsilon": self.account.epsilon,
            "delta": self.account.delta,
            "privacy_unit": self.account.unit,
            "releases": msgspec.to_builtins(list(self.account.releases)),
        }

    def disclosed_description(self, description: dict[str, Any]) -> dict[str, Any]:
        return description | {"understood": []}

    def fingerprint(self, problem: Problem) -> str:
        """It is keyed, since a plain hash would let anyone test a guess at the rows."""
        return self.secret.child("fingerprint", problem.fingerprint()).key.hex()


def score_pair(model: TrainedModel, marks: Array) -> Array:
    """The sum of some rows' marks as shares, and the sum of what they fall short of 1 by."""
    total = np.nan_to_num(model.task.marks_as_shares(marks), nan=1.0).sum()
    return np.array([total, len(marks) - total], np.float64)


class PrivateGate(Gate):
    """Lets in only the request that the method declared, and lets out only the entry that it declared."""

    def __init__(self, policy: PrivatePolicy, method: Method, problem: Problem, secret: Secret) -> None:
        self._policy = policy
        self._method = method
        self._problem = cast(Learning, problem)
        self._secret = secret

    def _declared(self, request: Request) -> Declaration:
        """The declaration that the request keeps to."""
        if not request.probe and 0 <= request.round < self._policy.account.rounds:
            declaration = self._method.declare(request.round, self._problem.network.size)
            if declaration and request.kind == declaration.kind and _has_fixed_numbers(request.payload, declaration):
                return declaration
        raise InputError(f"The server asked for {request.kind!r} work that the privacy account does not cover.")

    def _declared_reply(self, request: Request, payload: Payload) -> Payload:
        declaration = self._declared(request)
        return declaration.reply | {declaration.released: payload[declaration.released]}

    def scores(self, rows: ScoredRows, model: TrainedModel | None, min_count: int, *, final: bool) -> Payload:
        if not (final and model and self._policy.judges_once):
            return {}
        marks = rows.marks()
        if self._too_few_to_score(len(marks), min_count):
            return {}
        pair = self._policy.site_scores(score_pair(model, marks), model, self._secret)
        self._policy.charge(EVALUATION, 1, pair.tobytes())
        return {PRIVATE_SCORES: pair}

    def _too_few_to_score(self, rows: int, min_count: int) -> bool:
        return False


def _has_fixed_numbers(payload: Payload, declaration: Declaration) -> bool:
    return all(payload.get(name) == example for name, example in declaration.request.items() if type(example) is int)
