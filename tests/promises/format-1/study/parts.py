import numpy as np

import frugalfed as ff

sites = {name: lambda x, rng, at=at: np.abs(x - at).sum() + rng.normal(0, 0.1) for name, at in (("n", 1), ("s", 2))}
box = ff.BlackBox(sites, np.zeros(2), {"n": ff.Box(high=[0.2, 5])}, bounds=(-5, 5))

upper = [lambda x, y, rng, t=t: np.sum((y - t) ** 2) for t in (1.0, 3.0)]
lower = [lambda x, y, rng, a=a: y - a * x + rng.normal(0, 0.1, 2) for a in (0.5, 1.5)]
bilevel = ff.Bilevel(upper, lower, np.zeros(2), np.zeros(2))


def module():
    from torch import nn

    layers = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 3))
    layers[0].bias.requires_grad = False
    return layers
