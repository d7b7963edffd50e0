"""A module that is trained by scalars alone, with one copy of its weights and no other array of that size."""

import gc
import itertools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from frugalfed.core.network import Head, TextReader
from frugalfed.core.seeds import key_of
from frugalfed.core.types import Array, Metrics
from frugalfed.kernels.replay import add_directions
from frugalfed.models.torch_settings import usual_settings
from frugalfed.models.torch_tools import digest_of, one_thread, one_thread_in_a_worker
from frugalfed.models.values_only import ValuesOnlyNetwork

_NOTHING = np.empty(0, np.float32)
# Progress is reported after at most so many texts.
_TEXTS_AT_ONCE = 64


def _add(tensor: torch.Tensor, start: int, key: int, first: int, amounts: Array) -> torch.Tensor:
    """Add multiples of the random directions to a tensor, in place. `start` is its place among all the parameters."""
    if tensor.is_cpu:
        add_directions(tensor.numpy().reshape(-1), start, key, first, amounts)
        return tensor
    return tensor.add_(_add(torch.zeros(tensor.shape), start, key, first, amounts).to(tensor.device))


def _starts(module: nn.Module) -> list[tuple[nn.Parameter, int]]:
    parts = list(module.parameters())
    return list(zip(parts, itertools.accumulate((part.numel() for part in parts), initial=0), strict=False))


class _Shifted(nn.Module):
    """A function as a module, which is what `parametrize` takes."""

    def __init__(self, shift: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.forward = shift


class LoggedNetwork(ValuesOnlyNetwork):
    """A network whose `w` is a log: the key of its random directions, and then every scalar step so far.

    When the log grows, the new steps are added to the weights. For any other log the weights are loaded anew.
    A trial step never touches the weights. Each layer gets a moved copy as it is used, so nothing has to be undone.
    """

    stores_scalar_log = True

    def __init__(self, make: Callable[[], nn.Module], head: Head, reader: TextReader) -> None:
        self._make = make
        self.head = head
        self.reader = reader
        self.buffers = {}
        self._lock = threading.RLock()
        self._trial = _NOTHING
        self._report: Callable[[Metrics], None] | None = None
        self._texts_read = 0
        self._module: nn.Module | None = None
        module = self._load()
        self.size = sum(part.numel() for part, _ in self._parts)
        self._digest = digest_of(module) + reader.digest

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_module": None, "_parts": [], "_lock": None, "_report": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @usual_settings()
    def _load(self) -> nn.Module:
        self._module = None
        self._parts: list[tuple[nn.Parameter, int]] = []
        self._applied = _NOTHING
        # Earlier weights are in a cycle of references, and would stay beside the new ones.
        gc.collect()
        module = self._make()
        self._parts = _starts(module)
        starts = {id(part): start for part, start in self._parts}
        for layer in list(module.modules()):
            for name, part in list(layer.named_parameters(recurse=False)):
                part.data = part.data.contiguous()
                if type(layer) is nn.Embedding:
                    layer.register_forward_hook(partial(self._moved_rows, starts[id(part)]))
                else:
                    parametrize.register_parametrization(
                        layer, name, _Shifted(partial(self._moved, starts[id(part)])), unsafe=True
                    )
        self._module = module
        return module

    def _add_trial(self, tensor: torch.Tensor, start: int) -> torch.Tensor:
        return _add(tensor, start, int(self._applied[0]), len(self._applied) - 1, self._trial)

    def _moved(self, start: int, weights: torch.Tensor) -> torch.Tensor:
        return self._add_trial(weights.clone(), start) if self._trial.any() else weights

    def _moved_rows(
        self, start: int, table: nn.Embedding, inputs: tuple[torch.Tensor], embedded: torch.Tensor
    ) -> torch.Tensor:
        """Move only the rows that were looked up, since the table may be a third of the model."""
        if not self._trial.any():
            return embedded
        ids, places = inputs[0].unique(return_inverse=True)
        rows = table.weight[ids].cpu()
        for row, number in zip(rows, ids.tolist(), strict=True):
            self._add_trial(row, start + number * table.embedding_dim)
        return rows.to(embedded.device)[places]

    def _following(self, w: Array) -> nn.Module:
        """The module, with its weights brought up to the log `w`."""
        module = self._module
        if module is None or not np.array_equal(self._applied, w[: len(self._applied)]):
            del module
            module = self._load()
        done = max(len(self._applied), 1)
        if done < len(w):
            for part, start in self._parts:
                _add(part.data, start, int(w[0]), done - 1, w[done:])
        self._applied = w
        return module

    def initial(self, seed: int) -> Array:
        return np.array([key_of(seed, "directions") % 2**24], np.float32)

    def outputs(self, w: Array, features: Array, trial: Array = _NOTHING) -> Array:
        """With a `trial`, as if those scalars followed `w`."""
        with self._lock, usual_settings(), torch.no_grad():
            one_thread_in_a_worker()
            module = self._following(w)
            self._trial = trial
            try:
                parts = np.split(features, range(_TEXTS_AT_ONCE, len(features), _TEXTS_AT_ONCE))
                return np.concatenate([self._forward(module, part) for part in parts])
            finally:
                self._trial = _NOTHING

    def _forward(self, module: nn.Module, features: Array) -> Array:
        outputs = module(torch.tensor(features, device=self._parts[0][0].device)).cpu().numpy()
        self._texts_read += len(features)
        if self._report:
            self._report({"texts_read": self._texts_read})
        return outputs

    def report_work_to(self, report: Callable[[Metrics], None]) -> None:
        self._report = report

    def digest(self) -> str:
        return self._digest

    @usual_settings()
    def trained_module(self, w: Array, raw: object) -> nn.Module:
        module = self._make()
        for part, start in _starts(module):
            _add(part.data, start, int(w[0]), 0, w[1:])
        return module

    def running(self) -> AbstractContextManager[Any]:
        return one_thread()
