"""Processes die, and messages come late, twice, broken or not at all."""

import signal
import socket
import threading
import time

import msgspec
import numpy as np
import pytest
from fleets import PATIENCE, served, started, until, write_sites
from support import cli_json, sha

import frugalfed as ff
from frugalfed.fleet import messages
from frugalfed.fleet.device.device import Device
from frugalfed.fleet.device.joining import Joining
from frugalfed.fleet.messages import Answer, Work
from frugalfed.runtime.backends.local import LocalBackend
from frugalfed.storage import wire

pytestmark = pytest.mark.filterwarnings("ignore:Device .* missed the deadline")

STATEFUL = [
    "--label",
    "ill",
    "--method",
    "scaffnew",
    "--step-size",
    "0.05",
    "--buffer",
    "4",
    "--period",
    "30",
    "--selector",
    "ode",
    "--rounds",
    "150",
]
SLOWLY = ("--round-interval", 0.02, "--set", "run.checkpoint_seconds=0.5")
STREAM = ff.Stream(slots=4, period=9, selector=ff.ODE(estimate="printed"), chunk=3)


def past(folder, round):
    def reached():
        try:
            return ff.load(folder).summary["rounds"] >= round
        except ff.InputError:
            return False

    until(reached)


@pytest.fixture
def two(tmp_path):
    return write_sites(tmp_path / "two", ("a", "b"))


@pytest.mark.parametrize("victim", ["device", "server", "broker"])
def test_a_kill_in_mid_run_changes_no_bit_under_a_full_quorum(victim, command, broker, two, tmp_path):
    devices = [command("join", path, "--out", name) for name, path in two.items()]
    server = command("serve", *STATEFUL, *SLOWLY, "--clients", 2, "--quorum", "all", "--json", "--out", "server")
    past(tmp_path / "a", 40)
    {"device": devices[0], "server": server, "broker": broker}[victim].kill()
    assert ff.load(tmp_path / "b").summary["rounds"] < 150
    if victim == "device":
        server.says("Waiting for a quorum. Absent: 'a'")
        devices[0] = command(*devices[0].arguments[:-2])
    elif victim == "server":
        server = command("resume", "server", "--json")
    else:
        server.says("Lost the broker")
        broker.start()
    assert server.ends()["model_sha256"] == cli_json("train", tmp_path / "two", *STATEFUL)["model_sha256"]
    for device in devices:
        device.ends()


def test_a_run_goes_on_without_a_dead_device_and_takes_in_a_late_one(command, sites, tmp_path):
    devices = [command("join", sites[name], "--out", name) for name in ("b2", "b10")]
    options = [*STATEFUL[:-2], "--method", "fedavg", *SLOWLY, "--clients", 2, "--json", "--out", "server"]
    server = command("serve", *options)
    past(tmp_path / "b2", 5)
    devices[1].kill()
    late = command("join", sites["a"], "--out", "a")
    past(tmp_path / "a", 0)
    past(tmp_path / "a", ff.load(tmp_path / "a").summary["rounds"] + 20)
    server.process.send_signal(signal.SIGTERM)
    stopped = server.ends(130)
    assert "Device 'b10' was lost" in server.log and "Device 'a' has joined" in server.log
    # The same command goes on with the run, and the devices have waited for it.
    summary = command("serve", *options, "--rounds", stopped["rounds"] + 5, "--deadline", 3).ends()
    assert (summary["status"], summary["clients"], summary["absent"]) == ("finished", 3, ["b10"])
    assert [entry["name"] for entry in summary["by_client"]] == ["b2", "a"] and summary["accuracy"] > 0.7
    late.ends()
    assert "method.step_size is 0.5 and was 0.05" in refusal(command("serve", *options, "--step-size", 0.5))


def refusal(process):
    process.ends(2)
    return process.log


