"""Cox's partial likelihood of one site's rows, with Efron's rule for tied times, and their concordance.

A label is the rank of a row's time, and is negative if the row is censored. A row is at risk up to its time.
"""

import numpy as np

from frugalfed.core.types import Array

# A hazard this many powers of e below the largest is as good as none.
_LOWEST_SCORE = -300.0


class RiskSets:
    """The rows that each event is compared with.

    Of d events at one time, the k-th is compared with the rows at risk, less k/d of those d.

    Args:
        scores: Each row's log hazard.
        labels: Each row's label.
    """

    def __init__(self, scores: Array, labels: Array) -> None:
        self._scores = np.maximum(scores.astype(np.float64) - scores.max(initial=-np.inf), _LOWEST_SCORE)
        self._hazards = np.exp(self._scores)
        distinct, self._times = np.unique(abs(labels), return_inverse=True)
        self._time_count = len(distinct)
        self._happened = labels > 0
        # The events' rows, in the order of their times.
        events = np.flatnonzero(self._happened)
        self._events = events[np.argsort(self._times[events], kind="stable")]
        self._event_times = self._times[self._events]
        self._ties = np.bincount(self._event_times, minlength=self._time_count)
        earlier_ties = np.arange(len(events)) - np.searchsorted(self._event_times, self._event_times)
        self._gone = earlier_ties / self._ties[self._event_times]
        self._totals = self._over_risk_sets(np.ones((len(labels), 1)))[:, 0]

    def _by_time(self, times: Array, values: Array) -> Array:
        sums = np.zeros((self._time_count, values.shape[1]))
        np.add.at(sums, times, values)
        return sums

    def _over_risk_sets(self, values: Array) -> Array:
        """For each event, the sum over its risk set of the rows' hazards times their values."""
        weighted = self._hazards[:, None] * values
        at_risk = self._by_time(self._times, weighted)[::-1].cumsum(axis=0)[::-1]
        tied = self._by_time(self._event_times, weighted[self._events])
        return at_risk[self._event_times] - self._gone[:, None] * tied[self._event_times]

    def _over_events(self, values: Array) -> Array:
        """For each row, the sum over the events of its share of their risk sets times their values."""
        shares = values / self._totals[:, None]
        so_far = self._by_time(self._event_times, shares).cumsum(axis=0)
        gone = self._by_time(self._event_times, self._gone[:, None] * shares)
        return self._hazards[:, None] * (so_far[self._times] - self._happened[:, None] * gone[self._times])

    def _expected_events(self) -> Array:
        return self._over_events(np.ones((len(self._events), 1)))[:, 0]

    def losses(self) -> Array:
        """Each row's part of the negative log-likelihood. A censored row's is 0."""
        losses = np.zeros(len(self._scores))
        losses[self._events] = np.log(self._totals) - self._scores[self._events]
        return losses

    def slopes(self) -> Array:
        """The derivative of the total loss in each row's score."""
        return self._expected_events() - self._happened

    def _means(self, inputs: Array) -> Array:
        return self._over_risk_sets(inputs) / self._totals[:, None]

    def hessian(self, inputs: Array) -> Array:
        """That of the total loss, where the scores are linear in these inputs."""
        means = self._means(inputs)
        return inputs.T @ (self._expected_events()[:, None] * inputs) - means.T @ means

    def row_gradients(self, inputs: Array) -> Array:
        """How much each row moves the total's gradient, also through the risk sets that it is in (Lin and Wei 1989)."""
        means = self._means(inputs)
        own_means = self._by_time(self._event_times, means) / np.maximum(self._ties, 1)[:, None]
        through_means = self._happened[:, None] * own_means[self._times] - self._over_events(means)
        return self.slopes()[:, None] * inputs + through_means


def _later_and_lower(times: Array, ranks: Array, asking: Array, counted: Array) -> Array:
    """For each row that is `asking`, the `counted` rows with a later time and a lower rank. An equal rank is a half.

    A later time first differs from an earlier one in one binary digit, so each digit takes one sort.
    """
    found = np.zeros(len(times))
    span = len(times) + 1
    for digit in range(int(times.max(initial=0)).bit_length()):
        is_set = (times >> digit) % 2 == 1
        blocks = (times >> digit + 1) * span
        later = np.sort((blocks + ranks)[counted & is_set])
        rows = asking & ~is_set
        keys = (blocks + ranks)[rows]
        found[rows] += (later.searchsorted(keys) + later.searchsorted(keys, "right")) / 2
        found[rows] -= later.searchsorted(blocks[rows])
    return found


def ranked_pairs(scores: Array, labels: Array) -> tuple[Array, Array]:
    """For each row, the pairs that it is in whose order is known, and how many of those the scores rank rightly."""
    happened = labels > 0
    everyone = np.ones(len(labels), bool)
    # A row that is censored at an event's time has outlived it.
    times = 2 * np.unique(abs(labels), return_inverse=True)[1] + ~happened

    def rightly(ranks: Array) -> Array:
        as_first = _later_and_lower(times, ranks, happened, everyone)
        return as_first + _later_and_lower(times.max() - times, ranks.max() - ranks, everyone, happened)

    return 2 * rightly(np.zeros_like(times)), rightly(np.unique(scores, return_inverse=True)[1])
