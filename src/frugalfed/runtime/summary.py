"""What a run says of itself at its end: the facts about its parts, and warnings about its answer."""

from frugalfed.core.notices import some_of
from frugalfed.core.types import Metrics
from frugalfed.runtime import advice
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Population
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.runtime.training import Training


def doubts_of(
    parts: Parts, training: Training, budget: Budget, reason: str, records: list[Metrics], figures: Metrics
) -> list[str]:
    """Why the answer of a run that stopped for this `reason` may not be trusted."""
    problem = parts.problem
    state = training.state
    doubts: list[str | None] = [*advice.lack_of_progress(reason, state, records, figures, problem.offers)]
    if state.round:
        model = problem.trained(state.method, state.buffers)
        remedy = advice.for_a_poor_model(reason, parts.method.needs, problem.offers, figures)
        doubts.append(model.task.no_better_than_constant(figures, remedy) if model else None)
        if problem.offers.black_box:
            doubts += advice.lost_calls(reason, budget, training.failures)
        doubts.append(training.selector.doubt(state.selector) if training.selector else None)
    return [doubt for doubt in doubts if doubt]


def facts_of(parts: Parts, training: Training, population: Population, warnings: RunWarnings) -> Metrics:
    facts = parts.problem.facts() | population.scorer.facts()
    if training.selector:
        facts["selector"] = training.selector.name
    if training.state.set_aside:
        facts["set_aside"] = advice.mostly_set_aside(training.state.set_aside)
    if facts.get("set_aside"):
        names = some_of(list(facts["set_aside"]), 50)
        warnings.warn(f"Set aside in most of their rounds: client {names}.", "set aside")
    return parts.privacy.disclosed_facts(facts)
