"""Private scaling for rows that are at hand only in encoded form, as release 0.2 did it for all.

It gives a noisy mean and spread. The columns, the classes and the split into test rows stay as they are.
"""

import math

import numpy as np

from frugalfed.core.secrets import Secret
from frugalfed.data import private_scaling
from frugalfed.data.dataset import Dataset
from frugalfed.privacy.account import SCALING
from frugalfed.privacy.clipping import clipped


def rescaled(data: Dataset, unit: str, noise_multiplier: float, secret: Secret) -> Dataset:
    numbers, _ = private_scaling.raw_columns(data.schema, data.features, data.labels)
    total = np.zeros((len(numbers), private_scaling.BINS))
    deviation = noise_multiplier * math.sqrt(len(numbers))
    for name, rows in zip(data.names, data.rows, strict=True):
        counts = private_scaling.histogram([values[rows] for values in numbers], unit)
        if unit == "client":
            total += clipped(counts, 1.0)
        else:
            total += counts + deviation * secret.child("client", name).child(SCALING).normals(total.shape)
    draws = len(data.names)
    if unit == "client":
        total += deviation * secret.child(SCALING).normals(total.shape)
        draws = 1
    schema = private_scaling.private_schema(data.schema, total, noise_multiplier * math.sqrt(len(numbers) * draws))
    return private_scaling.encoded_anew(data, schema)