def meddling(monkeypatch, name, outgoing=lambda message, request: [message], incoming=lambda message: [message]):
    """Put a faulty network between one device and the broker."""
    send, heard, requests = Device._send, Device._heard, {}

    def _heard(self, topic, data):
        message = messages.decode_down(data)
        if self._name != name or not isinstance(message, Work):
            return heard(self, topic, data)
        requests[message.sequence] = wire.decode_request(message.request)
        for own in incoming(message):
            heard(self, topic, messages.encode(own))
        return None

    def _send(self, message):
        if self._name != name or not isinstance(message, Answer):
            return send(self, message)
        for own in outgoing(message, requests[message.sequence]):
            self._link.publish(self._topic, own if isinstance(own, bytes) else messages.encode(own))
        return None

    monkeypatch.setattr(Device, "_heard", _heard)
    monkeypatch.setattr(Device, "_send", _send)


def local_run(sites, method, rounds, absent_in=(), stream=STREAM):
    """The simulator, with client `a` not even asked in some rounds."""

    class Absent(LocalBackend):
        def _serve(self, indices, requests):
            asked = [index or request.round not in absent_in for index, request in zip(indices, requests, strict=True)]
            return [self.clients.serve(i, r) if ok else None for i, r, ok in zip(indices, requests, asked, strict=True)]

    data = ff.read_table(sites["a"].parent, "ill")
    return ff.run(ff.Learning(data, stream=stream), method, rounds, backend=Absent())


def test_repeated_and_stale_messages_change_nothing(broker, sites, monkeypatch):
    earlier, answers = [], []

    def incoming(work):
        earlier.append(work)
        return [*earlier[-3:], work, msgspec.structs.replace(work, session=work.session + 1, sequence=10**6)]

    meddling(monkeypatch, "a", lambda answer, _: answers.append(answer) or [*answers[-3:], answer], incoming)
    fleet = served(broker, sites, ff.RemoteLearning(label="ill", stream=STREAM), ff.Scaffnew(), 12)
    local = local_run(sites, ff.Scaffnew(), 12)
    assert sha(fleet) == sha(local) and fleet.summary["gradient_calls"] == local.summary["gradient_calls"]


def settled(record):
    """Between rounds, so that a device that missed a deadline has answered the roll call by the next."""
    time.sleep(0.3 * (record["round"] in (4, 8)))


@pytest.mark.parametrize("method", [ff.Scaffnew(step_size=0.05), ff.FedRZOScalar(step_size=0.01)])
@pytest.mark.slow
def test_a_lost_reply_is_as_if_the_device_had_sat_the_round_out(broker, sites, monkeypatch, method):
    meddling(
        monkeypatch, "a", lambda answer, request: [] if (request.kind, request.round) == ("train", 3) else [answer]
    )
    fleet = served(
        broker, sites, ff.RemoteLearning(label="ill", stream=STREAM), method, 9, deadline=3, callback=settled
    )
    assert sha(fleet) == sha(local_run(sites, method, 9, absent_in=[3])) != sha(local_run(sites, method, 9))


@pytest.mark.slow
def test_scaffnew_still_reaches_the_exact_optimum_after_lost_replies(broker, sites, monkeypatch):
    meddling(monkeypatch, "a", lambda answer, r: [] if r.kind == "train" and r.round in (3, 7) else [answer])
    method, remote = ff.Scaffnew(step_size=0.1, batch_size=999), ff.RemoteLearning(label="dose", drop=["ward", "ill"])
    fleet = served(broker, sites, remote, method, 150, deadline=2, callback=settled)
    data = ff.read_table(sites["a"].parent, "dose", drop=["ward", "ill"])
    design = np.column_stack([data.features, np.ones(len(data.labels))])
    assert fleet.x == pytest.approx(np.linalg.lstsq(design, data.labels)[0], abs=1e-4)


def test_a_lost_reply_that_the_quorum_needs_is_asked_for_again(broker, sites, monkeypatch):
    lost = []

    def lose_one(answer, request):
        return lost.append(1) or [] if (request.kind, request.round) == ("train", 3) and not lost else [answer]

    meddling(monkeypatch, "a", lose_one)
    remote, method = ff.RemoteLearning(label="ill", stream=STREAM), ff.Scaffnew(step_size=0.05)
    fleet, local = served(broker, sites, remote, method, 9, deadline=1, quorum=3), local_run(sites, method, 9)
    assert lost and sha(fleet) == sha(local) and fleet.summary["gradient_calls"] == local.summary["gradient_calls"]


