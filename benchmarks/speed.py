"""Time frugalfed against its peers: speed.py PEER_PYTHON [CASE ...]

Every contender runs in a process of its own, in turns, so that a busy spell slows them all alike. The first turn tries
each of a peer's variants, and the later turns only its fastest.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from common import CASES

import frugalfed as ff

TURNS = 3
THREADS = ["1 thread", "2 threads"]
# A worker is a Python thread with its own clients and its own random numbers.
WORKERS = ["1 worker", "2 workers"]
PEERS = {
    "fedrzo": {
        "peer_numpy": WORKERS,
        "peer_batched": WORKERS,
        "peer_jax": ["vmap", "vmap rbg", "map", "map rbg"],
    },
    "fedavg": {"peer_torch": THREADS, "peer_pfl": THREADS},
    "fedrzo-scalar": {"peer_scalar": THREADS},
    "ode": {"peer_ode": THREADS},
    "values": {"peer_torch": THREADS},
}


def data_of(case, folder):
    if case.data != "random":
        return ff.load_dataset(case.data, clients=case.clients)
    # The size of a classifier on sentence embeddings: 384 inputs and 77 classes.
    inputs = np.random.default_rng(0).normal(size=(10_000, 384)).astype(np.float32)
    np.savez(f"{folder}/random.npz", X=inputs, y=inputs[:, :77].argmax(axis=1))
    return ff.read_table(f"{folder}/random.npz", clients=case.clients, task="classify")


def model_of(case):
    if case.method == "fedrzo":
        return ff.ReLUNetwork(neurons=case.width)
    return ff.MLP(hidden=[case.width]) if case.width else ff.Linear()


def save_arrays(name, folder):
    """What the peers read: features and labels by client, and the first model."""
    case = CASES[name]
    if case.data:
        data = data_of(case, folder)
        fewest = min(map(len, data.rows))
        rows = np.array([client_rows[:fewest] for client_rows in data.rows])
        arrays = data.features[rows], data.labels[rows], ff.Learning(data, model_of(case)).network.initial(0)
    else:
        rng = np.random.default_rng(0)
        arrays = rng.normal(size=(1, 512, 900)), rng.integers(5, size=(1, 512)), rng.normal(0, 0.03, 90_605)
    for part, array in zip(("features", "labels", "start"), arrays, strict=True):
        np.save(f"{folder}/{name}-{part}.npy", array.astype(np.float32))


def time_once(contender, name, folder):
    python, file, variant = contender
    command = [python, Path(__file__).with_name(f"{file}.py"), name, folder, variant, str(time.time())]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def time_case(name, peer_python, folder):
    variants = ["chunk 16", "chunk 64"] if name == "values" else ["", "1 thread"]
    ours = [(sys.executable, "ours", variant) for variant in variants]
    results = {contender: [time_once(contender, name, folder)] for contender in ours}
    for file, variants in PEERS[CASES[name].method].items():
        contenders = [(peer_python, file, variant) for variant in variants]
        tried = {contender: time_once(contender, name, folder) for contender in contenders}
        fastest = min(tried, key=lambda contender: tried[contender]["each"])
        results[fastest] = [tried[fastest]]
    for _ in range(TURNS - 1):
        for contender, runs in results.items():
            runs.append(time_once(contender, name, folder))
    medians = {who: {key: median(run[key] for run in runs) for key in runs[0]} for who, runs in results.items()}
    show(name, medians, ours)


def show(name, medians, ours):
    print(f"\n{name:24}{'a round, ms':>12}{'whole run':>11}{'start-up s':>12}{'first round s':>15}{'loss':>8}")
    for (_, file, variant), row in medians.items():
        label = f"{file.removeprefix('peer_')} {variant}"
        print(
            f"{label:24}{1e3 * row['each']:12.4f}{1e3 * row['whole']:11.4f}"
            f"{row['startup']:12.2f}{row['first']:15.2f}{row['loss']:8.3f}"
        )
    own = medians[ours[0]]
    peer = min(row["each"] for contender, row in medians.items() if contender not in ours)
    ratios = f"{peer / own['each']:.1f}x the fastest peer, and {peer / own['whole']:.1f}x with our whole run counted"
    print(f"{ratios}; the target is {CASES[name].must_reach:g}x", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[2:] or CASES:
            save_arrays(chosen, scratch)
            time_case(chosen, sys.argv[1], scratch)
