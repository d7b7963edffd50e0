"""The parts of a run, and the check that they go together."""

from dataclasses import replace
from typing import NamedTuple

from frugalfed.aggregation.base import Aggregator
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.needs import Offers, check_fit
from frugalfed.data.streams import Stream
from frugalfed.problems.base import Problem
from frugalfed.selection.default import selector_of


class Parts(NamedTuple):
    """All that decides what a round computes. Both halves of a run are built from it."""

    problem: Problem
    method: Method
    aggregator: Aggregator
    seed: int


def check_parts(
    method: Method, aggregator: Aggregator, stream: Stream | None, offers: Offers, *, simulated: bool
) -> None:
    must_be_method(method)
    if not isinstance(aggregator, Aggregator):
        raise SettingError(
            "aggregator", f"must be like ff.Mean(), or of a subclass of ff.Aggregator, not {aggregator!r}."
        )
    participation = getattr(method, "participation", 1.0)
    checks.share("participation", participation)
    checks.step("step_size", getattr(method, "step_size", 0.0))
    check_fit(type(method).__name__, method.needs, offers, participation=participation, simulated=simulated)
    others = {type(aggregator).__name__: aggregator.needs} | (
        {selector_of(stream).name: selector_of(stream).needs} if stream else {}
    )
    for name, needs in others.items():
        check_fit(
            name,
            replace(needs, lower_level=offers.lower_level),
            offers,
            participation=participation,
            simulated=simulated,
        )
