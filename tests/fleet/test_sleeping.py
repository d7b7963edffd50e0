"""Rounds that gather replies from devices that sleep, in a fleet and in the simulator."""

import itertools
import json
import threading
from collections import Counter
from typing import ClassVar

import numpy as np
import pytest
from fleets import PATIENCE, listening, served, site, started
from support import blobs, cli_json, sha

import frugalfed as ff
from frugalfed.fleet.device.worker import Worker

pytestmark = pytest.mark.filterwarnings("ignore:The model is little")
REMOTE = ff.RemoteLearning(label="ill", drop=["note", "lab", "dose"])
LIVE = ff.RemoteLearning(label="y", labels=["a", "b"], warm_up=10, stream=ff.Stream(slots=4))
SITES = {name: site(seed) for seed, name in enumerate("abcdef")}


class Fleet:
    """A server, and devices that the test wakes one at a time."""

    def __init__(self, broker, folder, method, rounds, problem=REMOTE, **options):
        self.broker = broker
        self.folder = folder
        self.server = started(ff.serve, problem, method, rounds, broker=broker.address, **options)

    def wake(self, name, source=None, **options):
        options = {"out": self.folder / name, "once": True} | options
        return ff.join(source or SITES[name], name=name, broker=self.broker.address, **options)

    def finished_by(self, names):
        """Wakes each in turn, until it has the last model."""
        waking = list(names)
        for name in itertools.cycle(names):
            if not waking:
                return self.server.result(PATIENCE)
            if name in waking and (result := self.wake(name)) and result.summary["status"] == "finished":
                waking.remove(name)
        return None


@pytest.mark.parametrize("method", [ff.FedAvg(), ff.FedRZOScalar(), ff.FedRZO()])
@pytest.mark.slow
def test_devices_that_are_never_awake_together_train_a_model(method, broker, tmp_path):
    result = Fleet(broker, tmp_path, method, 12, gather=2, clients=4).finished_by("abcd")
    summary = result.summary
    assert (summary["rounds"], summary["skipped_rounds"], summary["absent"], summary["test_rows"]) == (12, 0, [], 80)
    assert summary["accuracy"] > 0.8 and summary["exchanges"] == 12
    assert all(sha(ff.load(tmp_path / name)) == sha(result) for name in "abcd")


def test_a_round_that_gathers_everyone_is_an_ordinary_round(broker, tmp_path):
    method = ff.FedRZOScalar(step_size=0.02)
    together = served(broker, {name: SITES[name] for name in "abc"}, REMOTE, method, 4)
    assert sha(Fleet(broker, tmp_path, method, 4, gather=3).finished_by("abc")) == sha(together)


def test_a_waking_costs_a_scalar_device_at_most_three_exchanges_and_no_model(broker, tmp_path):
    fleet = Fleet(
        broker, tmp_path, ff.FedRZOScalar(), 6, ff.RemoteLearning(label="ill", model=ff.MLP(hidden=[64])), gather=2
    )
    for name in "abab":
        fleet.wake(name)
    for name in "abab":
        with listening(broker, f"frugalfed/+/from/{name}") as up, listening(broker, f"frugalfed/+/to/{name}") as down:
            fleet.wake(name)
        assert 2 <= len(up) <= 3 and sum(map(len, up)) < 800
        assert all(b"n.x" not in data for data in down)
    fleet.finished_by("ab")


def test_a_newcomer_can_close_the_open_round_and_no_reply_is_lost(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedAvg(step_size=0.1), 1, gather=3, clients=1, deadline=0.2)
    for name in "abc":
        fleet.wake(name)
    summary = fleet.server.result(PATIENCE).summary
    assert (summary["rounds"], summary["gradient_calls"], summary["absent"]) == (1, 30, ["a", "b"])


@pytest.mark.slow
def test_devices_that_are_always_awake_do_not_drown_the_rest(broker, tmp_path, monkeypatch):
    replies = Counter()
    answer = Worker.answer

    def counting(self, work):
        replies[self._parts.problem.names[0]] += bool(work.attempt)
        return answer(self, work)

    monkeypatch.setattr(Worker, "answer", counting)
    fleet = Fleet(broker, tmp_path, ff.FedAvg(step_size=0.1), 45, gather=1, clients=6)
    restless = started(fleet.wake, "a", once=False)
    assert fleet.finished_by("bcdef").summary["rounds"] == 45 and restless.result(PATIENCE)
    # Twice a fair share, the turns that it began with, and any reply that came late.
    assert 10 <= replies["a"] <= 2 * 45 / 6 + 3 + fleet.server.result().summary["late_replies"]


