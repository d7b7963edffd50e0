"""Pretrained models on text: accuracy, speed against MeZO, and memory. docs/text.md has the results."""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import peak_mib

MINI, ROBERTA = "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"
TINY = "google/bert_uncased_L-2_H-128_A-2"
PROMPT = {"prompt": "{text} It was{mask}.", "words": {"negative": "terrible", "positive": "great"}}
PORT = 18839
BROKER = f"mqtt://127.0.0.1:{PORT}"
QUIET = {"progress": False, "eval_every": 10**6}


def show(title, summary):
    each = (summary["bytes_up"] + summary["bytes_down"]) / summary["clients"]
    print(f"{title}: {summary['accuracy']:.1%}, {each / 1e3:,.0f} kB a client, {summary['seconds']:.0f} s", flush=True)


def banking(folder):
    import frugalfed as ff

    train, test = (folder / f"banking77-{part}.csv.gz" for part in ("train", "test"))
    data = ff.read_table(train, "category", text="text", test=test, clients=20, partition="dirichlet:0.5")
    problem = ff.Learning(data, ff.Pretrained(MINI))
    for method in (ff.FedAvg(), ff.FedRZOScalar()):
        show(type(method).__name__, ff.run(problem, method, **QUIET).summary)


def reviews(folder, rows):
    return pl.read_csv(folder / "sst2-train.csv.gz").sample(rows, shuffle=True, seed=0)


def sentiment(folder):
    from sklearn.linear_model import LogisticRegressionCV

    import frugalfed as ff

    began, table = time.perf_counter(), reviews(folder, 1000)
    data = ff.read_table(table, "label", text="sentence", test=folder / "sst2-dev.csv.gz", clients=8)
    problem = ff.Learning(data, ff.Pretrained(ROBERTA, tune="adapter", **PROMPT))
    features = problem.data.features
    print(f"Loading and reading: {(reading := time.perf_counter() - began):.0f} s")
    show("The prompt alone", ff.run(problem, ff.FedRZOScalar(), 0, **QUIET).summary)
    show("Adapter, scalars", summary := ff.run(problem, ff.FedRZOScalar(), 200, **QUIET).summary)
    probe = LogisticRegressionCV(Cs=np.logspace(-4, 1, 11), max_iter=1000).fit(features, problem.data.labels)
    score = probe.score(problem.data.test_features, problem.data.test_labels)
    print(f"A pooled linear probe on the same states: {score:.1%}")
    ours, plain = (reading + summary["seconds"]) / summary["function_calls"], mezo_pass(table)
    print(f"A pass of 32 rows: {1e3 * ours:.1f} ms with the reading, and {1e3 * plain:.0f} ms in a MeZO loop")


def whole(folder):
    """With so few rows, every figure of the loss curve is on all of them."""
    import frugalfed as ff

    data = ff.read_table(reviews(folder, 256), "label", text="sentence", test=folder / "sst2-dev.csv.gz", clients=2)
    problem = ff.Learning(data, ff.Pretrained(TINY, tune="all", **PROMPT))
    began = time.process_time()
    for record in ff.run(problem, rounds=48, threads=1, eval_every=16).history:
        print(f"All weights, round {record['round']}: loss {record['loss']:.3f}, accuracy {record['accuracy']:.1%}")
    print(f"{problem.network.size:,} parameters, {time.process_time() - began:.0f} s of one core")


def prompted(tokenizer, table):
    return tokenizer([f"{text} It was<mask>." for text in table["sentence"]], padding=True, return_tensors="pt")


@torch.inference_mode()
def mezo_pass(table):
    """A plain loop runs the whole model for each loss. This leaves out its perturbing and its head, in its favour."""
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(ROBERTA),
        transformers.AutoTokenizer.from_pretrained(ROBERTA),
    )
    batches, times = [prompted(tokenizer, table[start : start + 32]) for start in range(0, 160, 32)], []
    for batch in batches:
        began = time.perf_counter()
        model(**batch)
        times.append(time.perf_counter() - began)
    return np.median(times)


def peak(folder, role):
    table = reviews(folder, 16)
    if role == "inference":
        model, tokenizer = (
            transformers.AutoModelForMaskedLM.from_pretrained(ROBERTA),
            transformers.AutoTokenizer.from_pretrained(ROBERTA),
        )
        with torch.inference_mode():
            for start in (0, 8):
                model(**prompted(tokenizer, table[start : start + 8]))
    else:
        import frugalfed as ff

        model, method = (
            ff.Pretrained(ROBERTA, tune="all", **PROMPT),
            ff.FedRZOScalar(local_steps=1, batch_size=8, directions=4),
        )
        if role == "simulation":
            problem = ff.Learning(ff.read_table(table, "label", text="sentence", clients=2, test=0), model)
            summary = ff.run(problem, method, 3, threads=1, **QUIET).summary
        elif role == "server":
            remote = ff.RemoteLearning(
                label="label", text="sentence", labels=list(PROMPT["words"]), test=0, model=model
            )
            summary = ff.serve(remote, method, 3, broker=BROKER, clients=1, **QUIET).summary
        else:
            ff.join(table, name="a", broker=BROKER, model=model)
        if role != "device":
            each = summary["bytes_up"] / summary["clients"] / 3
            print(f"{role}: {each:.0f} bytes up a round, {summary['train_seconds']:.0f} s")
    print(f"{role}: {peak_mib():.0f} MiB", flush=True)


def memory(folder):
    def started(role):
        return subprocess.Popen([sys.executable, __file__, folder, "--role", role])

    for role in ("inference", "simulation"):
        started(role).wait()
    with subprocess.Popen(
        [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-p", str(PORT)], stderr=subprocess.DEVNULL
    ) as broker:
        for party in [started("server"), started("device")]:
            party.wait()
        broker.terminate()


def main():
    parts = {own.__name__: own for own in (banking, sentiment, whole, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds text/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--role", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role:
        return peak(options.data, options.role)
    for name in options.only:
        parts[name](options.data / "text")
    return None


if __name__ == "__main__":
    main()
