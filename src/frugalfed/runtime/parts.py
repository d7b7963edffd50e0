"""The parts of a run, and the check that they go together."""

from dataclasses import replace
from typing import Any, NamedTuple

from frugalfed.aggregation.base import Aggregator
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.needs import Offers, check_fit
from frugalfed.data.streams import Stream
from frugalfed.problems.base import ONE_AT_A_TIME, CallRules, Problem
from frugalfed.selection.default import selector_of


class Parts(NamedTuple):
    """All that decides what a round computes. Both halves of a run are built from it."""

    problem: Problem
    method: Method
    aggregator: Aggregator
    seed: int
    calls: CallRules = ONE_AT_A_TIME


def call_rules(timeout: float | None, parallel: int) -> CallRules:
    if timeout is not None:
        checks.positive("call_timeout", timeout)
    checks.whole("parallel_calls", parallel, most=1024)
    return CallRules(timeout, parallel)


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
    needs = {type(method).__name__: method.needs}
    others: dict[str, Any] = {selector_of(stream).name: selector_of(stream)} if stream else {}
    others[type(aggregator).__name__] = aggregator
    needs |= {name: replace(part.needs, lower_level=offers.lower_level) for name, part in others.items()}
    for name, own in needs.items():
        check_fit(name, own, offers, participation=participation, simulated=simulated)
