"""Exchanges and memory with a real broker and a process a device, beside Flower: devices.py [FLOWER_PYTHON]

Linux only, since memory is read from /proc. Everything listens on loopback.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np

import frugalfed as ff

HERE, PATIENCE = Path(__file__).parent, 600
FEATURES, CLASSES, HIDDEN = 64, 10, 32
PARAMETERS = (FEATURES + 1) * HIDDEN + (HIDDEN + 1) * CLASSES
QUIET_FLOWER = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    # Its shortest; the default is a second.
    "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.01",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.1)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def processes(**env):
    """Yields a function that starts one. Each is ended, with its children, at the end."""
    started = []

    def start(*command, stdin=subprocess.DEVNULL):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
        started.append(subprocess.Popen(list(map(str, command)), stdin=stdin, env=os.environ | env, **quiet))
        return started[-1]

    try:
        yield start
    finally:
        for process in started:
            for pid in family(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()


def family(pid):
    children = []
    with suppress(OSError):
        children = [
            int(own) for path in Path(f"/proc/{pid}/task").glob("*/children") for own in path.read_text().split()
        ]
    return [pid, *(member for child in children for member in family(child))]


def resident_mib(process):
    """With its children."""
    total = 0
    for pid in family(process.pid):
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])
    return total / 1024


def write_rows(path, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(500) % CLASSES
    rows = np.column_stack([rng.normal(size=(500, FEATURES)) + 3 * np.eye(FEATURES)[labels], labels])
    np.savetxt(path, rows, "%.4g", ",", header=",".join([*(f"x{j}" for j in range(FEATURES)), "y"]), comments="")


def ours(folder, title, count, method, rounds, *, live=False, stream=None, keep=False, cold=False):
    port, records, memory = free_port(), [], []
    (folder / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
    broker, env = f"mqtt://127.0.0.1:{port}", {"FRUGALFED_CACHE": tempfile.mkdtemp(dir=folder)} if cold else {}
    with processes(**env) as start:
        start(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", folder / "broker.conf")
        until(lambda: listens(port))
        devices = []
        for number in range(count):
            write_rows(rows := folder / f"{number}.csv", number)
            out = ["--out", tempfile.mkdtemp(dir=folder)] if keep else []
            with rows.open() as lines:
                join = ["join", "-" if live else rows, "--name", number, "--broker", broker, *out]
                devices.append(start(sys.executable, "-m", "frugalfed", *join, stdin=lines))

        def note(record):
            records.append(record)
            memory.append(max(map(resident_mib, devices)))

        problem = ff.RemoteLearning(label="y", model=ff.MLP(hidden=[HIDDEN]), stream=stream)
        options = {"clients": count, "deadline": PATIENCE, "eval_every": rounds // 10, "progress": False}
        cpu = time.process_time()
        summary = ff.serve(problem, method, rounds, broker=broker, callback=note, **options).summary
        cpu = (time.process_time() - cpu) / (summary["exchanges"] * count)
    seconds, exchanges = (np.diff([record[key] for record in records[1:]]) for key in ("train_seconds", "exchanges"))
    show(
        title,
        median(seconds / exchanges),
        max(memory),
        f"{1e3 * cpu:14.2f}" + ("" if live else f"{summary['accuracy']:9.1%}"),
    )


def flower(folder, python):
    tools, report = Path(python).absolute().parent, folder / "times.json"
    env = QUIET_FLOWER | {"FLWR_HOME": str(folder / "flower"), "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}

    def finish(title, nodes):
        memory = []
        until(lambda: memory.append(max(map(resident_mib, nodes))) or (report.exists() and report.read_text()))
        show(title, median(json.loads(report.read_text())), max(memory))
        report.unlink()

    with processes(**env) as start:
        port = free_port()
        arguments = f"127.0.0.1:{port}", PARAMETERS, report
        start(tools / "python", HERE / "peer_flower.py", "server", *arguments)
        until(lambda: listens(port))
        nodes = [start(tools / "python", HERE / "peer_flower.py", "client", *arguments) for _ in range(2)]
        finish("Flower, deprecated start_server, 2 echoing", nodes)
    with processes(**env) as start:
        port = free_port()
        (folder / "flower").mkdir(exist_ok=True)
        link = f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        (folder / "flower" / "config.toml").write_text(link)
        start(tools / "flower-superlink", "--insecure", "--host", "127.0.0.1", "--port", port)
        until(lambda: listens(port))
        reach = "--insecure", "--superlink", f"127.0.0.1:{port}", "--host", "127.0.0.1", "--port"
        nodes = [start(tools / "flower-supernode", *reach, free_port()) for _ in range(2)]
        app = shutil.copytree(HERE / "flower_app", folder / "app")
        submitted = start(
            tools / "flwr", "run", app, "here", "--run-config", f'parameters={PARAMETERS} report="{report}"'
        )
        assert submitted.wait(PATIENCE) == 0, "Flower did not take the run"
        finish("Flower, deployment runtime, 2 echoing", nodes)


def show(title, seconds, memory, more=""):
    print(f"{title:48}{1e3 * seconds:12.2f}{memory:12.0f}{more}", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"\nA model of {PARAMETERS:,} parameters")
    print(f"{'':48}{'exchange ms':>12}{'device MiB':>12}{'server CPU ms':>14}{'accuracy':>9}")
    one_step, scalar, five = ff.FedAvg(step_size=0.1, local_steps=1), ff.FedRZOScalar(), ff.Stream(slots=5)
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        ours(scratch, "2 devices with files, FedAvg, one step", 2, one_step, 1000)
        ours(scratch, "2 live devices, fedrzo-scalar", 2, scalar, 1000, live=True, stream=five)
        ours(scratch, "The same, saving before each reply", 2, scalar, 1000, live=True, stream=five, keep=True)
        ours(scratch, "2 devices with files that must compile", 2, one_step, 1000, cold=True)
        ours(scratch, "20 devices with files, fedrzo-scalar, 5 slots", 20, scalar, 500, stream=five)
        if sys.argv[1:]:
            flower(scratch, sys.argv[1])
