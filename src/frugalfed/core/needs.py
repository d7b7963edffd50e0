"""What a run's parts need, and what a problem offers. `config/compatibility.py` checks one against the other."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method, a selector or an aggregator needs. A run that cannot offer it is refused.

    Args:
        gradients: Clients must be able to take gradients.
        hessians: Clients sum a small linear model's Hessian over all their rows, and the server needs the exact total.
        every_client: Every client must take part in every round.
        simulation: It is an oracle, which real devices cannot run.
        lower_level: The problem must have a lower level.
        no_constraints: It does not look at private constraint sets, so the problem must have none.
        black_box: The problem must be a `BlackBox`.
        every_reply: A round is of no use without every client's reply, so a fleet waits for all and takes in no more.
        least_cohort: The fewest clients that a round may have.
        only_sums: Nothing but sums may reach the server, so whatever needs one client's own values is refused.
    """

    gradients: bool = False
    hessians: bool = False
    every_client: bool = False
    simulation: bool = False
    lower_level: bool = False
    no_constraints: bool = False
    black_box: bool = False
    every_reply: bool = False
    least_cohort: int = 1
    only_sums: bool = False


@dataclass(frozen=True, kw_only=True)
class Offers:
    """What a problem has, in the terms of `Needs`."""

    gradients: bool = False
    lower_level: bool = False
    constraints: bool = False
    black_box: bool = False
    # A model whose few parameters have names and bounds, which `FedSearch` can fit too.
    named_parameters: bool = False
