"""Print the memory that a run of 10,000 clients holds at each evaluation, and its peak since the last, in models."""

import gc
import json
import tracemalloc

import frugalfed as ff

problem = ff.Learning(ff.load_dataset("synthetic", clients=10_000, rows=30_000), ff.MLP(hidden=[64]))
method = ff.FedAvg(step_size=0.01, local_steps=1, participation=0.01)
model_bytes = 4 * problem.network.size
sizes = []


def note(record):
    gc.collect()
    sizes.append([size / model_bytes for size in tracemalloc.get_traced_memory()])
    tracemalloc.reset_peak()


ff.run(problem, method, 1)
tracemalloc.start()
ff.run(problem, method, 250, eval_every=50, callback=note, threads=1)
print(json.dumps(sizes[1:]))
