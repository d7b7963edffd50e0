"""The parts of a run."""

from typing import NamedTuple

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.method import Method
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import CallRules, Problem


class Parts(NamedTuple):
    """All that decides what a round computes. The server's side and the clients' side are both built from it."""

    problem: Problem
    method: Method
    aggregator: Aggregator
    seed: int
    calls: CallRules
    privacy: Policy

    def cohort_size(self, clients: int) -> int:
        """How many of so many clients a round would like."""
        participation = getattr(self.method, "participation", 1.0)
        return max(self.aggregator.needs.least_cohort, round(participation * clients))
