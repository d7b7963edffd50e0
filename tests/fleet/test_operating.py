"""Set a fleet up and run it, as one operator would."""

import json
import signal
import ssl
import stat
import time

import numpy as np
import pytest
from fleets import PATIENCE, Command, Mosquitto, free_port, served, started, until, write_sites
from support import cli, cli_json, sha

import frugalfed as ff
from frugalfed.runtime import history

METHOD, ROWS = ff.FedAvg(step_size=0.05), ff.RemoteLearning(label="ill")


def status(run):
    result = cli("fleet", "status", run, "--json")
    return json.loads(result.stdout) if result.exit_code == 0 else {"round": 0, "devices": []}


def connected(run):
    return sorted(own["name"] for own in status(run)["devices"] if own["connected"])


def goes_on(run):
    past = status(run)["round"] + 3
    until(lambda: status(run)["round"] > past)


@pytest.fixture
def fleet(tmp_path):
    """Starts commands in a folder whose broker was made by `fleet init`."""
    port, commands = free_port(), []
    assert (
        cli("fleet", "init", tmp_path / "f", "--host", "127.0.0.1", "--port", port, "--devices", "a,b,c").exit_code == 0
    )
    broker = Mosquitto(tmp_path / "f", None, port)

    def start(*arguments):
        commands.append(Command(tmp_path, *arguments))
        return commands[-1]

    start.broker = broker
    yield start
    for own in (*commands, broker):
        own.kill()


@pytest.mark.slow
def test_from_an_empty_folder_to_a_finished_run_over_tls(fleet, tmp_path):
    sites, folder, run = write_sites(tmp_path / "sites", "abcd"), tmp_path / "f", tmp_path / "run"
    options = "--clients 3 --label ill --method fedavg --round-interval 0.05 --quorum all --deadline 600 --json"
    server = fleet("serve", "--invite", "f/server.toml", *options.split(), "--out", run)
    devices = {
        name: fleet("join", sites[name], "--invite", f"f/{name}.toml", "--out", name, "--json") for name in "abc"
    }
    goes_on(run)
    assert connected(run) == list("abc") and "Test accuracy" in cli("fleet", "status", run).stdout
    until(lambda: cli("report", run).exit_code == 0)
    assert "unfinished" in (run / "report.html").read_text()

    assert cli("fleet", "remove", run, "c").exit_code == 0
    devices["c"].ends(2)
    assert "removed by the fleet's operator" in devices["c"].log
    with pytest.raises(ff.InputError, match="removed by"):
        ff.join(sites["c"], broker=ff.Broker.invited(folder / "c.toml"))
    goes_on(run)

    assert cli("fleet", "add", folder, "d").exit_code == 0
    late = started(ff.join, sites["d"], broker=ff.Broker.invited(folder / "d.toml"))
    until(lambda: any(own["name"] == "d" and own["last_answer"] for own in status(run)["devices"]))
    assert connected(run) == list("abd")
    (tmp_path / "kept.toml").write_bytes((folder / "b.toml").read_bytes())
    assert cli("fleet", "revoke", folder, "b").exit_code == 0
    devices["b"].ends(2)
    goes_on(run)
    assert "was revoked" in cli("join", sites["b"], "--invite", tmp_path / "kept.toml").stderr

    assert cli("fleet", "finish", run).exit_code == 0
    summary = server.ends()
    assert (summary["status"], summary["stopped_by"], summary["absent"]) == ("finished", "operator", [])
    assert devices["a"].ends()["model_sha256"] == summary["model_sha256"] == sha(late.result(PATIENCE))
    assert connected(run) == [] and "No server is running" in cli("fleet", "finish", run).stderr
    password = (folder / "server.toml").read_text().split('password = "')[1][:48].encode()
    assert not any(password in path.read_bytes() for path in (*run.iterdir(), folder / "passwords"))


