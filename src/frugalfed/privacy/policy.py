"""A run's privacy policy. The base class is the policy of a run without differential privacy."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Metrics, Payload
from frugalfed.data.holders import Site
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.merging import merge
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.data.site_table import ExactSiteTable, SiteTable
from frugalfed.data.summaries import TableSummary
from frugalfed.data.tables import with_tempered_schema
from frugalfed.data.tempering import tempered
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.account import Account
from frugalfed.privacy.gate import Gate
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import Question
from frugalfed.problems.learning import Learning


class Policy:
    """All that differs between a private run and a plain one. The rest of the library calls it, and never asks which.

    Like a method, it has a server half and a client half. The client half is a `Gate`.

    Args:
        secret: This party's key. It never travels, and is not in the run's description.
    """

    account: Account | None = None
    # Whether a reply's weight is the client's rows, which a server can then hold it to.
    weighs_by_rows: ClassVar[bool] = True
    # Whether a round that devices have seen must never be made again, so that each one needs a checkpoint.
    rounds_are_final: ClassVar[bool] = False
    # Why no device may join once the run has begun, if none may.
    closed_because: ClassVar[str | None] = None

    def __init__(self, secret: Secret) -> None:
        self.secret = secret

    # Before the first round.

    def site_table(self, source: Any, options: ReadOptions, site: Site, seed: int) -> SiteTable:
        """A device's side: its table, which tells a summary and then gives its rows under the run's schema."""
        return ExactSiteTable(source, options, site, seed)

    def live_summary(self, table: LabelledTable, summary: TableSummary, site: Site) -> TableSummary:
        """What a live device tells in place of the exact summary of its first rows."""
        return summary

    def merged_schema(
        self, summaries: Sequence[TableSummary], options: ReadOptions, classes: Sequence[str], liars: int
    ) -> tuple[Schema, list[str]]:
        """The server's side: the encoding that follows from summaries of which so many may lie, and notes on it."""
        return merge(tempered(summaries, liars), options, "The devices' data", classes)

    def simulated_problem(self, problem: Problem, liars: int) -> Problem:
        """The problem, encoded as a fleet under this policy would encode it."""
        if not (liars and isinstance(problem, Learning)):
            return problem
        data = problem.settings()["data"]
        refitted = with_tempered_schema(data, liars)
        return problem if refitted is data else problem.but(data=refitted)

    def note_earlier_model(self) -> None:
        """The run starts from a model that another run made."""
        return

    def fixed_step(self, method: Method, size: int) -> float | None:
        """The step that stands in for `auto`, or None if the automatic step may try some."""
        return None

    # A round.

    def cohort(
        self, round: int, available: Sequence[int], size: int, generator: Callable[[str], np.random.Generator]
    ) -> Sequence[int]:
        """The clients to ask, where the method would like `size` of those that are `available`."""
        if size >= len(available):
            return available
        places = generator("cohort").choice(len(available), size, replace=False)
        return [available[place] for place in sorted(places.tolist())]

    def round_aggregator(self, aggregator: Aggregator, method: Method, problem: Problem, round: int) -> Aggregator:
        """What combines the replies of one round."""
        return aggregator

    def check_ask(self, asked_before: int, *, in_round: bool) -> None:
        """Refuse a request of the method's that the policy does not pay for."""
        return

    def client_secret(self, name: str) -> Secret:
        return self.secret.child("client", name)

    def gate(self, method: Method, problem: Problem, name: str) -> Gate:
        """The client half, for the client of that name."""
        return Gate()

    @property
    def passes_replies(self) -> bool:
        """Whether its gates change nothing in a round, so that a backend may answer for many clients at once."""
        return True

    # Evaluation.

    def may_judge(self, round: int) -> bool:
        """Whether the clients' test rows may give the last figures, if the run ends after so many rounds."""
        return True

    @property
    def judges_once(self) -> bool:
        """Whether those figures must be kept, since they may not be asked for again."""
        return False

    def sum_shapes(self, model: TrainedModel | None, question: Question) -> dict[str, tuple[int, ...]]:
        """The entries that a device may tell an evaluation."""
        return evaluation.sum_shapes(model)

    def simulated_sums(
        self, method: Method, problem: Problem, question: Question, exact: Callable[[Question], Payload]
    ) -> Payload:
        """What simulated clients tell an evaluation. `exact` gives all that their rows could."""
        return exact(question)

    def figures(self, sums: Payload, model: TrainedModel | None, names: list[str], *, final: bool) -> Metrics:
        return evaluation.figures(sums, model, names, final=final)

    # What the run says of itself.

    def data_warnings(self, problem: Problem) -> list[str]:
        return problem.data_warnings()

    def disclosed_facts(self, facts: Metrics) -> Metrics:
        """The sizes in the summary."""
        return facts

    def shareable_summary(self, summary: Metrics) -> Metrics | None:
        """What a device's folder holds in place of its own exact figures, or None if it may hold those."""
        return None

    def disclosed_description(self, description: dict[str, Any]) -> dict[str, Any]:
        """What run.json says of the data."""
        return description

    def fingerprint(self, problem: Problem) -> str:
        return problem.fingerprint()
