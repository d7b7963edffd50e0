"""What the differentially private policies share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import msgspec
import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.dataset import Dataset
from frugalfed.data.holders import Site
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.options import ReadOptions
from frugalfed.data.partitions import group_rows
from frugalfed.data.schema import Schema
from frugalfed.data.site_table import SiteTable
from frugalfed.data.summaries import TableSummary
from frugalfed.data.tables import read_again
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy import earlier_runs
from frugalfed.privacy.account import CLASS_NAMES, EVALUATION, RULES, SCALING, Account
from frugalfed.privacy.ledger import Charge
from frugalfed.privacy.planned_gate import PlannedGate, SitePlan
from frugalfed.privacy.policy import Policy
from frugalfed.privacy.reading import agreement
from frugalfed.privacy.reading.encoded import rescaled
from frugalfed.privacy.reading.simulated import SimulatedSites
from frugalfed.privacy.reading.site import PrivateSiteTable
from frugalfed.privacy.reading.table import PrivateTable
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import PRIVATE_SCORES, Question
from frugalfed.problems.learning import Learning

# What a device's folder says of its own run.
_PUBLIC_FACTS = ("status", "method", "rounds", "clients", "features", "parameters", "model_sha256")


class _Marks:
    """A simulated client's test rows, as its gate sees them."""

    def __init__(self, marks: Array, groups: Array | None) -> None:
        self._marks = marks
        self._groups = groups

    def marks(self) -> Array:
        return self._marks

    def groups(self) -> Array | None:
        return self._groups

    def sums(self, min_count: int) -> Payload:
        return {}


