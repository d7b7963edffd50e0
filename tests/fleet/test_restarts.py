"""A restart neither repeats nor loses work, an order is kept until it is obeyed, and an ending is told as it was."""

import json
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
from fleets import PATIENCE, served, site, started, until
from support import cli, sha

import frugalfed as ff
from frugalfed.fleet import orders
from frugalfed.fleet.device import sent_log
from frugalfed.fleet.device.device import Device
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.fleet.device.joining import Joining
from frugalfed.fleet.device.live_store import LiveStore
from frugalfed.storage import arrays

REMOTE = ff.RemoteLearning(label="ill", drop=["note", "lab", "dose"])
METHOD = ff.FedAvg(step_size=0.1)
SITES = {name: site(seed) for seed, name in enumerate("abc")}


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_restarted_device_knows_its_files_layout_its_notation_and_the_rows_that_wait(form, broker, tmp_path):
    problem = ff.RemoteLearning(
        label="y", labels=["a", "b"], warm_up=10, stream=ff.Stream(slots=50, selector=ff.FIFO())
    )
    server = started(ff.serve, problem, METHOD, broker=broker.address, gather=1, rounds=3, out=tmp_path / "run")
    path = tmp_path / "log"
    printed = []

    def wake(*rows):
        with path.open("a") as log:
            for row in rows:
                cells = dict(zip(("id", "u", "y"), row, strict=True))
                print(json.dumps(cells) if form == "json" else ";".join(row).replace(".", ","), file=log)
        options = {"follow": True, "id": "id", "predict": printed.append, "once": True, "out": tmp_path / "a"}
        return ff.join(path, name="a", broker=broker.address, **options)

    path.write_text("id;u;y\n" * (form == "csv"))
    wake(*[(f"r{row}", f"{row * 7 % 10}.25", "ab"[row % 2]) for row in range(10)], ("late", "3.5", ""))
    path.rename(tmp_path / "log.1")
    wake(("next", "1.125", "a"))
    wake(("late", "", "b"))
    summary = server.result(PATIENCE).summary
    assert (summary["arrivals"], summary["unlabelled_rows"], summary["malformed_rows"]) == (12, 1, 0)
    assert [line["id"] for line in printed] == [*(f"r{row}" for row in range(10)), "late", "next"]
    assert all(line["prediction"] for line in printed)


def test_an_interrupt_between_reading_a_row_and_learning_it_loses_nothing(broker, tmp_path, monkeypatch):
    problem = ff.RemoteLearning(label="y", labels=["a", "b"], warm_up=10, stream=ff.Stream(slots=5))
    (path := tmp_path / "log").write_text("u,y\n" + "".join(f"{row * 7 % 10},{'ab'[row % 2]}\n" for row in range(60)))
    arrive = LiveStore.arrive
    arrivals = []

    def interrupted(self, *arguments):
        arrivals.append(self.counts["arrivals"])
        if len(arrivals) == 50:
            raise KeyboardInterrupt
        arrive(self, *arguments)

    monkeypatch.setattr(LiveStore, "arrive", interrupted)
    server = started(ff.serve, problem, METHOD, 1, broker=broker.address, gather=1)
    for _ in range(3):
        with suppress(KeyboardInterrupt):
            result = ff.join(path, name="a", broker=broker.address, follow=True, once=True, out=tmp_path / "a")
            if result and result.summary["status"] == "finished":
                break
    assert server.result(PATIENCE).summary["arrivals"] == 60 < len(arrivals)


def stopped_run(broker, folder):
    """A run whose server was stopped by Ctrl-C, with devices that wait for it."""

    def interrupt(record):
        if record["round"] == 2:
            raise KeyboardInterrupt

    devices = {name: started(ff.join, SITES[name], name=name, broker=broker.address) for name in SITES}
    options = {"broker": broker.address, "clients": 3, "out": folder, "eval_every": 1, "quorum": "all"}
    with suppress(KeyboardInterrupt):
        ff.serve(REMOTE, METHOD, 5, callback=interrupt, **options)
    return devices, lambda: ff.serve(REMOTE, METHOD, 5, **options)


def test_orders_for_a_server_that_is_down_are_obeyed_by_the_next(broker, tmp_path):
    devices, go_on = stopped_run(broker, run := tmp_path / "run")
    status = json.loads((run / "status.json").read_text())
    # A server that is killed leaves such a status.
    (run / "status.json").write_text(json.dumps(status | {"running": True}))
    assert not orders.status(run)["running"] and "its run is unfinished" in cli("fleet", "status", run).stdout
    assert "when it goes on" in cli("fleet", "remove", run, "c").stderr
    assert "when it goes on" in cli("fleet", "finish", run).stderr
    result = go_on()
    assert (result.summary["stopped_by"], result.summary["rounds"]) == ("operator", 2)
    assert sha(devices["a"].result(PATIENCE)) == sha(result) and not list(run.glob("order-*"))
    with pytest.raises(ff.InputError, match="removed"):
        devices["c"].result(PATIENCE)
    assert "no run to finish" in cli("fleet", "finish", run).stderr


