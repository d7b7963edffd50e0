"""The ODE paper's bounds, on least squares, whose constants are known. The rounds are the library's."""

import numpy as np
import pytest

import frugalfed as ff

CLIENTS, ROWS = 3, 12


class World:
    """One round of FedAvg from zero, on FIFO buffers that hold each client's last rows."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.steps, self.slots = int(rng.integers(1, 5)), int(rng.integers(1, 6))
        owner = np.repeat(np.arange(CLIENTS), ROWS)
        features = rng.normal(size=(CLIENTS * ROWS, 3)) + rng.normal(size=(CLIENTS, 3))[owner]
        data = ff.read_table(features, features @ rng.normal(size=3) + rng.normal(size=len(owner)), owner, test=0)
        self.inputs, self.targets = np.column_stack([data.features, np.ones(len(owner))]), data.labels
        self.smoothness = np.linalg.eigvalsh(self.inputs.T @ self.inputs / len(owner))[-1]
        self.rate = rng.uniform(0.02, 0.5) / self.smoothness
        self.buffers = [rows[-self.slots :] for rows in data.rows]
        self.paths = [self.descend(np.zeros(4), rows) for rows in self.buffers]
        stream = ff.Stream(slots=self.slots, period=1, order="file", selector=ff.FIFO())
        method = ff.FedAvg(step_size=self.rate, local_steps=self.steps)
        self.result = ff.run(ff.Learning(data, stream=stream), method, 1, diagnostics=True)

    def gradients(self, w, rows=slice(None)):
        return (self.inputs[rows] @ w - self.targets[rows])[:, None] * self.inputs[rows]

    def descend(self, w, rows=slice(None)):
        path = [w]
        for _ in range(self.steps):
            path.append(path[-1] - self.rate * self.gradients(path[-1], rows).mean(axis=0))
        return path

    def divergence(self, w, rows):
        return np.linalg.norm(self.gradients(w, rows).mean(axis=0) - self.gradients(w).mean(axis=0))

    def theorem_1_slack(self, factor):
        overall, bound = self.gradients(np.zeros(4)).mean(axis=0), 0.0
        alpha = factor * self.smoothness / CLIENTS / 2 * (self.rate / self.slots) ** 2
        for rows, path in zip(self.buffers, self.paths, strict=True):
            each = np.vstack([self.gradients(w, rows) for w in path[:-1]])
            bound += -alpha * np.sum(each**2) + self.rate / self.slots / CLIENTS * np.sum(each @ overall)
        return self.result.history[0]["loss"] - self.result.summary["loss"] - bound


@pytest.fixture(scope="module")
def worlds():
    return [World(seed) for seed in range(40)]


def test_lemma_1(worlds):
    for world in worlds:
        w = world.result.x
        overall, gaps = world.gradients(w).mean(axis=0), [world.divergence(w, rows) for rows in world.buffers]
        assert world.result.summary["gradient_divergence"] == pytest.approx(np.mean(gaps), rel=1e-4)
        for rows, gap in zip(world.buffers, gaps, strict=True):
            each = world.gradients(w, rows)
            values = world.result.model.network.values(w, overall, world.inputs[rows, :3], world.targets[rows])
            assert gap**2 <= overall @ overall + np.mean(np.sum(each**2, axis=1) - 2 * values) + 1e-5


def test_theorem_2(worlds):
    for seed, world in enumerate(worlds):
        twin, growth = np.random.default_rng(seed).normal(size=4) * (seed % 2), 1 + world.rate * world.smoothness
        drift = sum(
            world.rate / CLIENTS * growth ** (world.steps - 1 - i) * world.divergence(path[i], rows)
            for rows, path in zip(world.buffers, world.paths, strict=True)
            for i in range(world.steps)
        )
        distance = np.linalg.norm(world.result.x - world.descend(twin)[-1])
        assert distance <= growth**world.steps * np.linalg.norm(twin) + drift + 1e-6


def test_theorem_1_holds_corrected_and_fails_as_printed(worlds):
    assert min(world.theorem_1_slack(world.steps * world.slots) for world in worlds) >= -1e-6
    assert min(world.theorem_1_slack(1) for world in worlds) < -1e-3
