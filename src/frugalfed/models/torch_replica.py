"""One thread's working copy of a module."""

import copy
from typing import Any

import torch
from torch import nn

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array, State


def flat(module: nn.Module) -> Array:
    return torch.cat([part.detach().reshape(-1) for part in module.parameters() if part.requires_grad]).numpy()


def _without_spread(norm: nn.Module, inputs: tuple[Any, ...]) -> None:
    """One value a channel has no spread to normalise by, so the running one is used."""
    norm.training &= inputs[0].numel() > inputs[0].shape[1]


class Replica:
    """A copy of a module whose trainable parameters are views of one vector.

    The tensors in `shared` never change, so they are not copied.
    """

    def __init__(self, module: nn.Module, shared: list[torch.Tensor]) -> None:
        # Without gradients on, a copy of a TorchScript module has no trainable parameters.
        with torch.enable_grad():
            self.module = copy.deepcopy(module, {id(tensor): tensor for tensor in shared})
        self.named = {name: part for name, part in self.module.named_parameters() if part.requires_grad}
        self.w = flat(self.module)
        for part, view in zip(self.named.values(), self.views(self.w), strict=True):
            part.data = view
        # A part that the user left in eval mode within a training module, such as a frozen backbone, stays so.
        self._trained = [part for part in self.module.modules() if part.training or not module.training]
        norms = [part for part in self.module.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
        self.hooks = [part.register_forward_pre_hook(_without_spread) for part in norms]
        self._constants = {
            name: (buffer, buffer._version)
            for name, buffer in self.module.named_buffers()
            if any(buffer is other for other in shared)
        }

    def views(self, vector: Array) -> list[torch.Tensor]:
        pieces = torch.from_numpy(vector).split([part.numel() for part in self.named.values()])
        return [piece.view(part.shape) for piece, part in zip(pieces, self.named.values(), strict=True)]

    def load(self, w: Array, buffers: State, training: bool) -> None:
        self.w[:] = w
        if buffers:
            for name, buffer in self.module.named_buffers():
                if name in buffers and name not in self._constants:
                    buffer.copy_(torch.from_numpy(buffers[name]))
        for part in self._trained:
            part.training = training

    def buffers(self, names: State) -> State:
        """Copies of the buffers with these names. It is an error if a constant buffer has changed."""
        present = dict(self.module.named_buffers())
        for name, (buffer, version) in self._constants.items():
            if present.get(name) is not buffer or buffer._version != version:
                raise InputError(
                    f"The module has changed its buffer {name!r}, which looked constant. Let it change some buffer of "
                    "that layer in every training step, such as a counter."
                )
        return {name: present[name].detach().numpy().copy() for name in names}