def test_a_black_box_waits_for_its_slow_site_and_wastes_no_call(broker):
    calls = []
    sites = {"slow": lambda x, rng: calls.append(time.sleep(0.3)) or x[0], "quick": lambda x, rng: 3 * x[0]}
    result = served(broker, sites, ff.BlackBox(sites, [0.0]), ff.FedRZO(step_size=1, local_steps=1), 2, deadline=0.5)
    assert result.summary["x"] == pytest.approx([-4]) and len(calls) == 4


@pytest.mark.parametrize("fault", ["the broker is stopped in good order", "a connection drops"])
def test_a_device_that_was_taken_for_dead_gets_its_seat_back(broker, mosquitto, sites, monkeypatch, fault):
    devices, work = {}, Device._work
    monkeypatch.setattr(Device, "_work", lambda self, own: work(devices.setdefault(self._name, self), own))

    def upset(record):
        if record["round"] == 4 and "broker" in fault:
            broker.kill(signal.SIGTERM)
            broker.start()
        elif record["round"] == 4:
            devices["a"]._link._client.socket().shutdown(socket.SHUT_RDWR)

    remote, method = ff.RemoteLearning(label="ill", stream=STREAM), ff.Scaffnew(step_size=0.05)
    assert sha(served(broker, sites, remote, method, 9, quorum="all", callback=upset)) == sha(
        local_run(sites, method, 9)
    )


def test_a_hung_device_costs_one_deadline_and_its_late_reply_is_harmless(broker):
    release, calls = threading.Event(), []

    def slow(x, rng):
        calls.append(1)
        release.wait(PATIENCE if len(calls) == 5 else 0)
        return x[0]

    def watch(record):
        if record["round"] == 20:
            assert len(calls) == 5
            release.set()
        if record["round"] >= 20:
            time.sleep(0.01)
        return len(calls) > 20

    sites = {"a": slow, "b": lambda x, rng: x[0]}
    method = ff.FedRZO(step_size=1, local_steps=1)
    result = served(broker, sites, ff.BlackBox(sites, [0.0]), method, 10**4, deadline=2, quorum=1, callback=watch)
    assert result.summary["stopped_by"] == "callback" and result.x == pytest.approx(-result.summary["rounds"])


def changed(payload=None, extras=None, weight=None, drop=()):
    def change(answer, request):
        reply = wire.decode_reply(answer.reply, request)
        reply.payload = {name: value for name, value in (reply.payload | (payload or {})).items() if name not in drop}
        reply.extras = {name: value for name, value in (reply.extras | (extras or {})).items() if name not in drop}
        reply.weight = weight or reply.weight
        return msgspec.structs.replace(answer, reply=wire.encode(reply, request))

    return change


def cut(edit):
    return lambda answer, request: msgspec.structs.replace(answer, reply=edit(answer.reply))


BAD_REPLIES = {
    "NaN": (changed({"x": np.full(30, np.nan, np.float32)}), "NaN or infinity"),
    "short": (changed({"x": np.zeros(3, np.float32)}), "wrong shape"),
    "other type": (changed({"x": np.zeros(30)}), "wrong shape"),
    "a number": (changed({"x": 1.0}), "wrong shape"),
    "no model": (changed(drop=["x"]), "wrong shape"),
    "losses": (changed({"loss": np.zeros(2)}), "wrong shape"),
    "estimate": (changed(extras={"s.estimate": np.zeros(2, np.float32)}), "wrong shape"),
    "no rates": (changed(drop=["s.rates"]), "wrong shape"),
    "weight": (changed(weight=-1.0), "malformed"),
    "infinite weight": (changed(weight=np.inf), "malformed"),
    "cut short": (cut(lambda data: data[:-9]), "malformed"),
    "no header": (cut(lambda data: b"\xff" * 50), "malformed"),
    "objects": (cut(lambda data: data.replace(b"<f4", b"|O8")), "malformed"),
    "empty": (cut(lambda data: b""), "malformed"),
    "oversized": (changed({"more": np.zeros(10**5)}), "oversized"),
}


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_is_dropped_and_named(broker, sites, monkeypatch, name):
    change, words = BAD_REPLIES[name]
    meddling(monkeypatch, "a", lambda answer, request: [change(answer, request) if request.kind == "train" else answer])
    method = ff.FedAvg(step_size=0.05)
    with pytest.warns(ff.RunWarning, match=f"'a'.*{words}"):
        fleet = served(broker, sites, ff.RemoteLearning(label="ill", stream=STREAM), method, 4)
    assert sha(fleet) == sha(local_run(sites, method, 4, absent_in=range(4)))


