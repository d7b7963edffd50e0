"""An aggregator of your own: frugalfed train digits --method fedavg --aggregator examples/own_aggregator.py:Cautious"""

from dataclasses import dataclass

import numpy as np

import frugalfed as ff


@dataclass(frozen=True, kw_only=True)
class Cautious(ff.Aggregator):
    """Each client shortens its change to the model to at most `limit`, and the server takes the median."""

    limit: float = 1.0

    def contribute(self, update):
        if "x" not in update.payload:
            return update
        change = update.change("x")
        excess = 1 - self.limit / max(float(np.linalg.norm(change)), self.limit)
        return update._replace(payload=update.payload | {"x": update.payload["x"] - excess * change})

    def combine(self, stack):
        return np.median(stack.stacked, axis=0)


if __name__ == "__main__":
    result = ff.run(ff.Learning(ff.load_dataset("digits")), ff.FedAvg(), 50, aggregator=Cautious())
    print(f"accuracy {result.summary['accuracy']:.1%}")