def test_a_run_goes_on_when_those_who_have_turns_do_not_come(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedAvg(step_size=0.1), 10, gather=1, clients=5, deadline=0.1)
    for name in "bcde":
        fleet.wake(name)
    assert fleet.wake("a", once=False).summary["rounds"] == 10


def test_a_reply_that_comes_after_its_round_is_dropped_and_counted(broker, tmp_path, monkeypatch):
    has_work = threading.Event()
    round_is_over = threading.Event()
    answer = Worker.answer

    def slow(self, work):
        if work.attempt and self._parts.problem.names == ["b"] and not has_work.is_set():
            has_work.set()
            round_is_over.wait(PATIENCE)
        return answer(self, work)

    monkeypatch.setattr(Worker, "answer", slow)
    fleet = Fleet(broker, tmp_path, ff.FedAvg(step_size=0.1), 2, gather=1, clients=2, eval_every=1)
    fleet.wake("a")
    late = started(fleet.wake, "b")
    assert has_work.wait(PATIENCE)
    fleet.wake("a")
    round_is_over.set()
    late.result(PATIENCE)
    summary = fleet.finished_by("ab").summary
    assert (summary["late_replies"], summary["gradient_calls"]) == (1, 20)


def test_a_device_that_has_lost_its_state_gets_the_whole_model(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedRZOScalar(local_steps=1, directions=1), 8, gather=1, clients=2)
    for name in "ababab":
        fleet.wake(name)
    (tmp_path / "a" / "device.safetensors").unlink()
    assert sha(fleet.finished_by("ab")) == sha(ff.load(tmp_path / "a"))


def test_a_device_that_follows_a_file_takes_in_its_new_rows_at_each_waking(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedRZOScalar(), 4, LIVE, gather=1, eval_every=1)
    (path := tmp_path / "log.csv").write_text("u,y\n")
    printed = []
    for waking in range(5):
        with path.open("a") as log:
            log.writelines(f"{row * 7 % 20 + waking / 10},{'ab'[row * 7 % 20 > 9]}\n" for row in range(20))
        result = fleet.wake("a", path, follow=True, predict=printed.append)
        if fleet.server.done() or (result and result.summary["status"] == "finished"):
            break
    assert fleet.server.result(PATIENCE).summary["arrivals"] == 20 * (waking + 1) == len(printed)
    assert all(line["prediction"] for line in printed)


def live_rows(count, labelled=True):
    return [{"u": row * 7 % 20 + 0.1, "y": "ab"[row * 7 % 20 > 9] if labelled else None} for row in range(count)]


def test_a_device_without_labels_is_asked_again_once_it_has_some(broker, tmp_path, monkeypatch):
    asked = threading.Event()
    answer = Worker.answer

    def noting(self, work):
        reply = answer(self, work)
        if work.attempt and self._parts.problem.names == ["b"]:
            asked.set()
        return reply

    def late_labels():
        yield from live_rows(200, labelled=False)
        asked.wait(PATIENCE)
        yield from live_rows(30)

    monkeypatch.setattr(Worker, "answer", noting)
    fleet = Fleet(broker, tmp_path, ff.FedRZOScalar(), 2, LIVE, gather=2, deadline=10 * PATIENCE)
    started(fleet.wake, "a", iter(live_rows(50)), once=False)
    started(fleet.wake, "b", late_labels(), once=False)
    assert fleet.server.result(PATIENCE).summary["rounds"] == 2


def test_a_waking_with_too_few_rows_does_not_cut_the_warm_up_short(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedRZOScalar(), 1, LIVE, gather=1)
    lines = [f"{1000 + row['u']},{row['y']}\n" for row in live_rows(20)]
    for count in (0, 3):
        (tmp_path / "log.csv").write_text("".join(["u,y\n", *lines[:count]]))
        assert fleet.wake("a", tmp_path / "log.csv", follow=True) is None
    (tmp_path / "log.csv").write_text("".join(["u,y\n", *lines]))
    while not ((result := fleet.wake("a", tmp_path / "log.csv", follow=True)) and result.summary["rounds"]):
        pass
    assert result.model.schema.columns[0].mean == pytest.approx(1009, abs=2)


def test_a_waking_that_forgets_to_follow_is_refused_and_keeps_its_state(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedRZOScalar(), 3, LIVE, gather=1, deadline=0.5)
    (path := tmp_path / "log.csv").write_text("u,y\n" + "".join(f"{row['u']},{row['y']}\n" for row in live_rows(30)))
    state = tmp_path / "a" / "device.safetensors"
    while not state.exists():
        fleet.wake("a", path, follow=True)
    before = state.read_bytes()
    with pytest.raises(ff.InputError, match="follow is needed"):
        fleet.wake("a", path)
    assert state.read_bytes() == before
    fleet.wake("a", path, follow=True, once=False)
    fleet.server.result(PATIENCE)


