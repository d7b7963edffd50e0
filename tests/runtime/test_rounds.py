import itertools
import json
import subprocess
import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from support import blobs, sha, shared

import frugalfed as ff
from frugalfed.config.registry import METHODS
from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.secrets import Secret
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import ONE_AT_A_TIME
from frugalfed.runtime.backends.local import LocalBackend
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.parts import Parts
from frugalfed.selection.stores import Stores
from frugalfed.storage import wire


@dataclass(frozen=True)
class Scripted(ff.Method):
    """Client i always replies with values[i]."""

    values: tuple

    def round(self, state, server):
        return {"x": server.ask("say", {"x": state["x"]}).mean("x")}

    def reply(self, state, request, client):
        return state, {"x": np.array(self.values[int(client.name)], np.float64, ndmin=1)}


def scripted(*values, **options):
    return ff.run(ff.BlackBox([sum] * len(values), [7.0]), Scripted(values), rounds=1, **options)


def problem_for(name, data, **options):
    return (ff.WorstClass if name == "fedrzo-bilevel" else ff.Learning)(data, ff.MLP(hidden=[8]), **options)


@pytest.mark.parametrize("bad", [np.nan, np.inf, [1, 2]])
def test_a_bad_reply_is_left_out_and_its_client_named(bad):
    with pytest.warns(ff.RunWarning, match="client '2'"):
        assert scripted(1, 3, bad).x == 2


def test_the_order_of_arrival_does_not_change_the_bits():
    class InOrder(LocalBackend):
        def _serve(self, indices, requests):
            replies = {place: self.clients.serve(indices[place], requests[place]) for place in order}
            return [replies[place] for place in range(3)]

    seen = set()
    for order in itertools.permutations(range(3)):  # noqa: B007
        seen.add(scripted(1e8, 1, -1e8, backend=InOrder()).x[0])
    assert len(seen) == 1 and seen.pop() == pytest.approx(1 / 3)


@pytest.mark.filterwarnings("ignore:Every round was skipped")
def test_a_round_with_no_reply_or_no_weight_is_skipped():
    class Silent(LocalBackend):
        def _serve(self, indices, requests):
            return [None] * len(indices)

    class Weightless(ff.FIFO):
        def weights(self, store):
            return np.ones(len(store.samples())), 0.0

    problem = ff.Learning(blobs(), ff.MLP(), stream=ff.Stream(selector=Weightless()))
    for result, start in ((scripted(1, 3, backend=Silent()), 7), (ff.run(problem, None, 1), problem.start(0)["x"])):
        assert np.all(result.x == start)
        assert result.history[-1]["skipped"] and result.summary["skipped_rounds"] == 1


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("search", "bayes", "fednewton")])
class TestEveryMethod:
    def test_it_learns_with_no_arguments(self, name):
        assert ff.run(problem_for(name, blobs()), METHODS[name], rounds=30).summary["accuracy"] > 0.85

    @pytest.mark.slow
    def test_threads_do_not_change_the_bits_but_seeds_do(self, name, digits, monkeypatch):
        monkeypatch.setattr("frugalfed.runtime.backends.local._Pace.use_threads", lambda self, surely_above: True)
        problem = problem_for(name, digits)
        one, two = (ff.run(problem, METHODS[name], 9, threads=threads) for threads in (1, 2))
        assert sha(one) == sha(two) != sha(ff.run(problem, METHODS[name], 9, seed=1))

    def test_step_zero_changes_no_bit_in_a_thousand_steps(self, name):
        problem = problem_for(name, blobs())
        result = ff.run(problem, replace(METHODS[name], step_size=0, local_steps=100), rounds=10)
        assert result.x.tobytes() == problem.start(0)["x"].tobytes()

    def test_looking_changes_nothing(self, name):
        problem = problem_for(name, blobs(), stream=ff.Stream(slots=3, period=7, selector=ff.ODE(), chunk=4))
        watched = ff.run(problem, METHODS[name], 10, diagnostics=True, eval_every=1)
        assert sha(watched) == sha(ff.run(problem, METHODS[name], 10, eval_every=100))


def test_step_zero_changes_no_bit_of_a_black_box():
    start = np.random.default_rng(0).normal(size=50)
    result = ff.run(ff.BlackBox([lambda x, rng: x @ x] * 3, start), ff.FedRZO(step_size=0), rounds=100)
    assert result.x.tobytes() == start.tobytes()


def test_clients_really_run_at_once():
    barrier = threading.Barrier(2, timeout=30)
    problem = ff.BlackBox([lambda x, rng: x[0] + 0 * barrier.wait()] * 2, [0.0])
    assert ff.run(problem, ff.FedRZO(step_size=1, local_steps=1), 1, threads=2).x == pytest.approx(-1)


