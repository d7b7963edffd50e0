import runpy
from dataclasses import dataclass, field

import numpy as np
import pytest
from support import ROOT

import frugalfed as ff
from frugalfed.config.registry import METHODS, SELECTORS
from frugalfed.problems.base import Visit

EXAMPLES = {part: ROOT / "examples" / f"own_{part}.py" for part in ("method", "selector")}
OWN = runpy.run_path(EXAMPLES["method"]) | runpy.run_path(EXAMPLES["selector"])
LOWER = [ff.FedRZOBilevel(lower=lower) for lower in (ff.LocalSGD(), ff.FedAc())]


@pytest.mark.parametrize("method", [*METHODS.values(), *LOWER, OWN["SignVote"]()], ids=lambda own: type(own).__name__)
@pytest.mark.slow
def test_every_method_conforms(method):
    assert len(ff.check_method(method)) == (6 if method.needs.black_box or method.needs.hessians else 7)


@pytest.mark.parametrize("selector", [*SELECTORS.values(), OWN["Typical"]()], ids=lambda own: own.name)
@pytest.mark.slow
def test_every_selector_conforms(selector):
    assert len(ff.check_selector(selector)) == 9


def test_the_examples_are_short():
    assert all(len(path.read_text().splitlines()) < 80 for path in EXAMPLES.values())


@dataclass(frozen=True)
class Flawed(ff.Method):
    needs = ff.Needs(gradients=True)
    flaw: str = ""
    memory: dict = field(default_factory=dict, init=False)

    def start(self, state, server):
        self.memory.clear()
        return state

    def round(self, state, server):
        replies = server.ask("train", {"x": state["x"]})
        x = replies.mean("x")
        if self.flaw == "determinism":
            x = x + np.random.default_rng().normal(0, 1e-3)
        if self.flaw == "exact resume":
            # The problem is kept too, or a later one could be given its id.
            x = x + 0.01 * self.memory.setdefault(id(server.problem), (x, server.problem))[0]
        if self.flaw == "counts":
            server.problem.client(Visit(0, "0", 0, 0, 4, None)).value(x, 0)
        if self.flaw == "empty client" and server.problem.stream:
            x = replies.each("x")[2]
        return {"x": x}

    def reply(self, state, request, client):
        x = request.payload["x"]
        gradient = client.gradient(x, 0)[1]
        if self.flaw == "messages":
            x *= 0.99
        if self.flaw == "NaN client":
            gradient = gradient * (int(gradient[0]) + 1)
        if self.flaw == "learning":
            gradient = -gradient
        return state, {"x": x - 0.1 * gradient}


@pytest.mark.parametrize(
    "flaw", ["learning", "determinism", "messages", "exact resume", "counts", "empty client", "NaN client"]
)
def test_each_check_finds_its_flaw(flaw):
    with pytest.raises(ff.Nonconforming, match=f"(- |, ){flaw}[:,]"):
        ff.check_method(Flawed(flaw))


def test_the_method_with_no_flaw_passes():
    assert ff.check_method(Flawed())


@pytest.mark.slow
def test_a_fault_is_told_once_with_its_line_and_state_must_be_left_alone_and_named():
    class Editing(ff.FedAvg):
        def reply(self, state, request, client):
            state.setdefault("sum", np.zeros(1))[0] += 1
            return super().reply(state, request, client)

    class Numbering(ff.FIFO):
        def upload(self, store):
            return {"seen": store.state["seen"]}

        def collect(self, state, uploads, clients):
            return {"by": uploads}

    with pytest.raises(ff.Nonconforming, match="changed an array in its state"):
        ff.check_method(Editing())
    with pytest.raises(ff.Nonconforming, match="'server/selector/by' has the key"):
        ff.check_selector(Numbering())
    with pytest.raises(ff.Nonconforming, match=r"IndexError.*\(in priorities, .*test_conformance.py, line"):
        ff.check_selector(NeedsClasses())


class RanksItsChunk(ff.Selector):
    decides_alone = True

    def priorities(self, store, arrivals):
        return np.argsort(np.argsort(arrivals.features[:, 0]))


class KeepsNothing(ff.Selector):
    def priorities(self, store, arrivals):
        return np.full(len(arrivals), np.nan)


class NeedsClasses(ff.Selector):
    def priorities(self, store, arrivals):
        return store.outputs(arrivals)[:, 1]


@pytest.mark.parametrize(
    ("selector", "flaw"), [(RanksItsChunk(), "live buffer"), (KeepsNothing(), "counts"), (NeedsClasses(), "regression")]
)
def test_the_selectors_own_checks_find_their_flaws(selector, flaw):
    with pytest.raises(ff.Nonconforming, match=f"(- |, ){flaw}[:,]"):
        ff.check_selector(selector)
