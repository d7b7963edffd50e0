"""A transport in memory or a real broker, and the servers and devices of a test, as threads or as processes."""

import getpass
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import msgspec
import numpy as np
from forks import ForkedCommand
from support import needs

import frugalfed as ff
from frugalfed.fleet.memory import MemoryTransport
from frugalfed.fleet.mqtt.transport import transport_of
from frugalfed.fleet.transport import Party

PATIENCE = float(os.getenv("FRUGALFED_PATIENCE", "120"))
# Each of pytest's workers has its own, below those that the system hands out.
WORKER, WORKERS = int(os.getenv("PYTEST_XDIST_WORKER", "gw0")[2:]), int(os.getenv("PYTEST_XDIST_WORKER_COUNT", "1"))
PORTS = iter(range(20_000 + WORKER, 32_768, WORKERS))


def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.01)
    return found


def free_port():
    """Never the same twice, since a thread that an earlier test left behind keeps calling its old broker's port."""
    for port in PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("The tests have used up their ports.")


class InMemory:
    """Stands where a `Mosquitto` would, for parties that are threads."""

    def __init__(self, folder):
        self.folder = folder
        self.address = MemoryTransport()


class Mosquitto:
    def __init__(
        self, folder, configuration="listener 8883 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n", port=None
    ):
        """Without a `configuration`, the folder has its own."""
        self.folder, self.port = folder, port or free_port()
        self.address = f"mqtt://127.0.0.1:{self.port}"
        if configuration:
            own = configuration.replace("listener 8883", f"listener {self.port}")
            (folder / "mosquitto.conf").write_text(f"{own}user {getpass.getuser()}\n")
        self.start()

    def start(self):
        needs({"mosquitto": "mosquitto"})
        command = ["mosquitto", "-c", "mosquitto.conf"]
        self.process = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL)
        until(self._listens)

    def _listens(self):
        assert self.process.poll() is None, "the broker did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait()


class Command:
    """`frugalfed ...` in a process of its own. With `env` it is a new interpreter, and otherwise a quick fork."""

    def __init__(self, folder, *arguments, stdin=subprocess.DEVNULL, env=None):
        self.arguments = arguments
        self._log = folder / f"log-{time.monotonic_ns()}"
        self._log.touch()
        words = list(map(str, arguments))
        if env is None:
            self.process = ForkedCommand(words, folder, self._log, piped=stdin == subprocess.PIPE)
            return
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "frugalfed", *words],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=os.environ | env,
            )

    @property
    def log(self):
        return self._log.read_text()

    def says(self, words):
        until(lambda: words in self.log or self.process.poll() is not None)
        assert words in self.log

    def ends(self, status=0):
        printed = started(self.process.stdout.read).result(PATIENCE)
        self.process.wait(PATIENCE)
        assert self.process.returncode == status and "Traceback" not in self.log, self.log
        return json.loads(printed or "null")

    def kill(self):
        self.process.kill()
        self.process.wait()


def started(function, *arguments, **options):
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def served(broker, sources, *arguments, joining=None, **options):
    """The result of a server, with a thread for each device. `joining` has their options, or gives them by name."""
    options_of = joining if callable(joining) else lambda name: joining or {}
    devices = [
        started(ff.join, own, name=name, broker=broker.address, **options_of(name)) for name, own in sources.items()
    ]
    options = {"broker": broker.address, "clients": len(sources)} | options
    server = started(ff.serve, *arguments, **options)
    until(lambda: server.done() or any(device.done() and device.exception() for device in devices))
    for party in sorted([server, *devices], key=Future.done, reverse=True):
        party.result(PATIENCE)
    return server.result()


@contextmanager
def listening(broker, topic="#"):
    """Yields a list that gathers every message on the test's own broker."""
    heard = []
    listener = Party("tap", [topic], lambda _, message: heard.append(message))
    with transport_of(broker.address).link(listener).opened():
        yield heard
        time.sleep(transport_of(broker.address).round_trip)


def write_sites(folder, names=("a", "b2", "b10"), rows=60):
    """A file a site, with gaps, categories, an identifier and a huge column. Returns the paths by name."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number, name in enumerate(names):
        lines = ["patient_id,dose,stamp,ward,age,ill"]
        for row in range(rows + 7 * number):
            label = (row // 4 + number) % 3
            age = "" if row % 11 == number else f"{rng.normal(40 + 15 * label, 5):.1f}"
            cells = [
                1000 * number + 3 * row,
                f"{rng.normal(-2 * (label == 1), 0.5):.4f}",
                1_700_000_000 + rng.integers(50),
            ]
            cells += [rng.choice(["icu", "Cardio", f"own {name}"]), age, ["no", "mild", "bad"][label]]
            lines.append(",".join(map(str, cells)))
        (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    return {name: folder / f"{name}.csv" for name in names}


RARE = 48213.0


def site(seed, rows=100, planted=False):
    rng = np.random.default_rng(seed)
    heat = rng.normal(60, 10, rows)
    table = {
        "heat": heat,
        "ward": rng.choice(["icu", "general"], rows).tolist(),
        "ill": np.where(heat > 60, "yes", "no").tolist(),
    }
    table |= {
        "lab": np.full(rows, np.nan),
        "dose": np.zeros(rows),
        "note": [f"secret {seed} {row}" for row in range(rows)],
    }
    if planted:
        table["ward"][1], table["ill"][2], table["lab"][3], table["dose"][4] = (
            "secret ward",
            "secret illness",
            RARE,
            RARE,
        )
    return table


def assert_no_planted_value(traffic, rows=100):
    assert b"heat" in traffic and b"secret" not in traffic
    assert not any(msgspec.msgpack.encode(value)[:7] in traffic for value in (RARE, RARE / rows))
