"""Estimate a lower level's curvature from differences of its gradients, so that its step needs no tuning."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.errors import Diverged
from frugalfed.core.method import Client, Differentiable, Server
from frugalfed.core.types import Array, Payload

_PROBES = 12
_SAMPLES = 3


class Curvature(NamedTuple):
    """A lower level's curvature: its strong convexity μ and its smoothness L."""

    mu: float
    smoothness: float


def curvature_reply(client: Client, level: Differentiable, y: Array) -> Payload:
    """The client half: the extreme eigenvalues of this client's Hessian at y, over a few samples."""
    lowest = []
    highest = []
    for sample in range(_SAMPLES):
        hessian = _projected_hessian(client, level, y, sample)
        eigenvalues = np.linalg.eigvalsh((hessian + hessian.T) / 2) if np.isfinite(hessian).all() else [np.nan]
        lowest.append(eigenvalues[0])
        highest.append(eigenvalues[-1])
    return {"lowest": float(np.mean(lowest)), "highest": float(np.max(highest)), "usual": float(np.mean(highest))}


def _projected_hessian(client: Client, level: Differentiable, y: Array, sample: int) -> Array:
    """The Hessian within a small subspace, by Arnoldi's iteration. Every gradient is taken on the same sample."""
    reach = (1e-2 if y.dtype == np.float32 else 1e-4) * (1 + float(np.linalg.norm(y)))
    base = level.gradient(y, sample)[1]
    basis = [client.direction(y.astype(np.float64), sample, 1.0)]
    # The Hessian times each vector of the basis.
    images = []
    while True:
        moved = (y + reach * basis[-1]).astype(y.dtype)
        images.append((level.gradient(moved, sample)[1] - base).astype(np.float64) / reach)
        rest = images[-1] - np.array(basis).T @ (np.array(basis) @ images[-1])
        if len(images) == min(_PROBES, y.size) or not np.linalg.norm(rest) > 1e-3 * np.linalg.norm(images[-1]):
            break
        basis.append(rest / np.linalg.norm(rest))
    return np.array(basis) @ np.array(images).T


def estimate_curvature(x: Array, y: Array, server: Server) -> Curvature:
    """The server half: ask every client for its eigenvalues, and combine them."""
    advice = "Its mean must be strongly convex in y (concave, for minimax): check the gradient and its sign."
    try:
        replies = server.ask(
            "curvature", {"x": x, "y": y}, expect=dict.fromkeys(("lowest", "highest", "usual"), 0.0), everyone=True
        )
    except Diverged:
        raise Diverged("the lower level's gradient is not finite", advice) from None
    if not replies.mean("usual") > 0:
        raise Diverged("the lower level has no upward curvature", advice)
    # Local steps are stable only within the sharpest client's limit.
    smoothness = max(replies.each("highest"))
    return Curvature(max(replies.mean("lowest"), 1e-4 * smoothness), smoothness)
