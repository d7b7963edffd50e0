"""frugalfed through its public interface, with everything that a real run does in a round."""

import sys
import time
import warnings

import numpy as np
from common import CASES, FEDAVG_STEP, RADIUS, SCALAR_STEP, SECONDS, STEP, arguments, measure, report

import frugalfed as ff

# A few rounds are timed, and are not meant to give a good model.
warnings.simplefilter("ignore", ff.RunWarning)


def problem_and_method(case):
    shared = {"batch_size": case.batch, "local_steps": case.steps, "participation": case.cohort / case.clients}
    if case.data == "random":
        inputs = np.random.default_rng(0).normal(size=(10_000, 384))
        data = ff.read_table(
            (inputs, inputs[:, : case.width].argmax(axis=1)), clients=case.clients, task="classify", test=0
        )
        return ff.Learning(data), ff.FedRZOScalar(
            step_size=SCALAR_STEP, radius=RADIUS, directions=case.directions, **shared
        )
    data = ff.load_dataset(case.data, clients=case.clients)
    if case.data == "mnist":
        return ff.Learning(data, ff.ReLUNetwork(neurons=case.width)), ff.FedRZO(step_size=STEP, radius=RADIUS, **shared)
    return ff.Learning(data, ff.MLP(hidden=[case.width])), ff.FedAvg(step_size=FEDAVG_STEP, **shared)


def time_rounds(case):
    problem, method = problem_and_method(case)
    ready, options = (
        time.time(),
        {"eval_every": 10**9, "progress": False, "threads": 1 if sys.argv[3] == "1 thread" else None},
    )
    first = ff.run(problem, method, rounds=1, **options).summary["seconds"]
    summary = ff.run(problem, method, max_seconds=SECONDS, **options).summary
    report(ready, first, summary["train_seconds"] / summary["rounds"], summary["loss"])


def time_values():
    from threadpoolctl import threadpool_limits

    from frugalfed.data.schema import Number, Schema
    from frugalfed.models.dense import DenseNetwork
    from frugalfed.selection.store import SlotStore
    from frugalfed.tasks.usual import usual_task

    case, features, labels, start, variant = arguments()
    threadpool_limits(1)
    task = usual_task(Schema(columns=[], label=Number("y"), classes=list("abcde")))
    network = DenseNetwork([900, case.width, 5], task)
    chunk = int(variant.split()[1])
    store = SlotStore(ff.ODE(), 5, 5, 0, features[0].__getitem__, network, chunk)
    store.open(start)
    store.take_part(start, {"estimate": start})

    def offer_all():
        for rows in np.arange(features.shape[1]).reshape(-1, chunk):
            store.offer(rows, labels[0, rows])

    loss = network.head.losses(network.outputs(start, features[0]), labels[0]).mean()
    measure(offer_all, lambda: loss, units=features.shape[1])


if __name__ == "__main__":
    time_values() if sys.argv[1] == "values" else time_rounds(CASES[sys.argv[1]])
