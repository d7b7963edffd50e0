"""What a method or selector needs, and the one check that refuses what cannot go together."""

from dataclasses import dataclass

from frugalfed.core.errors import InputError, SettingError


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method, a selector or an aggregator needs. A run that cannot offer it is refused.

    Args:
        gradients: Clients must be able to take gradients.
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
    gradients: bool = False
    lower_level: bool = False
    constraints: bool = False
    black_box: bool = False


def check_fit(name: str, needs: Needs, offers: Offers, *, participation: float, simulated: bool) -> None:
    if needs.lower_level and not offers.lower_level:
        raise InputError(
            f"{name} needs a problem with a lower level. Give it a Bilevel or Minimax problem, "
            "or an objective of tune-l2 or worst-class; otherwise use FedRZO."
        )
    if offers.lower_level and not needs.lower_level:
        raise InputError(f"{name} cannot solve a problem with a lower level. Use FedRZOBilevel (fedrzo-bilevel).")
    if needs.black_box and not offers.black_box:
        raise InputError(
            f"{name} is for a black box with few parameters. To fit a model to rows, use FedAvg or FedRZO."
        )
    if needs.gradients and not offers.gradients:
        raise InputError(f"{name} needs gradients, and this problem offers only values. Use FedRZO.")
    if needs.no_constraints and offers.constraints:
        raise InputError(f"{name} cannot keep to the clients' private constraint sets. Use FedRZO.")
    if needs.every_client and participation < 1:
        raise SettingError(
            "participation", f"must be 1, not {participation}: {name} needs every client in every round."
        )
    if needs.simulation and not simulated:
        raise InputError(f"{name} is an oracle, and runs only in simulation. A real device cannot do what it asks.")
