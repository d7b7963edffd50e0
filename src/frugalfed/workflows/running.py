from frugalfed.runtime.loop import *
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.backend import LocalBackend
def run(problem, method, rounds=None, seed=0, threads=None, max_calls=None, **k):
    t = Training(problem, method, seed, LocalBackend(threads), Budget(max_calls, None, gradients=method.needs.gradients))
    return Loop(t, Plan(rounds=rounds, max_calls=max_calls, **k), None, None).run(False)
