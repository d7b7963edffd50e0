"""The parts of a run, and the check that they go together."""

from dataclasses import replace
from typing import Any, NamedTuple

from frugalfed.aggregation.accounting import Account
from frugalfed.aggregation.base import Aggregator
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.needs import Offers, check_fit
from frugalfed.core.secrets import Secret
from frugalfed.core.selector import Selector
from frugalfed.data.streams import Stream
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.problems.base import CallRules, Problem
from frugalfed.selection.default import selector_of


class Parts(NamedTuple):
    """All that decides what a round computes. Both halves of a run are built from it."""

    problem: Problem
    method: Method
    aggregator: Aggregator
    seed: int
    calls: CallRules
    privacy: Account | None
    # This party's own, which never travels to a device or into a description.
    secret: Secret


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


def check_uploads(stream: Stream | None, aggregator: Aggregator, privacy: Account | None) -> None:
    guard = "Privacy" if privacy else type(aggregator).__name__ if aggregator.needs.only_sums else None
    if guard and stream and type(selector := selector_of(stream)).upload is not Selector.upload:
        raise InputError(
            f"{guard} does not cover what the selector {selector.name} uploads. Use rehearsal, fresh or fifo."
        )


def check_releases(parts: Parts) -> None:
    """Refuse whatever would reach the server around the masks or the privacy noise."""
    problem, needs, name = parts.problem, parts.aggregator.needs, type(parts.aggregator).__name__
    if needs.least_cohort > 1 and parts.method.needs.every_reply:
        raise InputError(f"{name} cannot go with {type(parts.method).__name__}, which needs each client's own values.")
    if problem.logged and (parts.privacy or not isinstance(parts.method, FedRZOScalar)):
        raise InputError("tune='all' is trained by fedrzo-scalar alone, and without differential privacy.")
    if not (needs.only_sums or parts.privacy):
        return
    guard = "Privacy" if parts.privacy else name
    if problem.offers.black_box or problem.offers.lower_level:
        raise InputError(f"{guard} is for fitting a model to rows, and cannot go with a black box or a lower level.")
    if problem.first_buffers():
        raise InputError(f"{guard} does not cover a module's buffers, such as BatchNorm's. Use GroupNorm or LayerNorm.")
    check_uploads(problem.stream, parts.aggregator, parts.privacy)
    if parts.privacy and parts.privacy.unit == "row" and not problem.network.rows_independent:  # type: ignore[attr-defined]
        raise InputError("Privacy by row cannot clip a row's part under dropout or batch statistics. Take them out.")
