"""The example on QEMU's Cortex-M4 and Cortex-M0."""

import random
import socket
import subprocess
import threading
import zlib
from contextlib import contextmanager, suppress

import pytest
from fleets import PATIENCE, free_port, started, until
from pilots import EMULATOR, STREAM, as_csv, assert_same_predictions, pilot, pumps, run_in
from support import cli, needs

import frugalfed as ff

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")]


def exported(folder, model, *make):
    needs(EMULATOR)
    run = pilot(model=model, out=folder / "pilot")
    assert cli("export", folder / "pilot", folder / "c", "--format", "c").exit_code == 0
    run_in(folder / "c", "make", *make)
    return run


@contextmanager
def emulated(machine, program, *more):
    command = ["qemu-system-arm", "-M", machine, "-display", "none", "-kernel", program, *more, "-serial", "stdio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as board:
        try:
            yield board
        finally:
            board.kill()


def answers(board, text):
    """Gives the board lines one at a time, and returns its line for each."""

    def converse():
        for line in text.splitlines():
            print(line, file=board.stdin, flush=True)
            yield board.stdout.readline()

    return started("".join, converse()).result(PATIENCE)


def connected(port):
    def attempt():
        with suppress(OSError):
            return socket.create_connection(("127.0.0.1", port))

    return until(attempt)


class NoisyLine:
    """A serial line between the board and the bridge, which drops runs of bytes and flips bits."""

    def __init__(self, board_port, trouble):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"socket://127.0.0.1:{self.listener.getsockname()[1]}"
        self.trouble = trouble
        self.faults = 0
        started(self._connect, board_port)

    def _connect(self, board_port):
        with self.listener:
            ends = [self.listener.accept()[0], connected(board_port)]
        for seed, end in enumerate(ends):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=(end, ends[1 - seed], random.Random(seed)), daemon=True).start()

    def _carry(self, source, target, rng):
        dropping = 0
        with suppress(OSError), source:
            while data := source.recv(4096):
                passed = bytearray()
                for byte in data:
                    if rng.random() < self.trouble:
                        self.faults += 1
                        dropping = rng.choice([0, 0, 1, 200])
                        byte ^= 1 << rng.randrange(8)
                    passed += bytes([byte] * (dropping <= 0))
                    dropping -= 1
                target.sendall(passed)


@pytest.mark.parametrize("trouble", [0, 0.001])
def test_a_cortex_m4_joins_a_run_over_its_uart_and_ends_with_the_servers_checksum(
    trouble, command, mosquitto, tmp_path
):
    run = exported(tmp_path, ff.MLP(hidden=[24]), "m4")
    link = free_port()
    monitor = free_port()
    ports = [
        "-monitor",
        f"tcp:127.0.0.1:{monitor},server,nowait",
        "-serial",
        f"tcp:127.0.0.1:{link},server,nowait,nodelay",
    ]
    rows = as_csv(pumps(20, 1), lineterminator="\n")
    with emulated("mps2-an386", tmp_path / "c" / "device-m4.elf", *ports) as board, connected(monitor) as control:
        (tmp_path / "rows.csv").write_text(rows)
        assert_same_predictions(answers(board, rows), cli("predict", tmp_path / "pilot", tmp_path / "rows.csv").stdout)
        line = NoisyLine(link, trouble)
        bridge = command("bridge", line.url, "--name", "board")
        devices = [started(ff.join, pumps(50, seed), name=f"p{seed}", broker=mosquitto.address) for seed in (2, 3)]

        def reset(record):
            if trouble and record["round"] in (4, 16):
                control.sendall(b"system_reset\n")

        problem = ff.RemoteLearning(stream=STREAM, drop=["life"], missing=["flow=-9"])
        options = {"clients": 3, "quorum": "all", "start_from": tmp_path / "pilot", "eval_every": 4, "callback": reset}
        result = ff.serve(problem, ff.FedRZOScalar(), 24, broker=mosquitto.address, **options)
        bridge.ends()
    assert f"checksum {zlib.crc32(result.x.tobytes()):08x}" in bridge.log and (result.x != run.x).any()
    assert all((device.result(PATIENCE).x == result.x).all() for device in devices)
    assert result.summary["absent"] == [] and (line.faults > 3 if trouble else result.summary["arrivals"] == 20)


def test_a_linear_model_predicts_and_learns_on_a_cortex_m0_in_6_kb(tmp_path):
    exported(tmp_path, ff.Linear(), "m0", "M0_RAM=6K", "host")
    rows = as_csv(pumps(40, 1), lineterminator="\n")
    with emulated("microbit", tmp_path / "c" / "device-m0.elf", "-monitor", "none") as board:
        printed = answers(board, rows)
    learning, fixed = (run_in(tmp_path / "c", "./device", *flag, input=rows) for flag in (["--learn"], []))
    assert_same_predictions(printed, learning)
    with pytest.raises(AssertionError):
        assert_same_predictions(printed, fixed)


def test_the_bridge_names_a_port_that_is_not_there_and_passes_a_refusal_on(command, mosquitto, tmp_path):
    assert "Cannot open nowhere://" in cli("bridge", "nowhere://", "--name", "a", "--broker", mosquitto.address).stderr
    exported(tmp_path, ff.Linear(), "m4")
    link = free_port()
    started(ff.serve, ff.RemoteLearning(), ff.FedAvg(), broker=mosquitto.address, clients=1)
    with emulated(
        "mps2-an386", tmp_path / "c/device-m4.elf", "-monitor", "none", "-serial", f"tcp:127.0.0.1:{link},server,nowait"
    ):
        bridge = command("bridge", f"socket://127.0.0.1:{link}", "--name", "board")
        bridge.ends(2)
    assert "The server refused the board: a board needs a server whose method is `fedrzo-scalar`" in bridge.log
