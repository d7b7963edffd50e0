"""Tune a simulator that is a program of its own: frugalfed train examples/outside_program.py:problem --method auto"""

import subprocess
from functools import partial

import frugalfed as ff

# Stands in for your program. It prints a cost, and fails where the plant would be unstable.
PLANT = """BEGIN {
    if (gain * stages > 30) exit 1
    printf "%.15g", (log(gain / load)) ^ 2 + (stages - 3) ^ 2 / 10
}"""


def simulate(parameters, load):
    settings = [f"-v{name}={value!r}" for name, value in (parameters | {"load": load}).items()]
    try:
        # The program's own time limit ends the process, which call_timeout cannot.
        done = subprocess.run(["awk", *settings, PLANT], capture_output=True, text=True, check=True, timeout=60)
    except subprocess.SubprocessError as error:
        raise ff.EvaluationFailed(str(error)) from error
    return float(done.stdout)


sites = {"north": partial(simulate, load=0.5), "south": partial(simulate, load=8.0)}
bounds = {"gain": ff.Range(1e-3, 10, log=True), "stages": ff.Range(1, 8, integer=True)}
problem = ff.BlackBox(sites, x0={"gain": 0.1, "stages": 6}, bounds=bounds)

if __name__ == "__main__":
    result = ff.run(problem, "auto", max_calls=200, parallel_calls=2)
    print("gain {gain:.3f} and stages {stages}, where the best are 2 and 3".format(**result.parameters))
