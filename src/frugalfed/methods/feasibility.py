"""Final rounds of federated projection, until every client's private set holds."""

import numpy as np

from frugalfed.core.method import Client, Server
from frugalfed.core.types import Array, Payload

_TOLERANCE = 1e-13
_MOST_EXCHANGES = 2000
_MOST_CUTS = 200


def projection_reply(client: Client, x: Array) -> Payload:
    return {"gap": x - client.project(x)}


def gaps_at(x: Array, server: Server) -> list[Array]:
    """Each client's gap: the vector from the nearest point of its set to x."""
    return server.ask("project", {"x": x}, expect={"gap": x}, everyone=True).each("gap")


def make_feasible(x: Array, server: Server) -> Array:
    """A nearby point of all the sets, or the best compromise and a warning if they do not meet.

    Each gap gives a cut: a half-space that holds that client's set. Projecting onto all the cuts so far takes a handful
    of exchanges. Averaging the gaps instead would crawl along narrow corners.
    """
    start = x
    cuts: list[tuple[Array, float]] = []
    for _ in range(_MOST_EXCHANGES):
        gaps = [*gaps_at(x, server), x - server.problem.clip(x)]
        lengths = np.linalg.norm(gaps, axis=1)
        if lengths.max() <= _TOLERANCE * (1 + np.abs(x).max()):
            # The last rounding error goes too, so that a bound of 2 is not answered with 1.9999999999999998.
            return server.problem.clip(x - gaps[int(lengths.argmax())])
        worst = [index for index in np.argsort(lengths)[-_MOST_CUTS // 4 :] if lengths[index] > 0]
        cuts += [(gaps[i] / lengths[i], gaps[i] @ x / lengths[i] - lengths[i]) for i in worst]
        cuts = cuts[-_MOST_CUTS:]
        normals, offsets = (np.array(part) for part in zip(*cuts, strict=True))
        moved = _nearest_inside(x, normals, offsets)
        if moved is None:
            break
        x = moved
    return _compromise(start, server)


def _nearest_inside(x: Array, normals: Array, offsets: Array) -> Array | None:
    """The nearest point with normals @ point ≤ offsets, by Lawson and Hanson's least-distance method."""
    from scipy.optimize import nnls

    excess = normals @ x - offsets
    size = excess.max()
    if size <= 0:
        return None
    system = np.vstack([-normals.T, excess / size])
    target = np.append(np.zeros(x.size), 1.0)
    residual = system @ nnls(system, target, maxiter=50 * len(offsets))[0] - target
    # No residual means that the half-spaces, and so the sets, have no common point.
    return None if residual @ residual < 1e-14 else x - size * residual[:-1] / residual[-1]


def _compromise(x: Array, server: Server) -> Array:
    """Averaged projections, which settle where the squared distances to the sets add up to least."""
    pulling = 1
    for _ in range(_MOST_EXCHANGES // 10):
        gaps = np.array(gaps_at(x, server))
        pulling = max(pulling, int(gaps.any(axis=1).sum()))
        previous = x
        x = server.problem.clip(x - gaps.sum(axis=0) / (pulling + 1))
        if np.allclose(x, previous, rtol=1e-9, atol=1e-12):
            break
    if np.abs(gaps).max() > 1e-9 * (1 + np.abs(x).max()):
        server.warn(
            "The clients' constraint sets do not meet (inside the bounds, if there are any). The answer is a "
            "compromise, and constraint_violation is its distance from the farthest set."
        )
    return x
