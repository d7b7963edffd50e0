"""A rare class loses out under the mean loss. Training for the worst class gives it back."""

import numpy as np

import frugalfed as ff

rng = np.random.default_rng(0)
labels = rng.choice(3, 3000, p=[0.6, 0.35, 0.05])
features = 1.5 * np.eye(3)[labels] + rng.normal(size=(3000, 3))
data = ff.read_table((features, labels), clients=5)

if __name__ == "__main__":
    for name, problem in (("plain", ff.Learning(data)), ("fair", ff.WorstClass(data))):
        summary = ff.run(problem, rounds=200).summary
        print(f"{name}: worst class {summary['worst_class_accuracy']:.1%}, all rows {summary['accuracy']:.1%}")
