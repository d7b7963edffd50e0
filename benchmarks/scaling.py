"""How time and memory grow with clients, rounds and rows. Each figure is from a process of its own."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl


def measure(title, *arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "frugalfed", "train", *map(str, arguments)]
    # Through a small parent, since a child's peak starts from that of the process it was forked from.
    report = "import resource,subprocess,sys; subprocess.run(sys.argv[1:],check=True,capture_output=True);"
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    peak = int(subprocess.run([sys.executable, "-c", report, *command], check=True, stdout=subprocess.PIPE).stdout)
    print(
        f"{title:52}{time.perf_counter() - began:9.1f}{peak / (2**20 if sys.platform == 'darwin' else 2**10):10.0f}",
        flush=True,
    )


def write_table(path, rows):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(rows, 16)).round(4)
    columns = {
        "site": rng.integers(50, size=rows),
        "kind": rng.choice(list("abcdef"), rows),
        "y": numbers[:, 0] > numbers[:, 1],
    }
    pl.DataFrame(numbers).with_columns(**columns).write_csv(path)


print(f"\n{'':52}{'seconds':>9}{'peak MiB':>10}")
for clients, rounds in ((100, 50), (10_000, 50), (10_000, 500)):
    split = ("--clients", clients, "--participation", 100 / clients, "--rounds", rounds)
    measure(
        f"MNIST, mlp:64, 100 of {clients:,} clients, {rounds} rounds",
        "mnist",
        "--model",
        "mlp:64",
        "--local-steps",
        2,
        *split,
    )
with tempfile.TemporaryDirectory() as scratch:
    for rows in (100_000, 1_000_000):
        write_table(table := Path(scratch, "table.csv"), rows)
        measure(f"CSV, {rows:,} rows of 19 columns, 200 rounds", table, "--label", "y", "--client", "site")
