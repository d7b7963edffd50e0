"""Time frugalfed against its peers: speed.py PEER_PYTHON [CASE ...]

Every contender runs in a process of its own, in turns, so that a busy spell slows them all alike.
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
from ours import problem_and_method

TURNS = 3
ZEROTH_ORDER = {
    "peer_numpy": ["loop", "threads"],
    "peer_vmap": ["vmap"],
    "peer_jax": ["vmap", "vmap rbg", "map", "map rbg"],
}
THREADS = ["1 thread", "2 threads"]
PEERS = {
    "fedavg": {"peer_torch": THREADS, "peer_pfl": THREADS},
    "scalar": {"peer_scalar": THREADS},
    "values": {"peer_torch": THREADS},
}


def save_arrays(name, folder):
    case = CASES[name]
    if case.data:
        problem, _ = problem_and_method(case)
        rows = np.array(problem.data.rows)
        arrays = problem.data.features[rows], problem.data.labels[rows], problem.network.initial(0)
    else:
        rng = np.random.default_rng(0)
        arrays = rng.normal(size=(1, 512, 900)), rng.integers(5, size=(1, 512)), rng.normal(0, 0.03, 90_605)
    for part, array in zip(("features", "labels", "start"), arrays, strict=True):
        np.save(f"{folder}/{name}-{part}.npy", array.astype(np.float32))


def time_case(name, peer_python, folder):
    ours = [
        (sys.executable, "ours", variant)
        for variant in (["chunk 16", "chunk 64"] if name == "values" else ["", "1 thread"])
    ]
    peers = [
        (peer_python, file, variant) for file, variants in PEERS.get(name, ZEROTH_ORDER).items() for variant in variants
    ]
    results = {contender: [] for contender in ours + peers}
    for _ in range(TURNS):
        for (python, file, variant), runs in results.items():
            command = [python, Path(__file__).with_name(f"{file}.py"), name, folder, variant, str(time.time())]
            runs.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]))
    medians = {who: {key: median(run[key] for run in runs) for key in runs[0]} for who, runs in results.items()}
    own = medians[ours[0]]["each"]
    print(
        f"\n{CASES[name].title}\n{'':24}{'steady ms':>11}{'ratio':>8}{'start-up s':>12}{'first round s':>15}{'loss':>8}"
    )
    for (_, file, variant), row in medians.items():
        label = f"{file.removeprefix('peer_')} {variant}"
        print(
            f"{label:24}{1e3 * row['each']:11.4f}{row['each'] / own:8.1f}"
            f"{row['startup']:12.2f}{row['first']:15.2f}{row['loss']:8.3f}"
        )
    ratio = min(medians[peer]["each"] for peer in peers) / own
    print(f"{ratio:.1f}x the fastest peer; the target is {CASES[name].must_reach:g}x", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[2:] or CASES:
            save_arrays(chosen, scratch)
            time_case(chosen, sys.argv[1], scratch)
