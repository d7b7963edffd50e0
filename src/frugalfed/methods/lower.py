"""Federated solvers for a lower level. Each exchange goes through the backend, and is counted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from frugalfed.core import checks
from frugalfed.core.method import Differentiable, Server
from frugalfed.core.types import Array, Payload
from frugalfed.methods.curvature import Curvature
from frugalfed.methods.local import gradient_steps


@dataclass(frozen=True, kw_only=True)
class LowerSolver(ABC):
    """A federated solver for the lower level of a bilevel problem.

    It works out its `step_size`, the strong convexity `mu` and the `exchanges` of a solve, unless they are given.
    """

    step_size: float | str = "auto"
    mu: float | None = None
    exchanges: int | None = None

    def __post_init__(self) -> None:
        checks.step("step_size", self.step_size)
        if self.step_size != "auto":
            checks.positive("step_size", float(self.step_size))
        if self.mu is not None:
            checks.positive("mu", self.mu)
        if self.exchanges is not None:
            checks.whole("exchanges", self.exchanges)

    @abstractmethod
    def usual_exchanges(self, clients: int, iterations: int) -> float:
        """The FedRZO paper's count for one solve."""

    def stretches(self, clients: int, iterations: int, first: int) -> Iterator[tuple[int, int]]:
        """For each exchange, the numbers of the samples at which its local steps start and stop."""
        count = min(self.exchanges or math.ceil(self.usual_exchanges(clients, iterations) - 1e-9), iterations)
        for number in range(count):
            yield first + number * iterations // count, first + (number + 1) * iterations // count

    def step(self, curvature: Curvature, done: int, iterations: int) -> float:
        """The step after `done` of the iterations."""
        if self.step_size != "auto":
            return float(self.step_size)
        # Long solves use a smaller step, which still converges and leaves less noise.
        return min(1 / curvature.smoothness, math.log(2 + iterations) / ((self.mu or curvature.mu) * iterations))

    def solve(self, x: Array, y: Array, iterations: int, curvature: Curvature, server: Server, first: int = 0) -> Array:
        """The server half: an estimate of y(x), from `y`, on the samples from `first` on."""
        for start, stop in self.stretches(server.clients, iterations, first):
            step = self.step(curvature, start - first, iterations)
            work = {"x": x, "y": y, "start": start, "stop": stop, "step": step}
            y = server.problem.project_lower(server.ask("lower", work, expect={"y": y}, everyone=True).mean("y"))
        return y


def local_reply(level: Differentiable, work: Payload) -> Payload:
    """The client half of `LowerSolver.solve`."""
    y, _ = gradient_steps(level, work["y"], range(work["start"], work["stop"]), work["step"])
    return {"y": y}


@dataclass(frozen=True, kw_only=True)
class LocalSGD(LowerSolver):
    """A lower-level solver that takes FedAvg's local steps.

    With m clients, a solve has m exchanges. Its guarantee is for i.i.d. clients.

    Args:
        step_size: A number, or `auto` to set it from the measured curvature.
        mu: The lower level's strong convexity. Left out, it is measured.
        exchanges: The exchanges of one solve. Left out, it is the paper's count.
    """

    def usual_exchanges(self, clients: int, iterations: int) -> float:
        return clients


@dataclass(frozen=True, kw_only=True)
class LFD(LowerSolver):
    """A lower-level solver with a falling step, for clients that differ (Haddadpour and Mahdavi 2019).

    With m clients, a solve of T iterations has (mT)^⅓ exchanges.

    Args:
        step_size: A number, or `auto` to set it from the measured curvature.
        mu: The lower level's strong convexity. Left out, it is measured.
        exchanges: The exchanges of one solve. Left out, it is the paper's count.
    """

    def usual_exchanges(self, clients: int, iterations: int) -> float:
        return (clients * iterations) ** (1 / 3)

    def step(self, curvature: Curvature, done: int, iterations: int) -> float:
        """1 / (μ (t + a)), with a set by the first step."""
        first = 1 / curvature.smoothness if self.step_size == "auto" else float(self.step_size)
        return 1 / (1 / first + (self.mu or curvature.mu) * done)


@dataclass(frozen=True, kw_only=True)
class FedAc(LowerSolver):
    """A lower-level solver that runs accelerated local SGD (Yuan and Ma 2020).

    With m clients, a solve has m^⅓ exchanges. Its guarantee is for i.i.d. clients.

    Args:
        step_size: A number, or `auto` to set it from the measured curvature.
        mu: The lower level's strong convexity. Left out, it is measured.
        exchanges: The exchanges of one solve. Left out, it is the paper's count.
    """

    def usual_exchanges(self, clients: int, iterations: int) -> float:
        return clients ** (1 / 3)

    def solve(self, x: Array, y: Array, iterations: int, curvature: Curvature, server: Server, first: int = 0) -> Array:
        mu = self.mu or curvature.mu
        rate = self.step(curvature, 0, iterations)
        w = y
        for start, stop in self.stretches(server.clients, iterations, first):
            c = max(math.sqrt(rate / (mu * (stop - start))), rate)
            work = {"x": x, "y": y, "w": w, "start": start, "stop": stop, "step": rate, "c": c, "alpha": 1 / (c * mu)}
            replies = server.ask("accelerated", work, expect={"y": y, "w": w}, everyone=True)
            y = server.problem.project_lower(replies.mean("y"))
            w = server.problem.project_lower(replies.mean("w"))
        return y


def accelerated_reply(level: Differentiable, work: Payload) -> Payload:
    """The client half of `FedAc.solve`."""
    w = work["w"]
    aggregate = work["y"]
    alpha = work["alpha"]
    beta = alpha + 1
    for sample in range(work["start"], work["stop"]):
        middle = w / beta + (1 - 1 / beta) * aggregate
        gradient = level.gradient(level.project(middle), sample)[1]
        aggregate = middle - work["step"] * gradient
        w = (1 - 1 / alpha) * w + middle / alpha - work["c"] * gradient
    return {"y": aggregate, "w": w}
