"""frugalfed as its users run it: the `train` command, with its evaluations, checkpoints and run folder."""

import json
import subprocess
import sys
import tempfile
import time

import numpy as np
from common import CASES, FEDAVG_STEP, PERIOD, SCALAR_STEP, SLOTS, STEP, arguments, measure, report


def options_of(case):
    options = {"clients": case.clients, "participation": case.cohort / case.clients}
    options |= {"batch-size": case.batch, "local-steps": case.steps, "rounds": case.rounds}
    model = f"mlp:{case.width}" if case.width else "linear"
    fedavg = {"method": "fedavg", "model": model, "step-size": FEDAVG_STEP}
    by_method = {
        "fedrzo": {"method": "fedrzo", "model": f"relu:{case.width}", "step-size": STEP},
        "fedrzo-scalar": {
            "method": case.method,
            "model": model,
            "step-size": SCALAR_STEP,
            "directions": case.directions,
        },
        "fedavg": fedavg,
        "ode": fedavg | {"selector": "ode", "buffer": SLOTS, "period": PERIOD},
    }
    return options | by_method[case.method]


def time_command():
    _, name, folder, variant = sys.argv[:4]
    case = CASES[name]
    source = [f"{folder}/random.npz", "--task", "classify"] if case.data == "random" else [case.data]
    options = options_of(case) | ({"threads": 1} if variant == "1 thread" else {})
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "frugalfed", "train", *source, "--json", "--out", f"{scratch}/run"]
        command += [f"--{option}={value}" for option, value in options.items()]
        summary = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    each = summary["train_seconds"] / case.rounds
    report(time.time() - summary["seconds"], each, each, summary["loss"], summary["seconds"] / case.rounds)


def time_values():
    from threadpoolctl import threadpool_limits

    import frugalfed as ff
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
    time_values() if sys.argv[1] == "values" else time_command()
