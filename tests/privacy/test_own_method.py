"""A method of the user's own runs with privacy by declaring its round, and is held to what it declared."""

import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from fleets import served, site
from support import ROOT, blobs

import frugalfed as ff

SignVote = runpy.run_path(ROOT / "examples" / "own_method.py")["SignVote"]
pytestmark = pytest.mark.filterwarnings("ignore:Not scaled")


@pytest.mark.parametrize(("unit", "clients"), [("client", 300), ("row", 3)])
@pytest.mark.slow
def test_the_example_method_learns_with_privacy(unit, clients):
    problem = ff.Learning(blobs(3000, clients=clients))
    summary = ff.run(problem, SignVote(step_size=0.05), 30, privacy=ff.Privacy(4, unit=unit)).summary
    assert summary["accuracy"] > 0.75 and summary["epsilon"] <= 4 and "loss" not in summary


def test_the_example_method_runs_with_privacy_on_devices(broker):
    sites = {name: site(seed) for seed, name in enumerate("abc")}
    options = {"privacy": ff.Privacy(8), "joining": {"method": SignVote()}}
    summary = served(broker, sites, ff.RemoteLearning(label="ill"), SignVote(), 4, **options).summary
    assert (summary["rounds"], summary["skipped_rounds"], summary["releases"][0]["count"]) == (4, 0, 4)


def run(method, unit="client"):
    return ff.run(ff.Learning(blobs(clients=4)), method, 2, privacy=ff.Privacy(4, unit=unit))


def test_the_server_half_sees_no_single_reply_and_nothing_undeclared():
    seen = []

    @dataclass(frozen=True, kw_only=True)
    class Curious(SignVote):
        def round(self, state, server):
            replies = server.ask("vote", {"x": state["x"]})
            seen.append((replies.mean("signs"), replies.each("signs"), replies.payloads))
            return state

    run(Curious())
    for mean, each, payloads in seen:
        assert len(each) == 4 and all(np.array_equal(one, mean) for one in each) and not set(mean) <= {-1, 0, 1}
        assert [list(payload) for payload in payloads] == [["signs"]] * 4


@dataclass(frozen=True, kw_only=True)
class AsksTwice(SignVote):
    def round(self, state, server):
        return super().round(super().round(state, server), server)


@dataclass(frozen=True, kw_only=True)
class AsksAtTheEnd(SignVote):
    def finish(self, state, server):
        return self.round(state, server)


@dataclass(frozen=True, kw_only=True)
class AsksForAnother(SignVote):
    def round(self, state, server):
        return {"x": server.ask("more", {"x": state["x"]}).mean("signs")}


@dataclass(frozen=True, kw_only=True)
class TakesMoreSteps(SignVote):
    def reply(self, state, request, client):
        client.gradient(request.payload["x"], 1)
        return super().reply(state, request, client)


@pytest.mark.parametrize(
    ("method", "unit", "words"),
    [
        (AsksTwice, "client", "twice in a round"),
        (AsksTwice, "row", "twice in a round"),
        (AsksAtTheEnd, "client", "outside a round"),
        (AsksAtTheEnd, "row", "outside a round"),
        (AsksForAnother, "client", "'more' work outside the run's privacy plan"),
        (AsksForAnother, "row", "'more' work outside the run's privacy plan"),
        (TakesMoreSteps, "row", "more steps than it declared"),
    ],
)
def test_work_that_was_not_declared_is_refused(method, unit, words):
    with pytest.raises(ff.InputError, match=words):
        run(method(), unit)