def test_a_stream_is_warned_that_its_rows_are_lost_before_the_run_begins(broker, tmp_path):
    fleet = Fleet(broker, tmp_path, ff.FedRZOScalar(), 1, LIVE, gather=2, deadline=0.2)
    with pytest.warns(ff.RunWarning, match="rows were not learned or predicted"):
        fleet.wake("a", iter(live_rows(50)))
    for name in "ab":
        started(fleet.wake, name, iter(live_rows(50)), once=False)
    fleet.server.result(PATIENCE)


def test_a_gathering_server_that_is_stopped_goes_on_with_devices_that_slept_through_it(broker, tmp_path):
    options = {"gather": 2, "out": tmp_path / "run"}
    assert Fleet(broker, tmp_path, ff.FedRZOScalar(), 3, **options).finished_by("ab").summary["rounds"] == 3
    result = Fleet(broker, tmp_path, ff.FedRZOScalar(), 6, **options).finished_by("ab")
    assert result.summary["rounds"] == 6 and sha(result) == sha(ff.load(tmp_path / "b"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": ff.Scaffnew()}, "gather cannot go with Scaffnew"),
        ({"method": ff.FedRZOBilevel(), "problem": ff.RemoteLearning(objective="tune-l2")}, "with FedRZOBilevel"),
        ({"method": ff.FedSearch(), "problem": ff.BlackBox([print] * 3, [0.0])}, "with FedSearch"),
        ({"problem": ff.BlackBox([print] * 3, [0.0])}, "with a black box"),
        ({"aggregator": ff.Masked()}, "with Masked"),
        ({"privacy": ff.Privacy(3)}, "with privacy by client"),
        ({"method": ff.FedAvg(participation=0.5)}, "participation cannot go with `gather`"),
        ({"quorum": 2}, "quorum cannot go with `gather`"),
        ({"gather": 0}, "gather must be"),
    ],
)
def test_what_needs_a_fixed_cohort_is_refused_by_name(options, words):
    with pytest.raises(ff.InputError, match=words):
        ff.serve(**{"broker": "localhost:1", "gather": 3} | options)


def test_a_device_that_wants_to_sleep_is_told_if_its_server_does_not_gather(broker):
    server = started(ff.serve, REMOTE, rounds=1, broker=broker.address, clients=1)
    with pytest.raises(ff.InputError, match="once needs a server with `gather`"):
        ff.join(SITES["a"], name="a", broker=broker.address, once=True)
    ff.join(SITES["b"], name="b", broker=broker.address)
    server.result(PATIENCE)


class Noting(ff.FedAvg):
    cohorts: ClassVar[list] = []

    def round(self, state, server):
        replies = server.ask("train", {"x": state["x"], "step": 0.1, "steps": 1}, expect={"x": state["x"]})
        self.cohorts.append(replies.clients)
        return {"x": replies.mean("x")}


def test_in_a_simulation_clients_answer_as_often_as_they_wake_up_to_twice_their_share():
    ff.run(ff.Learning(blobs(200, clients=10)), Noting(), 600, gather=2, awake=[1, 0.02, *[0.01] * 8], eval_every=600)
    counts = np.bincount(np.concatenate(Noting.cohorts)) / 1200
    assert {len(set(cohort)) for cohort in Noting.cohorts} == {2}
    assert 0.19 < counts[0] < 0.205 and 1.3 < counts[1] / counts[2:].mean() < 2.2


def test_a_sleeping_simulation_resumes_with_the_same_bits(tmp_path):
    flags = (
        "train",
        "digits",
        "--method",
        "fedavg",
        "--gather",
        2,
        "--set",
        f"run.awake={json.dumps([1] + [0.1] * 9)}",
    )
    whole = cli_json(*flags, "--rounds", 30)
    cli_json(*flags, "--rounds", 11, "--out", tmp_path / "run")
    assert sha(ff.resume(tmp_path / "run", rounds=30)) == whole["model_sha256"] and whole["accuracy"] > 0.85


def test_bad_settings_of_a_sleeping_simulation_are_refused():
    problem = ff.Learning(blobs())
    for options in [
        {"awake": [1] * 3},
        {"gather": 4},
        {"gather": 1, "awake": [1, 1]},
        {"gather": 1, "awake": [1, 0, 1]},
    ]:
        with pytest.raises(ff.InputError, match=r"awake|gather"):
            ff.run(problem, rounds=1, **options)