@pytest.mark.parametrize("name", ["NaN", "cut short"])
def test_a_bad_device_that_is_alone_in_a_round_costs_only_that_round(broker, sites, monkeypatch, name):
    change, words = BAD_REPLIES[name]
    meddling(monkeypatch, "a", lambda answer, request: [change(answer, request) if request.kind == "train" else answer])
    with pytest.warns(ff.RunWarning, match=f"'a'.*{words}"):
        method = ff.FedAvg(step_size=0.05, participation=0.3)
        summary = served(broker, sites, ff.RemoteLearning(label="ill"), method, 20).summary
    assert summary["status"] == "finished" and 0 < summary["skipped_rounds"] < 15 and summary["accuracy"] > 0.8


def test_noise_on_a_topic_and_bad_counts_are_dropped_and_named(broker, sites, monkeypatch):
    def noisy(answer, request):
        own = changed({"by_class": np.zeros(7)})(answer, request) if request.kind == "evaluate" else answer
        return [b"", b"F\x03\xc1", b"F\x03\x91\x02", b"F\x03\x94\x03\x01\xa0" + b"\x91" * 5000, own]

    meddling(monkeypatch, "a", noisy)
    with pytest.warns(ff.RunWarning) as caught:
        fleet = served(broker, sites, ff.RemoteLearning(label="ill", stream=STREAM), ff.FedAvg(), 4)
    assert sorted(str(warning.message)[:23] for warning in caught) == [
        "Device 'a' sent a messa",
        "Device 'a' sent counts ",
    ]
    assert sha(fleet) == sha(local_run(sites, ff.FedAvg(), 4))
    assert [entry["name"] for entry in fleet.summary["by_client"]] == ["b2", "b10"]


@pytest.mark.filterwarnings("ignore:The answer may ignore")
def test_an_error_stops_its_device_alone_and_its_text_stays_there(broker):
    def broken(x, rng):
        raise KeyError("patient 1234")

    failing = started(ff.join, broken, name="a", broker=broker.address)
    sound = {"b": lambda x, rng: (x[0] - 1) ** 2}
    with pytest.warns(ff.RunWarning, match="'a' stopped with an error .'KeyError'"):
        result = served(broker, sound, ff.BlackBox([broken], [0.0]), rounds=60, clients=2, quorum=1)
    assert result.x == pytest.approx(1, abs=0.05) and "1234" not in str(result.summary)
    with pytest.raises(ff.RunFailed, match="'a' failed in round 1: KeyError: 'patient 1234'"):
        failing.result(PATIENCE)


@pytest.fixture
def running(broker, sites):
    """A run that goes on until the test ends, and must then finish well."""
    begun, stop = threading.Event(), threading.Event()
    remote, options = ff.RemoteLearning(label="ill", stream=ff.Stream()), {"round_interval": 0.05}
    run = started(served, broker, sites, remote, callback=lambda _: begun.set() or stop.is_set(), **options)
    assert begun.wait(PATIENCE)
    yield
    stop.set()
    assert run.result(PATIENCE).summary["absent"] == []


