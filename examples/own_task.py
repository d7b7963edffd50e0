"""A task of your own: frugalfed train visits.csv --label visits --method fedavg --task examples/own_task.py:Counts"""

from dataclasses import dataclass

import numpy as np

import frugalfed as ff


@dataclass(frozen=True)
class Counts(ff.Regression):
    """Poisson regression. The model's output is the logarithm of the expected count."""

    def losses(self, outputs, labels):
        log_means = outputs[:, 0].astype(np.float64)
        return np.exp(log_means) - self.in_units(labels) * log_means

    def slopes(self, outputs, labels):
        return (np.exp(outputs) - self.in_units(labels)[:, None]).astype(outputs.dtype)

    def answers(self, outputs):
        return self.standardised(np.exp(outputs[:, 0]))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 4000)
    visits = rng.poisson(np.exp(0.03 * age - 1))
    data = ff.read_table({"age": age, "visits": visits}, "visits", task="regress")
    result = ff.run(ff.Learning(data, task=Counts()), ff.FedAvg())
    print(f"each year multiplies the visits by {np.exp(result.model.coefficients()['age']):.3f}")
