"""The two local loops, in plain NumPy. For a built-in model, each hands over to its compiled twin."""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.method import Client, Differentiable
from frugalfed.core.types import Array, Walk
from frugalfed.kernels.layouts import RANK_ONE, SIGNS, SPHERE

# The kinds of direction, by the names that the methods' `direction` takes.
DIRECTIONS = {"sphere": SPHERE, "signs": SIGNS, "rank-one": RANK_ONE}


class Estimator(NamedTuple):
    """A rule that estimates a gradient from differences of values along random directions."""

    radius: float
    directions: int = 1
    # One of the values of `DIRECTIONS`.
    signs: int = SPHERE
    central: bool = False

    def __call__(self, client: Client, x: Array, sample: int) -> tuple[Array, float, Array]:
        """Return the estimate, the value at x, and each direction's difference.

        A direction whose call fails is left out, and the others are scaled up to make up for it.
        """
        estimate = np.zeros_like(x)
        differences = np.zeros(self.directions)
        usable = 0
        directions = (
            client.direction(x, sample * self.directions + j, self.radius, self.signs) for j in range(self.directions)
        )
        if client.bounded:
            drawn = np.array(list(directions))
            x = _with_room(client, x, drawn, self.central)
            directions = (v for v in drawn)
        loss = math.nan if self.central else client.value(x, sample)
        if not self.central and math.isnan(loss):
            return estimate, loss, differences
        for j, v in enumerate(directions):
            high = client.value(x + v, sample)
            if math.isnan(high):
                continue
            low = client.value(x - v, sample) if self.central else loss
            if math.isnan(low):
                continue
            if math.isnan(loss):
                loss = (high + low) / 2
            difference = (high - low) / 2 if self.central else high - low
            differences[j] = difference
            estimate += x.size / self.radius**2 * difference * v
            usable += 1
        return estimate / max(usable, 1), loss, differences * (self.directions / max(usable, 1))


def _with_room(client: Client, x: Array, directions: Array, central: bool) -> Array:
    """The nearest point from which every difference stays inside the bounds. A clipped one would show half a slope."""
    x = client.clip(x)
    backward = -directions if central else np.zeros_like(directions)
    moves = np.vstack([directions, backward])
    return x + sum(client.clip(end) - end for end in (x + moves.min(axis=0), x + moves.max(axis=0)))


def penalty_step(client: Client, x: Array, estimate: Array, step: float, pull: float) -> Array:
    """x − γ (g + (x − P(x)) / η), where `pull` is γ / η.

    The iterate may leave the bounds, and the server clips the mean. A mean of clipped iterates would never reach one.
    """
    inside = client.clip(x)
    return x - step * estimate - pull * (inside - client.project(inside))


def zeroth_order_steps(client: Client, x: Array, steps: range, step: float, pull: float, estimator: Estimator) -> Walk:
    """Take a `penalty_step` along an estimated gradient for each of `steps`, which number the random draws."""
    if estimator.radius < (wider := getattr(client, "least_radius", 0.0)):
        walk = zeroth_order_steps(client, x, steps, step, pull, estimator._replace(radius=wider))
        return walk._replace(differences=walk.differences * (estimator.radius / wider))
    if (fused := client.fused()) is not None:
        return fused.zeroth_order(x, steps, step, *estimator)
    first_loss = math.nan
    differences = np.zeros((len(steps), estimator.directions))
    last_good = x
    failures = 0
    for row, sample in enumerate(steps):
        estimate, loss, differences[row] = estimator(client, x, sample)
        failures = failures + 1 if math.isnan(loss) and client.may_fail else 0
        if failures == 0:
            last_good = x
        elif failures > 1:
            # One failure may be chance. After two in a row, the last step is taken back.
            x = last_good
        x = penalty_step(client, x, estimate, step, pull)
        if math.isnan(first_loss):
            first_loss = loss
    return Walk(x, first_loss, int(np.count_nonzero(differences)), differences)


def gradient_steps(
    client: Differentiable,
    x: Array,
    steps: range,
    step: float,
    *,
    proximal: float = 0.0,
    correction: Array | None = None,
    one_batch: bool = False,
) -> tuple[Array, float]:
    """SGD on f + proximal/2 ‖x − start‖² − correction · x. Returns the last iterate and the first loss.

    Under a constraint, gradients are taken at the projection and the iterate is left outside for the
    server to project. A mean of projected iterates would not rest at the constrained minimum.
    """
    if (fused := client.fused()) is not None:
        return fused.descend(x, steps, step, proximal, correction, one_batch)
    start = x
    first_loss = math.nan
    for sample in steps:
        loss, gradient = client.gradient(client.project(x), steps.start if one_batch else sample)
        if correction is not None:
            gradient = gradient - correction
        if proximal:
            gradient = gradient + proximal * (x - start)
        x = x - step * gradient
        if sample == steps.start:
            first_loss = loss
    return x, first_loss