def test_a_share_of_the_clients_takes_part_and_all_get_turns():
    calls = []
    objectives = [lambda x, rng, i=i: calls.append(i) or x[0] for i in range(10)]
    ff.run(ff.BlackBox(objectives, [0.0]), ff.FedRZO(step_size=1, local_steps=1, participation=0.3), 100, threads=1)
    assert all(len(set(round)) == 3 for round in np.reshape(calls, (100, 6)))
    assert np.bincount(calls).min() > 30


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (lambda: ff.BlackBox([lambda x, rng: x @ x], np.ones(5)), ff.FedRZO(step_size=2.0)),
        (lambda: ff.Learning(blobs(task="regress")), ff.FedAvg(step_size=2.0)),
        (lambda: ff.Learning(blobs(), ff.MLP()), ff.FedRZO(step_size=2.0)),
        (lambda: ff.Learning(blobs(), ff.ReLUNetwork()), ff.FedRZO(step_size=2.0)),
    ],
)
@pytest.mark.parametrize("rounds", [1, 100])
def test_divergence_stops_early_keeps_a_finite_model_and_names_a_step(problem, method, rounds):
    problem = problem()
    with pytest.warns(ff.RunWarning, match=r"such as 0\.2"):
        result = ff.run(problem, method, rounds + isinstance(problem, ff.BlackBox))
    assert result.summary["status"] == "diverged" and result.summary["rounds"] < 5
    assert np.abs(result.x).max() < 1e6


def test_the_automatic_step_recovers_from_a_cliff():
    # Gentle at first, and a thousand times as steep near the answer.
    problem = ff.BlackBox([lambda x, rng: -x[0] + 1e3 * max(x[0] - 500, 0) ** 2], [0.0])
    assert ff.run(problem, rounds=600).x[0] == pytest.approx(500, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_streams_first_few_rows_do_not_fool_the_automatic_step(seed):
    data = ff.read_table(shared("activity/train.csv.gz"), "activity", "user", time="window")
    problem = ff.Learning(data, ff.MLP(), stream=ff.Stream(slots=5, period=50))
    assert ff.run(problem, ff.FedRZO(participation=0.2), 300, seed=seed).summary["loss"] < 0.7


def test_the_automatic_step_ignores_test_rows_and_is_counted(digits):
    blind = replace(digits, test_labels=digits.test_labels * 0)
    result = ff.run(ff.Learning(digits), rounds=20)
    fixed = ff.run(ff.Learning(digits), ff.FedRZO(step_size=0.01), rounds=20).summary
    assert sha(result) == sha(ff.run(ff.Learning(blind), rounds=20))
    assert all(result.summary[key] > fixed[key] for key in ("function_calls", "bytes_up", "bytes_down", "exchanges"))


@pytest.mark.slow
def test_the_automatic_step_is_within_two_points_of_a_grid(digits):
    problem = ff.Learning(digits, ff.MLP(hidden=[32]))
    grid = [ff.run(problem, ff.FedRZO(step_size=step), 300).summary["accuracy"] for step in (0.003, 0.006, 0.012)]
    assert ff.run(problem, ff.FedRZO(), 300).summary["accuracy"] > max(grid) - 0.02


def test_a_callback_sees_each_evaluation_and_can_stop():
    seen = []
    result = ff.run(ff.Learning(blobs()), eval_every=2, callback=lambda r: seen.append(r["round"]) or r["round"] == 6)
    assert seen == [0, 2, 4, 6]
    assert (result.summary["rounds"], result.summary["stopped_by"]) == (6, "callback")


def test_bytes_are_the_lengths_of_messages_that_decode():
    totals = [0, 0]

    class Wired(LocalBackend):
        def _serve(self, indices, requests):
            sent = [wire.encode(request) for request in requests]
            replies = super()._serve(indices, [wire.decode_request(data) for data in sent])
            returned = [wire.encode(reply, requests[0]) for reply in replies]
            totals[0] += sum(map(len, sent))
            totals[1] += sum(map(len, returned))
            return [wire.decode_reply(data, requests[0]) for data in returned]

    problem = ff.Learning(blobs(), stream=ff.Stream(slots=3, period=5, selector=ff.ODE()))
    wired, direct = ff.run(problem, ff.Scaffnew(), 9, backend=Wired()), ff.run(problem, ff.Scaffnew(), 9)
    assert sha(wired) == sha(direct)
    assert [direct.summary["bytes_down"], direct.summary["bytes_up"]] == totals


def test_a_message_holds_no_objects():
    with pytest.raises(TypeError, match="'x' is a list"):
        wire.size(Reply({"x": [1]}, {}, 1.0, Usage()))


def test_a_repeated_request_gets_the_same_reply_for_no_more_calls():
    calls = []
    problem = ff.BlackBox([lambda x, rng: calls.append(1) or x[0]], [0])
    clients = Clients(Parts(problem, ff.FedRZO(), ff.Mean(), 0, ONE_AT_A_TIME, Policy(Secret())), Stores())
    request = Request("run", 0, 0, "train", {"x": np.zeros(1), "step": 0.1, "pull": 0, "steps": 1}, {})
    assert clients.serve(0, request) is clients.serve(0, request)
    assert len(calls) == 2


@pytest.mark.slow
def test_memory_follows_the_round_and_stays_flat():
    # In a process of its own, since the trace would count the threads that other tests left behind.
    script = [sys.executable, Path(__file__).with_name("traced_memory.py")]
    held, peaks = np.transpose(json.loads(subprocess.run(script, stdout=subprocess.PIPE, check=True).stdout))
    # Medians, since the interpreter may grow a table of its own by megabytes in any one stretch.
    assert np.median(peaks - held) < 250
    assert np.median(np.diff(held)) < 4
