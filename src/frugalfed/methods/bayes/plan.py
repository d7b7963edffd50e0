"""The calls of one round, and what is carried from round to round."""

from dataclasses import dataclass, field

import numpy as np

from frugalfed.core.types import Array, State

_FIRST_RADIUS = 0.2
LEAST_RADIUS = 1e-3


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The next round's calls, and what the planner carries from round to round. Points are a method's x.

    Attributes:
        key: Fixes the random numbers.
        origin: The start.
        best: The answer so far, or else the start.
        sites: The site of each call. If there is none, no point is left to try.
        points: The point of each call.
        trial: The latest point that all sites were asked about, until it has won or lost.
        step: Its distance from the centre that it was proposed around.
        scouted: Whether the sites have scouted since that trial was planned.
        radius: How far from the centre a new point may lie, in the terrain's coordinates.
        losses: The trials that have lost since the radius last changed.
        settings: The belief's settings.
        number: How many plans came before this one.
    """

    key: int
    origin: Array
    best: Array
    sites: Array
    points: Array
    trial: Array | None
    step: float = _FIRST_RADIUS / 2
    scouted: bool = False
    radius: float = _FIRST_RADIUS
    losses: int = 0
    settings: State = field(default_factory=dict)
    number: int = 0

    @classmethod
    def first(cls, key: int, start: Array, sites: int) -> "Plan":
        """Every site evaluates the start."""
        return cls(
            key=key, origin=start, best=start, sites=np.arange(sites), points=np.tile(start, (sites, 1)), trial=start
        )

    @property
    def converged(self) -> bool:
        return self.radius <= LEAST_RADIUS
