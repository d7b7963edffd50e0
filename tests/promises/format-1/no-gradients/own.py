import numpy as np

import frugalfed as ff

curve = ff.Formula(lambda p, c: p["top"] * np.exp(-p["rate"] * c["a"]) + c["b"], {"top": (0, 9), "rate": (0, 1)})


def tolerance(predicted, labels):
    return abs(predicted - labels) > 0.5
