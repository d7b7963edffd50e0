"""A selector of your own: frugalfed train digits --buffer 10 --selector examples/own_selector.py:Typical"""

from dataclasses import dataclass

import numpy as np

import frugalfed as ff


@dataclass(frozen=True, kw_only=True)
class Typical(ff.Selector):
    """Keeps recent samples, but passes over those far from the mean of all that the client has seen."""

    caution: float = 1.0

    def open(self, store):
        store.state["total"] = 0.0

    def priorities(self, store, arrivals):
        totals = store.state["total"] + np.cumsum(arrivals.features, axis=0, dtype=np.float64)
        store.state["total"] = totals[-1]
        means = totals / (arrivals.numbers[:, None] + 1)
        return arrivals.numbers - self.caution * np.abs(arrivals.features - means).max(axis=1)


if __name__ == "__main__":
    ff.check_selector(Typical())
    problem = ff.Learning(ff.load_dataset("digits"), stream=ff.Stream(slots=10, selector=Typical()))
    print(f"accuracy {ff.run(problem, ff.FedAvg()).summary['accuracy']:.1%}")
