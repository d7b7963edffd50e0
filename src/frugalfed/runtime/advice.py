"""What to tell the user about how a run went."""

from collections.abc import Iterator, Sequence

import numpy as np

from frugalfed.core.errors import Diverged
from frugalfed.core.needs import Needs, Offers
from frugalfed.core.types import Array, Metrics
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.state import ServerState

# A client is named as set aside only once it has been judged in so many rounds.
_FEWEST_JUDGED = 5
# A client is said to have stopped answering if so many of its last calls failed.
_FEWEST_FAILURES = 5


def divergence_message(diverged: Diverged, round: int, step: float | None, *, automatic: bool) -> str:
    mend = diverged.mend or ""
    if step and not mend:
        or_auto = "" if automatic else ", or 'auto'"
        mend = f"Try a smaller step size, such as {step / 10:.3g}{or_auto}."
    return f"Diverged in round {round + 1}: {diverged}. The last sound model is kept. {mend}".strip()


def lack_of_progress(
    reason: str, state: ServerState, records: Sequence[Metrics], figures: Metrics, offers: Offers
) -> Iterator[str]:
    """A warning, if a run that stopped for this `reason` got nowhere."""
    first = records[0].get("loss") if records else None
    # Coming back within a black box's limits may well raise its cost.
    is_constrained = offers.constraints or any("limit_violation" in record for record in records)
    if state.round == 0 and reason in ("max_calls", "max_seconds"):
        yield f"{reason} ran out before one round was done. Raise it, or take fewer local steps."
    elif state.round and state.skipped == state.round:
        yield "Every round was skipped, because no client had anything usable to send."
    elif first is not None and state.round >= 10 and figures.get("loss", first) > 1.5 * first > 0:
        yield f"The training loss rose from {first:.3g} to {figures['loss']:.3g}. Try a smaller step size."
    elif first is not None and "loss" not in figures and not is_constrained and state.round >= 4:
        last = [float(record.get("loss") or first) for record in records[-10:]]
        stayed_up = state.round >= 20 and min(last) - first > min(3 * np.std(last), 3 * abs(first))
        # The usual change from round to round tells a late jump from noise.
        ended_up = offers.black_box and last[-1] - first > 5 * np.median(np.abs(np.diff(last, prepend=first)))
        if stayed_up or ended_up:
            yield (
                f"The loss rose from {first:.3g} to {last[-1]:.3g}. Try a smaller step size or radius. Both are "
                "in units of the scale, which is the bounds' widths unless you give one."
            )


def for_a_poor_model(reason: str, needs: Needs, offers: Offers, figures: Metrics) -> str:
    """What to try, for a run that stopped for this `reason`. `needs` is its method's."""
    if reason == "converged":
        return "This is the best linear model, so the columns may not tell the label."
    if "unlabelled_rows" in figures:
        return "A live device scores each row with the model that it had then, so the last model may be better."
    gradients = ", or FedAvg, which uses gradients" if offers.gradients and not needs.gradients else ""
    return f"Try more rounds{gradients}; or the columns may not tell the label."


def lost_calls(reason: str, budget: Budget, failures: dict[str, int]) -> Iterator[str]:
    """Warnings about a black box's calls that were never made, or that kept failing at the end."""
    if reason == "max_calls" and budget.unspent_share > 0.25:
        yield f"{budget.unspent_share:.0%} of max_calls was not spent, since the next round needs more than is left."
    for name, count in failures.items():
        if count >= _FEWEST_FAILURES:
            yield f"Client {name!r} failed its last {count} calls, so the run could not get further."


def mostly_set_aside(set_aside: dict[str, Array]) -> dict[str, float]:
    """The clients that the aggregator distrusted in most of their rounds, with that share."""
    shares = {name: float(times / rounds) for name, (times, rounds) in set_aside.items() if rounds >= _FEWEST_JUDGED}
    return {name: share for name, share in shares.items() if share > 0.5}