@pytest.mark.slow
def test_a_fleet_goes_on_across_a_renewal_and_a_revocation_while_the_broker_is_down(fleet, tmp_path):
    sites, folder, run = write_sites(tmp_path / "sites", "abc"), tmp_path / "f", tmp_path / "run"
    for name in ("server", "a", "b"):
        (tmp_path / f"old-{name}.toml").write_bytes((folder / f"{name}.toml").read_bytes())
    options = "--clients 2 --label ill --method fedavg --round-interval 0.05 --quorum all --deadline 600 --json"
    server = fleet("serve", "--invite", "f/server.toml", *options.split(), "--out", run)
    device, _ = (fleet("join", sites[name], "--invite", f"old-{name}.toml") for name in "ab")
    goes_on(run)
    certificate = (folder / "broker.crt").read_text()

    assert cli("fleet", "renew", folder).exit_code == 0
    until(lambda: "The broker is back" in server.log)
    goes_on(run)
    shown = ssl.get_server_certificate(("127.0.0.1", fleet.broker.port))
    assert shown == (folder / "broker.crt").read_text() != certificate
    assert "refused 'server'" in cli("serve", "--invite", tmp_path / "old-server.toml", "--clients", 1).stderr

    fleet.broker.kill()
    assert "fleet remove" in cli("fleet", "revoke", folder, "b").stderr
    assert "Restart the broker" in cli("fleet", "renew", folder, "--host", "localhost").stderr
    fleet.broker.start()
    late = fleet("join", sites["c"], "--invite", "f/c.toml")
    until(lambda: connected(run) == ["a", "c"])
    goes_on(run)
    assert [own["left"] for own in status(run)["devices"]] == [None, "revoked", None]
    assert "mqtts://localhost" in (folder / "c.toml").read_text() and cli("fleet", "finish", run).exit_code == 0
    for party in (server, device, late):
        party.ends()


def test_secrets_are_private_and_never_overwritten_and_a_wrong_invitation_is_refused(fleet, sites, tmp_path):
    folder, address = tmp_path / "f", ff.Broker.invited(tmp_path / "f" / "a.toml").location
    before = {path: path.read_bytes() for path in folder.iterdir() if path.suffix != ".pid"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in before} == {0o600}
    cli("fleet", "init", tmp_path / "other", "--host", address[0], "--port", address[1], "--devices", "a")
    for arguments, words in [
        (("fleet", "init", folder, "--host", "localhost"), "no secret is overwritten"),
        (("fleet", "add", folder, "A"), "that name is taken"),
        (("fleet", "add", folder, "../x"), "must be 1 to 64"),
        (("fleet", "revoke", folder, "server"), "Choose from: a, b, c"),
        (("fleet", "init", tmp_path / "new", "--host", "a b\nuser root"), "--host must be"),
        (("fleet", "status", folder), "not the folder of a server"),
        (("join", sites["a"], "--invite", tmp_path / "other" / "a.toml"), "The invitation is for another broker"),
        (("join", sites["a"], "--invite", folder / "server.toml"), "the server's"),
        (("join", sites["a"], "--invite", folder / "b.toml", "--name", "a"), "is for 'b'"),
        (("join", sites["a"], "--invite", folder / "passwords"), "not an invitation"),
        (("serve", "--clients", 1, "--invite", folder / "a.toml"), "is for 'a'"),
    ]:
        result = cli(*arguments)
        assert result.exit_code == 2 and words in result.stderr, arguments
    assert before == {path: path.read_bytes() for path in before}


def test_the_quorum_follows_a_device_that_leaves_and_nobody_waits_for_it_again(command, broker, sites, tmp_path):
    run, options = tmp_path / "run", {"broker": broker.address, "clients": 3, "deadline": 600, "round_interval": 0.05}
    for name in ("a", "b2"):
        started(ff.join, sites[name], name=name, broker=broker.address)
    leaver, stop = command("join", sites["b10"]), []
    server = started(ff.serve, ROWS, METHOD, quorum=3, out=run, callback=lambda _: bool(stop), **options)
    goes_on(run)
    leaver.process.send_signal(signal.SIGTERM)
    leaver.ends(130)
    goes_on(run)
    stop.append(1)
    first = server.result(PATIENCE).summary
    assert first["absent"] == ["b10"]
    kept = (run / "summary.json").read_bytes()

    waiting = command("resume", run, "--rounds", 10**6)
    waiting.says("Going on after")
    until(lambda: status(run)["running"])
    waiting.process.send_signal(signal.SIGTERM)
    waiting.process.wait(PATIENCE)
    assert (run / "summary.json").read_bytes() == kept and ff.load(run).history[-1]["accuracy"]
    assert "has no run to go on with" in cli("fleet", "status", run).stdout

    for name in ("a", "b2"):
        started(ff.join, sites[name], name=name, broker=broker.address)
    assert started(cli_json, "resume", run, "--rounds", first["rounds"] + 2, "--quorum", 1).result(PATIENCE)["accuracy"]
    assert ff.load(run).settings["fleet"]["rules"]["quorum"] == 1