@pytest.mark.parametrize("patient", [True, False])
@pytest.mark.slow
def test_a_device_that_is_coming_back_gets_the_last_model_or_says_that_it_lacks_it(
    patient, broker, tmp_path, monkeypatch
):
    options = {"clients": 2, "out": tmp_path / "run"}
    served(broker, {name: SITES[name] for name in "ab"}, REMOTE, METHOD, 1, **options)
    loading = threading.Event()
    may_go_on = threading.Event()
    make_worker = Joining.worker

    def slow(self, settings):
        if self._rules.name == "b":
            loading.set()
            may_go_on.wait(PATIENCE)
        return make_worker(self, settings)

    def finish(record):
        if loading.is_set() and patient:
            threading.Timer(0.1, may_go_on.set).start()
        return loading.is_set()

    monkeypatch.setattr(Joining, "worker", slow)
    devices = [started(ff.join, SITES[name], name=name, broker=broker.address) for name in "ab"]
    options["broker"] = broker.address
    result = ff.serve(REMOTE, METHOD, 10**6, callback=finish, eval_every=1, deadline=2 if patient else 0.3, **options)
    may_go_on.set()
    if patient:
        assert sha(devices[1].result(PATIENCE)) == sha(result)
    else:
        with pytest.raises(ff.RunFailed, match="before this device got any of its models"):
            devices[1].result(PATIENCE)


def test_a_device_that_misses_the_last_model_says_so(broker, monkeypatch):
    work = Device._work

    def deaf(self, message):
        if not (self._name == "b" and b"final\xc3" in message.request):
            work(self, message)

    monkeypatch.setattr(Device, "_work", deaf)
    devices = [started(ff.join, SITES[name], name=name, broker=broker.address) for name in "ab"]
    with pytest.warns(ff.RunWarning):
        ff.serve(REMOTE, METHOD, 3, broker=broker.address, clients=2, eval_every=2, deadline=1)
        summary = devices[1].result(PATIENCE).summary
    assert (
        summary["status"] == "outdated" and "after round 3, and this device's model is of round 2" in summary["message"]
    )


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("method", [METHOD, ff.FedRZOScalar(step_size=0.02)])
@pytest.mark.parametrize("gather", [None, 1])
def test_a_late_device_in_other_units_is_named_and_left_out(method, gather, broker, monkeypatch):
    odd = site(3, 30)
    odd["heat"] = odd["heat"] * 1000
    asked = []
    reply = type(method).reply

    def noting(self, state, request, client):
        asked.append(client.name)
        return reply(self, state, request, client)

    def watch(record):
        if record["round"] == 10:
            started(ff.join, odd, name="odd", broker=broker.address)
        return asked.count("odd") > 5

    monkeypatch.setattr(type(method), "reply", noting)
    summary = served(broker, SITES, REMOTE, method, 10**5, callback=watch, eval_every=1, gather=gather).summary
    assert summary["status"] == "finished" and summary["accuracy"] > 0.85
    assert any("'odd' has a loss of" in warning for warning in summary["warnings"])


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_no_device_is_left_out_for_a_loss_in_the_users_own_units(broker):
    def squared(predictions, labels):
        return (predictions - labels) ** 2

    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    sites = {"narrow": {"x": x, "y": x + noise}, "wide": {"x": x, "y": 10 * (x + noise)}}
    problem = ff.RemoteLearning(label="y", loss=squared)
    summary = served(broker, sites, problem, ff.FedRZO(step_size=0.001), 3, joining={"loss": squared}).summary
    assert summary["test_rows"] == 80 and not any("left out" in warning for warning in summary["warnings"])


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_masked_rounds_wait_for_enough_devices_and_are_not_used_up(broker, tmp_path):
    sites = SITES | {"d": site(3)}
    options = {"aggregator": ff.Masked(), "out": tmp_path / "run", "deadline": 0.2, "clients": 4}
    served(broker, sites, REMOTE, METHOD, 1, **options)
    run = started(served, broker, {name: sites[name] for name in "ab"}, REMOTE, METHOD, 3, **options)
    until(lambda: orders.status(tmp_path / "run")["doing"] == "waiting for a quorum")
    ff.join(sites["c"], name="c", broker=broker.address)
    assert (run.result(PATIENCE).summary["rounds"], run.result().summary["skipped_rounds"]) == (3, 0)


def test_the_log_of_what_was_sent_is_bounded_and_a_torn_line_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(sent_log, "LONGEST", 1000)
    (tmp_path / "sent.jsonl").write_text('{"bytes": 0}\n' * 1000 + '{"by')
    log = DeviceFolder(tmp_path, "a").sent
    for size in range(200):
        log.add("status", size)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3100
    with (tmp_path / "sent.jsonl").open("a") as file:
        file.write('{"time')
    DeviceFolder(tmp_path, "a").sent.add("status", 200)
    lines = [
        line for name in ("sent-earlier", "sent") for line in (tmp_path / f"{name}.jsonl").read_text().splitlines()
    ]
    sizes = [json.loads(line)["bytes"] for line in lines if line != '{"time']
    assert sizes == list(range(sizes[0], 201)) and len(sizes) > 15


def test_on_windows_a_file_that_a_scanner_holds_is_tried_again(monkeypatch):
    refusals = [PermissionError, PermissionError]

    def change():
        if refusals:
            raise refusals.pop()

    with pytest.raises(PermissionError):
        arrays.patiently(change)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        arrays.patiently(change)
    assert not refusals
