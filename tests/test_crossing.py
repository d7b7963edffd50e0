"""Jobs that cross many parts at once."""

import zlib

import numpy as np
import pytest
from fleets import PATIENCE, Command, Mosquitto, free_port, started, until
from host_board import IN_RUN, RUN_ENDED, HostBoard, built
from pilots import COMPILER, as_csv, pumps, raw_rows
from support import cli, needs, sha
from texts import reviews

import frugalfed as ff
from frugalfed.fleet.mqtt.transport import transport_of

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


def test_text_with_privacy_and_masks_over_tls_killed_resumed_and_judged(tiny, tmp_path):
    port, parties = free_port(), []
    cli("fleet", "init", tmp_path / "f", "--host", "127.0.0.1", "--port", port, "--devices", "a,b,c")
    broker, model = Mosquitto(tmp_path / "f", None, port), ff.Pretrained(tiny)
    devices = [
        started(
            ff.join,
            reviews(seed, 1500),
            broker=ff.Broker.invited(tmp_path / "f" / f"{name}.toml"),
            model=model,
            out=tmp_path / name,
            max_epsilon=8,
            require_masking=True,
        )
        for seed, name in enumerate("abc")
    ]
    options = (
        "--invite f/server.toml --clients 3 --label liked --text review --method fedavg --aggregator masked --epsilon 6"
    )
    options += f" --privacy-unit row --model hf:{tiny} --rounds 20 --round-interval 0.2 --quorum all --out run"
    try:
        parties.append(server := Command(tmp_path, "serve", *options.split()))
        until(
            lambda: any(int(path.stem[-4:]) >= 3 for path in tmp_path.glob("run/checkpoint-*")) or server.process.poll()
        )
        server.kill()
        assert not (tmp_path / "run" / "summary.json").exists(), server.log
        result = started(ff.resume, tmp_path / "run").result(PATIENCE)
        assert {sha(device.result(PATIENCE)) for device in devices} == {sha(result)}
    finally:
        for party in (*parties, broker):
            party.kill()
    new = reviews(9)
    assert result.summary["epsilon"] <= 6 and np.mean(result.model.predict(new) == new["liked"]) > 0.9
    assert result.summary["accuracy"] > 0.85
    page = ff.report(tmp_path / "run").read_text()
    assert "Test accuracy" in page and "by row" in page and "secret" not in page


def test_a_pilot_is_exported_to_a_fleet_of_boards_and_python_devices_that_sleep(command, mosquitto, tmp_path):
    """The server is killed half-way."""
    needs(COMPILER)
    (tmp_path / "pilot.csv").write_text(as_csv(pumps()))
    reading = ["--label", "state", "--drop", "life,stamp", "--missing", "flow=-9"]
    training = ["--model", "mlp:12", "--method", "fedavg", "--rounds", 1, "--out", tmp_path / "pilot"]
    assert cli("train", tmp_path / "pilot.csv", *reading, *training).exit_code == 0
    assert cli("export", tmp_path / "pilot", tmp_path / "c", "--format", "c").exit_code == 0
    pilot = ff.load(tmp_path / "pilot")
    core = built(pilot.model, tmp_path / "c")
    boards = {f"board{seed}": HostBoard(core, seed) for seed in range(2)}
    rows = iter(zip(*raw_rows(pilot.model, pumps(10_000, 1)), strict=True))
    serving = "--start-from pilot --method fedrzo-scalar --buffer 5 --gather 2 --clients 3 --rounds 50 --json --out run"
    serving = ["serve", *reading[2:], *serving.split(), "--set", "run.checkpoint_seconds=0"]
    server = command(*serving)
    transport = transport_of(mosquitto.address)
    table = pumps(200, 2)
    python = None
    killed = False
    while server.process.poll() is None:
        for name, board in boards.items():
            if board.news != RUN_ENDED:
                for _ in range(5):
                    board.offer(*next(rows))
                board.wake()
                with board.linked(transport, name, greet_after=0.3):
                    until(lambda board=board: board.news != IN_RUN)
        if not python or python.summary["status"] == "running":
            python = ff.join(table, name="python", broker=mosquitto.address, once=True, out=tmp_path / "python")
        if not killed and python and python.summary["rounds"] > 20:
            server.kill()
            killed = True
            server = command(*serving)
    summary = server.ends()
    result = ff.load(tmp_path / "run")
    assert killed and (summary["rounds"], summary["absent"]) == (50, []) and sha(python) == sha(result)
    assert {board.checksum() for board in boards.values()} == {zlib.crc32(result.x.tobytes())}
    new = pumps(500, 9)
    assert np.mean(result.predict(new) == new["state"]) > np.mean(pilot.predict(new) == new["state"]) + 0.05
    page = ff.report(tmp_path / "run").read_text()
    assert "Test accuracy" in page and "board0" in page