def test_a_live_runs_history_is_bounded_and_a_large_fleet_is_sampled(broker, sites, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_RECORDS", 20)
    monkeypatch.setattr("frugalfed.fleet.server.scorer._SAMPLE", 1)
    result = served(broker, sites, ROWS, METHOD, 60, round_interval=0.001, out=tmp_path / "run")
    rounds = [record["round"] for record in ff.load(tmp_path / "run").history]
    assert len(rounds) <= 20 and rounds[0] == 0 and rounds[-8:] == list(range(53, 61))
    whole = ff.run(ff.Learning(ff.read_table(sites["a"].parent, "ill")), METHOD, 60, eval_every=1)
    assert sha(result) == sha(whole) and result.summary["loss"] == pytest.approx(whole.summary["loss"])
    assert result.history[-2]["loss"] != pytest.approx(whole.history[-2]["loss"])


def test_a_fleet_starts_from_an_earlier_model(broker, sites):
    earlier = ff.run(ff.Learning(ff.read_table(sites["a"].parent, "ill")), METHOD, 20)
    method = ff.FedRZOScalar(step_size=1e-3)
    result = served(broker, sites, ROWS, method, 2, start_from=earlier)
    assert (
        result.history[0]["accuracy"] == pytest.approx(earlier.summary["accuracy"], abs=0.03)
        and result.summary["accuracy"] > 0.8
    )


def table(seed, factor=1.0, **more):
    rng = np.random.default_rng(seed)
    shake = rng.normal(3, 1, 60)
    return {"shake": factor * shake, "heat": rng.normal(size=60), "ill": shake > 3} | more


def test_a_device_in_other_units_is_named_with_its_column_early_or_late(broker):
    with pytest.warns(ff.RunWarning, match="At 'odd', column 'shake' varies .* times"):
        served(broker, {"a": table(0), "b": table(1), "odd": table(0, 950)}, ROWS, METHOD, 1)
    late = []

    def until_it_has_joined(record):
        late.extend([] if late else [started(ff.join, table(2, 0.001), name="late", broker=broker.address)])
        return any("'late'" in str(own.message) for own in caught)

    with pytest.warns(ff.RunWarning, match="'late' has joined, but its column 'shake'") as caught:
        served(broker, {"a": table(0)}, ROWS, METHOD, round_interval=0.02, callback=until_it_has_joined)


def test_an_odd_device_that_came_first_does_not_turn_the_others_away(broker):
    odd = started(ff.join, table(0, extra=np.arange(60) % 7), name="odd", broker=broker.address)
    with pytest.warns(ff.RunWarning, match="'odd' was refused"):
        server = started(ff.serve, ROWS, METHOD, 1, broker=broker.address, clients=2)
        for name in "ab":
            time.sleep(1)
            started(ff.join, table(1), name=name, broker=broker.address)
        assert server.result(PATIENCE).summary["clients"] == 2
    assert "'extra'" in str(odd.exception(PATIENCE))


def test_a_weight_over_the_rows_that_were_told_is_left_out(broker, monkeypatch):
    weight = ff.Learning.client_weight
    alone = served(broker, {"a": table(0)}, ROWS, METHOD, 3)
    monkeypatch.setattr(
        ff.Learning, "client_weight", lambda self, rows: 1e12 if self.names == ["odd"] else weight(self, rows)
    )
    with pytest.warns(ff.RunWarning, match="'odd' claims a weight of 1e"):
        result = served(broker, {"a": table(0), "odd": table(0, ill=~table(0)["ill"])}, ROWS, METHOD, 3)
    assert result.model.predict(table(5)).tolist() == alone.model.predict(table(5)).tolist()
