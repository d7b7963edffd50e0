"""The matrices in a module's parameters, for rank-one directions."""

import numpy as np
from torch import nn

from frugalfed.core.types import Array


def blocks_of(module: nn.Module) -> Array | None:
    """A row for each trainable tensor, as in `Network.blocks`, or None if no linear layer is trained.

    A linear layer's biases belong to its weights' block. Any other tensor is one row, with a sign for each entry.
    """
    layers = [dict(layer.named_parameters(recurse=False)) for layer in module.modules() if isinstance(layer, nn.Linear)]
    bias_of = {id(layer["weight"]): layer.get("bias") for layer in layers if "weight" in layer}
    trained = [part for part in module.parameters() if part.requires_grad and part.numel()]
    if not any(id(part) in bias_of for part in trained):
        return None
    blocks = []
    next_bias = None
    for part in trained:
        if part is next_bias:
            blocks[-1][2] = 1
        elif id(part) in bias_of:
            blocks.append([*part.shape, 0])
        else:
            blocks.append([1, part.numel(), 0])
        next_bias = bias_of.get(id(part))
    return np.array(blocks, np.int64)
