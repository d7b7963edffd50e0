"""frugalfed through its public interface, with everything that a real run does in a round."""

import sys
import time

import numpy as np
from common import CASES, FEDAVG_STEP, RADIUS, SECONDS, STEP, arguments, measure, report

import frugalfed as ff


def problem_and_method(case):
    data = ff.load_dataset(case.data, clients=case.clients)
    shared = {"batch_size": case.batch, "local_steps": case.steps, "participation": case.cohort / case.clients}
    if case.data == "mnist":
        return ff.Learning(data, ff.ReLUNetwork(neurons=case.width)), ff.FedRZO(step_size=STEP, radius=RADIUS, **shared)
    return ff.Learning(data, ff.MLP(hidden=[case.width])), ff.FedAvg(step_size=FEDAVG_STEP, **shared)


def time_rounds(case):
    problem, method = problem_and_method(case)
    ready = time.time()
    first = ff.run(problem, method, rounds=1, eval_every=10**9, progress=False).summary["seconds"]
    summary = ff.run(problem, method, max_seconds=SECONDS, eval_every=10**9, progress=False).summary
    report(ready, first, summary["train_seconds"] / summary["rounds"], summary["loss"])


def time_values():
    from threadpoolctl import threadpool_limits

    from frugalfed.models.dense import DenseNetwork
    from frugalfed.models.heads import Softmax
    from frugalfed.selection.store import SlotStore

    case, features, labels, start, variant = arguments()
    threadpool_limits(1)
    network, chunk = DenseNetwork([900, case.width, 5], Softmax(5)), int(variant.split()[1])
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
