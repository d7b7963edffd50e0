"""The server's time for a round of 50 in fleets of 200 and 2,000, and a live device's memory and time for a row.

Linux only. A real Mosquitto listens on loopback, with 200 devices to a process.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

import numpy as np
from common import peak_mib
from devices import CLASSES, FEATURES, HIDDEN, PATIENCE, free_port, listens, processes, until, write_rows

import frugalfed as ff

A_PROCESS, COHORT, ROUNDS = 200, 50, 200


def devices(broker, first):
    def device(number):
        rng = np.random.default_rng(number)
        table = dict(zip("abcdefgh", inputs := rng.normal(size=(8, 50)), strict=True))
        ff.join(table | {"y": inputs[0] + inputs[1] > 0}, name=f"d{number}", broker=broker)

    # Hundreds of threads that wait for the GIL would each wake every 5 ms, and so fill both cores.
    sys.setswitchinterval(1.0)
    # Imports and kernels are loaded once, before the threads.
    ff.run(ff.Learning(ff.load_dataset("digits")), ff.FedAvg(step_size=0.1), 1, threads=1, progress=False)
    for number in range(first, first + A_PROCESS):
        threading.Thread(target=device, args=[number]).start()
        time.sleep(0.02)


def started_broker(start, folder):
    port = free_port()
    (folder / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
    start(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", folder / "broker.conf")
    until(lambda: listens(port))
    return f"mqtt://127.0.0.1:{port}"


def fleet(folder, size):
    with processes() as start:
        broker, marks = started_broker(start, folder), []
        for first in range(0, size, A_PROCESS):
            start(sys.executable, __file__, broker, first)
        method = ff.FedAvg(step_size=0.1, local_steps=1, participation=COHORT / size)
        options = {
            "clients": size,
            "deadline": PATIENCE,
            "eval_every": ROUNDS // 10,
            "quorum": "all",
            "progress": False,
        }

        def note(record):
            marks.append((time.process_time(), record["train_seconds"]))

        out = tempfile.mkdtemp(dir=folder)
        summary = ff.serve(
            ff.RemoteLearning(label="y"), method, ROUNDS, broker=broker, callback=note, out=out, **options
        ).summary
    processor, wall = 1e3 * np.median(np.diff(marks[1:], axis=0), axis=0) / (ROUNDS // 10)
    lost = ROUNDS * COHORT - summary["gradient_calls"]
    print(
        f"{size:,} devices: a round takes {wall:.1f} ms, and {processor:.1f} ms of the server's processor; "
        f"{lost} replies lost, {len(summary['by_client']):,} devices in the last evaluation, {summary['accuracy']:.1%}",
        flush=True,
    )


def live_device(folder):
    write_rows(folder / "rows.csv", 0)
    header, *rows = (folder / "rows.csv").read_bytes().splitlines(keepends=True)
    with processes() as start:
        broker, waits = started_broker(start, folder), []
        options = f"--clients 1 --label y --model mlp:{HIDDEN} --method fedrzo-scalar --buffer 5 --round-interval 0.5"
        start(sys.executable, "-m", "frugalfed", "serve", "--broker", broker, *options.split())
        command = [sys.executable, "-m", "frugalfed", "join", "-", "--name", "a", "--predict", "--broker", broker]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
        with subprocess.Popen([*command, "--out", folder / "device"], **pipes) as device:
            answers = open(device.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
            device.stdin.write(header + b"".join(rows[:100]))
            for _ in range(101):
                answers.readline()
            for row in rows * 6:
                time.sleep(0.003)
                began = time.perf_counter()
                device.stdin.write(row)
                answers.readline()
                waits.append(1e3 * (time.perf_counter() - began))
            peak = peak_mib(device.pid)
            device.terminate()
    print(
        f"A live scalar device, {FEATURES} columns and {CLASSES} classes: a peak of {peak:.0f} MiB; a row takes "
        f"{median(waits):.2f} ms at the median and {np.quantile(waits, 0.99):.1f} ms at the 99th percentile"
    )


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if sys.argv[1:]:
        devices(sys.argv[1], int(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            live_device(Path(scratch))
            for size in (200, 2000):
                fleet(Path(scratch), size)
