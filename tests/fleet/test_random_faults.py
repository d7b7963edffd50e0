"""Devices, the server and the broker are killed at random, while files rotate, labels come late and orders are given.

FRUGALFED_FAULTS sets the number of faults. `make bench-faults` runs the long form.
"""

import json
import os
import random
import signal
import time

import numpy as np
from fleets import PATIENCE, started, until
from support import cli

from frugalfed.fleet import orders
from frugalfed.storage.arrays import unpack

FAULTS = int(os.getenv("FRUGALFED_FAULTS", "8"))
SERVE = "--clients 3 --label y --labels a,b --warm-up 20 --method fedavg --step-size 0.1 --selector fifo --buffer 5000"


class Sensor:
    """A device, its log and all that it has printed. Each row has a number of its own in `u`."""

    def __init__(self, name, folder, command, rng):
        self.name = name
        self.path = folder / f"{name}.csv"
        self.command = command
        self.rng = rng
        self.rows = 0
        self.unlabelled = []
        self.printing = []
        self.rotations = 0
        self.path.write_text("id,u,v,y\n")
        self.write(30, late=0)
        self.start()

    def write(self, rows, late=0.3):
        with self.path.open("a") as log:
            while self.unlabelled and (self.rng.random() < 0.7 or not late):
                log.write(f"r{self.unlabelled.pop(0)},,,a\n")
            for row in range(self.rows, self.rows + rows):
                waits = self.rng.random() < late
                self.unlabelled += [row] * waits
                log.write(f"r{row},{row ^ 5},{row % 7},{'' if waits else 'ab'[row % 2]}\n")
        self.rows += rows

    def rotate(self):
        self.rotations += 1
        self.path.rename(f"{self.path}.{self.rotations}")
        self.path.write_text("id,u,v,y\n")

    def start(self):
        self.device = self.command("join", self.path, "--follow", "--predict", "--id", "id", "--out", self.name)
        self.printing.append(started(self.device.process.stdout.read))

    def predicted(self):
        lines = b"".join(printed.result(PATIENCE) for printed in self.printing).decode().splitlines()
        return {line.split(",")[0] for line in lines if line.split(",")[1] in ("a", "b")}


def stop(command, rng):
    command.process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    command.process.wait(PATIENCE)


def test_every_row_is_learned_once_and_every_order_is_obeyed(command, mosquitto, tmp_path):
    rng = random.Random(0)
    run = tmp_path / "run"

    def serve():
        return command("serve", *SERVE.split(), "--round-interval", 0.1, "--deadline", 3, "--json", "--out", run)

    def figures():
        return orders.status(run)["figures"] if (run / "status.json").exists() else {}

    server = serve()
    *sensors, unwanted = (Sensor(name, tmp_path, command, rng) for name in ("north", "south", "east"))
    until(lambda: figures().get("round"))
    for fault in range(FAULTS):
        for sensor in sensors:
            sensor.write(rng.randint(1, 8))
        victim = rng.choice([*sensors, *sensors, "server", "server", "broker"])
        if victim == "server" or fault == FAULTS // 2:
            stop(server, rng)
            if fault == FAULTS // 2:
                assert cli("fleet", "remove", run, unwanted.name).exit_code == 0
            server = serve()
        elif victim == "broker":
            mosquitto.kill()
            mosquitto.start()
        else:
            stop(victim.device, rng)
            victim.write(rng.randint(1, 8))
            if rng.random() < 0.4:
                victim.rotate()
            victim.start()
        if rng.random() < 0.3:
            rng.choice(sensors).rotate()
        time.sleep(rng.choice([0.05, 0.5, 1, 2]))

    for sensor in sensors:
        sensor.write(1, late=0)
    until(lambda: figures().get("arrivals") == sum(sensor.rows for sensor in sensors))
    server.kill()
    assert cli("fleet", "finish", run).exit_code == 0
    serve().ends()
    unwanted.device.process.wait(PATIENCE)
    assert "removed by the fleet's operator" in unwanted.device.log

    column = json.loads((run / "run.json").read_text())["schema"]["columns"][0]
    for sensor in sensors:
        assert sensor.device.process.wait(PATIENCE) == 0, sensor.device.log
        stored = unpack(tmp_path / sensor.name / "device.safetensors")["live"]["buffer"]["buffer.rows"]
        numbers = np.rint(stored[:, 0] * column["scale"] + column["mean"]).astype(int) ^ 5
        assert sorted(numbers) == list(range(sensor.rows))
        assert sensor.predicted() == {f"r{row}" for row in range(sensor.rows)}