class PrivatePolicy(Policy, ABC):
    """Differential privacy under an account. `charge` is told of each release before it leaves this party."""

    account: Account
    gate_class: ClassVar[type[PlannedGate]]
    weighs_by_rows: ClassVar[bool] = False
    rounds_are_final: ClassVar[bool] = True
    closed_because = "the run's privacy was planned for the devices that it began with, and it takes no more"

    def __init__(self, account: Account, secret: Secret, charge: Charge) -> None:
        super().__init__(secret)
        self.account = account
        self.charge = charge

    @abstractmethod
    def site_sketches(self, table: PrivateTable, rows: Array, names: Sequence[str], secret: Secret) -> Array:
        """What one site tells of these columns' cells, with a row for each column."""

    @abstractmethod
    def total_sketches(self, by_site: Iterable[Array], liars: int) -> tuple[Array, float]:
        """Their sum, and the deviation of the noise in it."""

    @abstractmethod
    def site_class_names(self, table: PrivateTable, rows: Array, secret: Secret) -> dict[str, int] | None:
        """The names that one site tells, or None if it finds that its labels are a quantity."""

    @abstractmethod
    def total_class_names(self, summaries: Sequence[TableSummary]) -> Mapping[str, int] | None:
        """The names that the run may use."""

    @abstractmethod
    def simulated_summaries(self, sites: SimulatedSites) -> list[TableSummary]:
        """What simulated clients tell on joining."""

    @abstractmethod
    def total_scores(self, pairs: Array, model: TrainedModel) -> Array:
        """The sum of the sites' pairs."""

    # Before the first round.

    def site_table(self, source: Any, options: ReadOptions, site: Site, seed: int) -> SiteTable:
        if self.account.rules < RULES:
            warn(earlier_runs.WARNING)
            return earlier_runs.EarlierSiteTable(source, options, site, seed)
        return PrivateSiteTable(source, options, site, self.secret, self._summary)

    def live_summary(self, table: LabelledTable, summary: TableSummary, site: Site) -> TableSummary:
        private = PrivateTable(table.table, table.labels.name, table.options, site)
        # A clock or a counter is known by its rows, which only the trusted server sees here.
        clocks = [column.name for column in summary.inputs.columns if column.withheld]
        private.options = replace(table.options, drop=[*table.options.drop, *clocks])
        return msgspec.structs.replace(self._summary(private, table.rows[0]), live=True)

    def _summary(self, table: PrivateTable, rows: Array) -> TableSummary:
        summary = self.summary_of(table, rows, self.secret, names=True)
        self.charge(SCALING, 1, msgspec.msgpack.encode(summary.histogram))
        if self.account.release(CLASS_NAMES):
            self.charge(CLASS_NAMES, 1, msgspec.msgpack.encode((summary.histogram, summary.label.classes)))
        return summary

    def summary_of(self, table: PrivateTable, rows: Array, secret: Secret, *, names: bool) -> TableSummary:
        """One site's summary of its training rows. It has class `names` only if the account pays for them."""
        header = agreement.header_of(table)
        columns = agreement.sketched_columns(header, table.options)
        sketches = dict(zip(columns, self.site_sketches(table, rows, columns, secret), strict=True))
        tells_names = names and self.account.release(CLASS_NAMES)
        return agreement.with_figures(
            header, sketches, self.site_class_names(table, rows, secret) if tells_names else {}
        )

    def merged_schema(
        self, summaries: Sequence[TableSummary], options: ReadOptions, classes: Sequence[str], liars: int
    ) -> tuple[Schema, list[str]]:
        header = summaries[0]
        columns = agreement.sketched_columns(header, options)
        total, noise = self.total_sketches((agreement.sketches_in(summary, columns) for summary in summaries), liars)
        names: Mapping[str, int] | None = Counter(classes)
        if not classes and self.account.release(CLASS_NAMES):
            names = self.total_class_names(summaries)
        return agreement.agreed_schema(header, options, dict(zip(columns, total, strict=True)), noise, names), []

    def simulated_problem(self, problem: Problem, liars: int) -> Problem:
        if not self.account.release(SCALING):
            return problem
        learning = cast(Learning, problem)
        return learning.but(data=self._simulated_data(learning.settings()["data"], liars))

    def _simulated_data(self, data: Dataset, liars: int) -> Dataset:
        account = self.account
        if account.rules < RULES:
            warn(earlier_runs.WARNING)
        elif labelled := read_again(data):
            sites = SimulatedSites(data, labelled)
            summaries = self.simulated_summaries(sites)
            return sites.dataset(self.merged_schema(summaries, sites.table.options, labelled.declared, liars)[0])
        elif account.unit == "group":
            raise SettingError("unit", "can be group only for data as `read_table` gave it, with a `group`.")
        else:
            warn(
                "This data is not as `read_table` gave it, so privacy does not cover its columns, its classes, its "
                "split, or what one row does to the others' encoding."
            )
        return rescaled(data, account.unit, account.noise_multiplier(SCALING), self.secret)

    def note_earlier_model(self) -> None:
        warn("This run's privacy account does not cover the model that it starts from.")

    # A round.

    def check_ask(self, asked_before: int, *, in_round: bool) -> None:
        if not in_round:
            raise InputError("The method asks its clients for work outside a round, which privacy does not cover.")
        if asked_before:
            raise InputError("The method asks its clients twice in a round, and privacy pays for once.")

    def gate(self, method: Method, problem: Problem, name: str) -> PlannedGate:
        plan = SitePlan(self.account, method, cast(Learning, problem), self.client_secret(name), self.charge)
        return self.gate_class(plan)

    @property
    def passes_replies(self) -> bool:
        return False

    # Evaluation.

    def may_judge(self, round: int) -> bool:
        return round == self.account.rounds

    @property
    def judges_once(self) -> bool:
        return self.account.release(EVALUATION) is not None

    def sum_shapes(self, model: TrainedModel | None, question: Question) -> dict[str, tuple[int, ...]]:
        return {PRIVATE_SCORES: (2,)} if question.judging and self.judges_once else {}

    def simulated_sums(
        self, method: Method, problem: Problem, question: Question, exact: Callable[[Question], Payload]
    ) -> Payload:
        learning = cast(Learning, problem)
        model = learning.trained(question.state, {})
        data = learning.data
        if not self.judges_once:
            # The test rows belong to no client, so they are public.
            return evaluation.score_sums(model, data, 0, final=question.final)
        if not question.judging:
            return {}
        _, marks = evaluation.marks_of(model, data.test_features, data.test_labels)
        rows_by_client = group_rows(data.test_clients + 1, len(learning.tested_names) + 1)[1:]
        pairs = []
        for name, rows in zip(learning.tested_names, rows_by_client, strict=True):
            scored = _Marks(marks[rows], None if data.test_groups is None else data.test_groups[rows])
            pairs.append(self.gate(method, problem, name).scores(scored, model, 1, final=True)[PRIVATE_SCORES])
        return {PRIVATE_SCORES: np.array(pairs)}

    def figures(self, sums: Payload, model: TrainedModel | None, names: list[str], *, final: bool) -> Metrics:
        if not self.judges_once:
            return evaluation.figures(sums, model, [], final=final)
        if PRIVATE_SCORES not in sums or model is None or not final:
            return {}
        total = np.maximum(self.total_scores(sums[PRIVATE_SCORES], model), 1e-9)
        return {model.task.metric: model.task.figure_of_share(float(total[0] / total.sum()))}

    # What the run says of itself.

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

    def shareable_summary(self, summary: Metrics) -> Metrics | None:
        return self.disclosed_facts({name: summary[name] for name in _PUBLIC_FACTS} | {"warnings": []})

    def disclosed_description(self, description: dict[str, Any]) -> dict[str, Any]:
        return description | {"understood": []}

    def fingerprint(self, problem: Problem) -> str:
        """It is keyed, since a plain hash would let anyone test a guess at the rows."""
        return self.secret.child("fingerprint", problem.fingerprint()).key.hex()