@pytest.mark.filterwarnings("ignore:Device .* (was refused|stopped with)", "ignore:Every round was skipped")
@pytest.mark.usefixtures("running")
class TestRefusals:
    def test_a_second_device_with_one_name(self, broker, sites):
        with pytest.raises(ff.InputError, match="another device with its name is already running"):
            ff.join(sites["b2"], name="a", broker=broker.address)

    def test_a_second_server(self, broker):
        with pytest.raises(ff.InputError, match="Another server is running the fleet 'default'"):
            ff.serve(broker=broker.address, clients=1)

    def test_a_server_of_release_0_2(self, command, sites, tmp_path):
        (tmp_path / "sitecustomize.py").write_text("from frugalfed.fleet import messages\nmessages.ENVELOPE = 99\n")
        device = command("join", sites["a"], "--name", "new", env={"PYTHONPATH": str(tmp_path)})
        assert "The server is too old: it speaks protocol 3" in refusal(device)

    @pytest.mark.parametrize(
        ("rows", "words"),
        [
            ({"dose": [1, 2], "ill": ["no", "bad"]}, "lack the column 'stamp', 'ward', 'age'"),
            (
                {"dose": ["x", "y"], "stamp": [1, 2], "ward": [1, 2], "age": [1, 2], "ill": ["no"] * 2},
                "'dose' holds text",
            ),
            (
                {name: [1, 2] * 20 for name in ("dose", "stamp", "ward", "age")} | {"ill": ["a", "b"] * 20},
                "none of its labels",
            ),
            (iter(["dose,ill", "1,no"]), "lack the column 'stamp'"),
            (lambda x, rng: 0.0, "trains a model on rows"),
        ],
    )
    def test_another_schema(self, broker, rows, words):
        with pytest.raises(ff.InputError, match=words):
            ff.join(rows, name="odd", broker=broker.address)


def test_the_odd_one_among_the_first_devices_is_refused_even_if_it_came_first(broker, sites):
    odd = started(ff.join, {"dose": [1, 2], "ill": ["no", "bad"]}, name="odd", broker=broker.address)
    with pytest.warns(ff.RunWarning, match="'odd' was refused: its rows lack"):
        server = started(ff.serve, ff.RemoteLearning(label="ill"), rounds=2, broker=broker.address, clients=3)
        time.sleep(1.5)
        for name, path in sites.items():
            started(ff.join, path, name=name, broker=broker.address)
        assert server.result(PATIENCE).summary["clients"] == 3
    assert "lack the column" in str(odd.exception(PATIENCE))


@pytest.mark.slow
def test_a_device_whose_name_is_held_by_a_silent_one_takes_over(broker, sites, monkeypatch):
    silent, send = [], Device._send
    monkeypatch.setattr(Device, "_send", lambda self, message: self._joining in silent or send(self, message))
    monkeypatch.setattr(Joining, "worker", lambda self, remote, own=Joining.worker: first(self) or own(self, remote))

    def first(joining):
        if not silent:
            silent.append(joining)

    started(ff.join, sites["a"], name="a", broker=broker.address)
    server = started(ff.serve, ff.RemoteLearning(label="ill"), rounds=2, broker=broker.address, clients=1)
    until(lambda: silent)
    assert sha(ff.join(sites["a"], name="a", broker=broker.address)) == sha(server.result(PATIENCE))


def test_a_server_that_stops_before_its_devices_are_ready_still_has_a_result(broker, sites, monkeypatch):
    employed = Joining.worker
    monkeypatch.setattr(Joining, "worker", lambda self, remote: time.sleep(2) or employed(self, remote))
    with pytest.warns(ff.RunWarning, match="ran out before one round"):
        summary = served(broker, sites, ff.RemoteLearning(label="ill"), max_seconds=0.2, deadline=0.2).summary
    assert (summary["rounds"], len(summary["absent"])) == (0, 3)


def test_a_round_that_a_death_leaves_below_quorum_is_counted_and_done_again(broker):
    calls = []

    def fragile(x, rng):
        if x[0] < -1.5:
            raise OSError
        return x[0]

    def mended():
        assert isinstance(first.exception(PATIENCE), ff.RunFailed)
        ff.join(lambda x, rng: x[0], name="a", broker=broker.address)

    first = started(ff.join, fragile, name="a", broker=broker.address)
    started(mended)
    sound, method = {"b": lambda x, rng: calls.append(1) or x[0]}, ff.FedRZO(step_size=1, local_steps=1)
    with pytest.warns(ff.RunWarning, match="'a' stopped"):
        result = served(broker, sound, ff.BlackBox([fragile], [0.0]), method, 4, clients=2)
    assert result.x == pytest.approx(-4) and len(calls) == 2 * 5
    assert result.summary["function_calls"] == len(calls) + 2 * 4
