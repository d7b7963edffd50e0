"""Devices that sleep: their accuracy, the step without trials, late replies, and a very long run."""

import argparse
import logging
import queue
import random
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from devices import processes
from fleet_scale import started_broker

import frugalfed as ff
from frugalfed.fleet.memory import MemoryTransport

QUIET = {"progress": False, "eval_every": 10**6}
GATHER = 5
ROUNDS = 1000
STREAM = ff.Stream(slots=5, period=50)
NETWORK = ff.MLP(hidden=[32])


def activity_files(folder):
    return [next((folder / "activity").glob(f"*{part}*")) for part in ("train", "test")]


def on_mosquitto(folder):
    """Thirty people, each with a device that tests on a fifth of its rows. Two threads wake them at random."""
    table = pl.concat(map(pl.read_csv, activity_files(folder)))
    people = {str(user): rows.drop("user") for (user,), rows in table.group_by("user")}
    problem = ff.RemoteLearning(label="activity", time="window", model=NETWORK, stream=STREAM)
    with tempfile.TemporaryDirectory() as scratch, processes() as start, ThreadPoolExecutor(32) as pool:
        address = started_broker(start, Path(scratch))
        shared = {"rounds": ROUNDS, "broker": address, "clients": len(people), "progress": False, "deadline": 120}
        for name, rows in people.items():
            pool.submit(ff.join, rows, name=name, broker=address)
        always_on = ff.serve(problem, ff.FedRZOScalar(participation=GATHER / len(people)), **shared).summary
        print(f"Always on: {always_on['accuracy']:.1%}", flush=True)

        server = pool.submit(ff.serve, problem, ff.FedRZOScalar(), gather=GATHER, **shared)
        asleep = list(people)
        lock = threading.Lock()
        awake_seconds = []

        def wake_devices(rng):
            while asleep and not server.done():
                with lock:
                    name = asleep.pop(rng.randrange(len(asleep)))
                began = time.perf_counter()
                result = ff.join(people[name], name=name, broker=address, out=Path(scratch, name), once=True)
                awake_seconds.append(time.perf_counter() - began)
                if not result or result.summary["status"] == "running":
                    asleep.append(name)
                time.sleep(awake_seconds[-1] / 3)

        began = time.perf_counter()
        list(pool.map(wake_devices, [random.Random(0), random.Random(1)]))
        share = sum(awake_seconds) / len(people) / (time.perf_counter() - began)
        summary = server.result().summary
        print(
            f"Asleep: {summary['accuracy']:.1%}, with {len(awake_seconds):,} wakings, each device awake {share:.1%} of "
            f"the time, {summary['late_replies']} late replies, and {len(summary['absent'])} absent at the end"
        )


def problems(folder):
    train, test = activity_files(folder)
    activity = ff.read_table(train, "activity", "user", time="window", test=test)
    heart = ff.read_table(folder / "heart" / "heart_by_hospital.csv", "num", "hospital", positive=[1, 2, 3, 4])
    return {
        "activity, 32 hidden units, five slots": ff.Learning(activity, NETWORK, stream=STREAM),
        "activity, linear": ff.Learning(activity),
        "digits, 64 hidden units": ff.Learning(ff.load_dataset("digits", clients=20), ff.MLP(hidden=[64])),
        "heart, linear": ff.Learning(heart),
    }


def accuracy(problem, method, rounds, seeds=3, **options):
    runs = [ff.run(problem, method, rounds, seed=seed, threads=1, **QUIET | options) for seed in range(seeds)]
    return f"{100 * np.mean([run.summary['accuracy'] for run in runs]):.1f}"


def untried_step(folder):
    print("| Task | Method | With trials | Gathering, without |")
    for name, problem in problems(folder).items():
        gather = min(GATHER, len(problem.names) // 2)
        for method, rounds in ((ff.FedAvg, 200), (ff.FedRZOScalar, ROUNDS), (ff.FedRZO, ROUNDS)):
            tried = accuracy(problem, method(participation=gather / len(problem.names)), rounds)
            print(f"| {name} | {method.__name__} | {tried} | {accuracy(problem, method(), rounds, gather=gather)} |")


@dataclass(frozen=True, kw_only=True)
class WithLateReplies(ff.FedAvg):
    """In each round two more clients answer too late. Their changes count in the next round with `late_weight`."""

    late_weight: float = 0.0

    def round(self, state, server):
        work = {"x": state["x"], "step": server.step_size, "steps": self.steps_in(server.round)}
        changes = np.array(server.ask("train", work, expect={"x": state["x"]}).each("x")) - state["x"]
        server.generator("lateness").shuffle(changes)
        late = state.get("late", np.zeros_like(changes[:2]))
        total = changes[2:].sum(axis=0) + self.late_weight * late.sum(axis=0)
        return {"x": state["x"] + total / (len(changes) - 2 + 2 * self.late_weight), "late": changes[:2]}


def late_replies(folder):
    print("| Task | Dropped | At half weight |")
    for name, problem in list(problems(folder).items())[1:3]:
        methods = [WithLateReplies(step_size=0.1, late_weight=weight) for weight in (0.0, 0.5)]
        print(
            f"| {name} |", " | ".join(accuracy(problem, method, 100, 10, gather=GATHER + 2) for method in methods), "|"
        )


def long_run(_, rounds=100_000):
    """A server and a live device in this process, which evaluate every tenth round."""
    rows = queue.SimpleQueue()
    rng = np.random.default_rng(0)
    transport = MemoryTransport()
    problem = ff.RemoteLearning(label="y", labels=["a", "b"], warm_up=10, stream=ff.Stream(slots=5))

    def add_row():
        value = float(rng.normal())
        rows.put({"u": value, "y": "ab"[value > 0]})

    def watch(record):
        add_row()
        if record["round"] % (rounds // 5) == 0:
            sizes = [sum(path.stat().st_size for path in Path(scratch, name).iterdir()) for name in ("run", "a")]
            memory = psutil.Process().memory_info().rss
            print(
                f"| {record['round']:,} | {memory / 1e6:.0f} | {sizes[0] / 1e6:.1f} | {sizes[1] / 1e6:.1f} |",
                flush=True,
            )

    for _ in range(10):
        add_row()
    print("| Round | Memory of both, MB | Server's folder, MB | Device's folder, MB |")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        pool.submit(ff.join, iter(rows.get, None), name="a", broker=transport, out=Path(scratch, "a"))
        method = ff.FedRZOScalar(local_steps=1, directions=2)
        options = {"clients": 1, "out": Path(scratch, "run"), "callback": watch, "eval_every": 10, "progress": False}
        ff.serve(problem, method, rounds, broker=transport, **options)


def main():
    parts = {part.__name__: part for part in (on_mosquitto, untried_step, late_replies, long_run)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds activity/ and heart/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in options.only:
        parts[name](options.data)


if __name__ == "__main__":
    main()
