"""A PyTorch module behind the `Network` protocol."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd import forward_ad

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.types import Array, State
from frugalfed.data.schema import Schema
from frugalfed.models.heads import usual_head

__all__ = ["TorchNetwork", "nn", "seeded"]

# PyTorch has one generator and one forward-mode level for the whole process.
_GLOBAL_STATE = threading.RLock()


@contextmanager
def _noise(seed: int) -> Iterator[None]:
    with _GLOBAL_STATE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


def seeded(make: Callable[[], Any], seed: int) -> Any:
    """Call `make` under a seed, leaving PyTorch's own generator as it was."""
    with _noise(seed):
        return make()


def _flat(module: nn.Module) -> Array:
    return torch.cat([part.detach().reshape(-1) for part in module.parameters() if part.requires_grad]).numpy()


class _Replica:
    """One thread's copy of the module, whose trainable parameters are views of one vector."""

    def __init__(self, module: nn.Module) -> None:
        self.module = copy.deepcopy(module)
        self.named = {name: part for name, part in self.module.named_parameters() if part.requires_grad}
        self.w = _flat(self.module)
        for part, view in zip(self.named.values(), self.views(self.w), strict=True):
            part.data = view
        self._norms = [part for part in self.module.modules() if isinstance(part, nn.BatchNorm1d)]
        # A part that the user left in eval mode within a training module, such as a frozen backbone, stays so.
        self._trained = [part for part in self.module.modules() if part.training or not module.training]

    def views(self, vector: Array) -> list[torch.Tensor]:
        pieces = torch.from_numpy(vector).split([part.numel() for part in self.named.values()])
        return [piece.view(part.shape) for piece, part in zip(pieces, self.named.values(), strict=True)]

    def load(self, w: Array, buffers: State, training: bool, rows: int) -> None:
        self.w[:] = w
        for name, value in buffers.items():
            self.module.get_buffer(name).copy_(torch.from_numpy(value))
        for part in self._trained:
            part.training = training and not (
                rows == 1 and part in self._norms
            )  # One row has no spread to normalise by.

    def buffers(self) -> State:
        return {name: value.detach().numpy().copy() for name, value in self.module.named_buffers()}


class TorchNetwork(Network):
    def __init__(
        self,
        module: nn.Module,
        schema: Schema,
        shape: tuple[int, ...] | None,
        l2: float,
        make: Callable[[], nn.Module] | None = None,
    ) -> None:
        try:
            self._module = copy.deepcopy(module).cpu().float()
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"Each thread needs its own copy of the module, and it cannot be copied: {error} "
                "For weight_norm, use the one in torch.nn.utils.parametrizations."
            ) from error
        self._make, self.l2 = make, float(l2)
        self.head = usual_head(schema.classes)
        self._shape = self._input_shape([shape] if shape else [schema.image, (schema.width,)], schema.width)
        sizes = {name: part.numel() for name, part in self._module.named_parameters() if part.requires_grad}
        if not sizes:
            raise InputError("The module has no trainable parameters.")
        self.size = sum(sizes.values())
        owner = list(sizes)[-1].rpartition(".")[0]
        self.last_layer = slice(
            self.size - sum(size for name, size in sizes.items() if name.rpartition(".")[0] == owner), self.size
        )
        self._threads = threading.local()
        self._has_forward_mode = self._has_vmap = True
        # Only finite numbers can be averaged; a mask of infinities is a constant.
        self.buffers = {name: value for name, value in self._replica().buffers().items() if np.isfinite(value).all()}
        self._draws_noise = {training: self._draws(training) for training in (False, True)}
        normed = any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in self._module.modules())
        self.rows_independent = not (normed or any(self._draws_noise.values()))

    def __copy__(self) -> "TorchNetwork":
        twin = object.__new__(TorchNetwork)
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The threads' replicas stay behind when a network goes to a cluster."""
        return vars(self) | {"_threads": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _threads=threading.local())

    def _input_shape(self, candidates: list[Any], width: int) -> tuple[int, ...]:
        complaint = ""
        for shape in filter(None, candidates):
            try:
                with _noise(0), torch.no_grad():
                    training = {part: part.training for part in self._module.modules()}
                    try:
                        out = self._module.eval()(torch.zeros(2, width).view(2, *shape))
                    finally:
                        for part, mode in training.items():
                            part.training = mode
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                complaint = f"cannot take a batch of shape {(2, *shape)}: {error}"
                continue
            if isinstance(out, torch.Tensor) and out.shape[0] == 2 and out.numel() == 2 * self.head.outputs:
                return tuple(shape)
            given = f"shape {tuple(out.shape)}" if isinstance(out, torch.Tensor) else f"a {type(out).__name__}"
            complaint = f"gives {given} for a batch of 2, where a tensor of shape (2, {self.head.outputs}) is needed"
        raise InputError(f"The module {complaint}.")

    def _draws(self, training: bool) -> bool:
        replica = self._loaded(_flat(self._module), training, 2)
        with _noise(0), torch.no_grad():
            before = torch.get_rng_state()
            replica.module(torch.zeros(2, *self._shape))
            return not torch.equal(before, torch.get_rng_state())

    def _replica(self) -> _Replica:
        if not hasattr(self._threads, "replica"):
            if threading.current_thread().name.startswith("frugalfed"):
                torch.set_num_threads(1)  # OpenMP keeps this count for each thread apart.
            self._threads.replica = _Replica(self._module)
        return self._threads.replica

    def _loaded(self, w: Array, training: bool, rows: int) -> _Replica:
        replica = self._replica()
        replica.load(w, self.buffers, training, rows)
        return replica

    def _forward(self, module: Callable[..., Any], features: Array, training: bool = False, noise: int = 0) -> Any:
        with _noise(noise) if self._draws_noise[training] else nullcontext():
            # A copy, since a module may write into its input.
            return module(torch.tensor(features).view(len(features), *self._shape)).reshape(len(features), -1)

    def _backward(self, replica: _Replica, outputs: torch.Tensor, slopes: Array, last_layer: bool = False) -> Array:
        total = np.zeros(self.size, np.float32)
        first = self.last_layer.start if last_layer else 0
        pairs = [
            (part, view)
            for part, view in zip(replica.named.values(), replica.views(total), strict=True)
            if view.storage_offset() >= first
        ]
        found = torch.autograd.grad(outputs, [part for part, _ in pairs], torch.from_numpy(slopes), allow_unused=True)
        for (_, view), gradient in zip(pairs, found, strict=True):
            if gradient is not None:
                view.copy_(gradient)
        return total

    def _track(self, replica: _Replica) -> None:
        if self.buffers:
            self.buffers = {name: value for name, value in replica.buffers().items() if name in self.buffers}

    def initial(self, seed: int) -> Array:
        return _flat(seeded(self._make, seed) if self._make else self._module)

    def outputs(self, w: Array, features: Array) -> Array:
        with torch.no_grad():
            return self._forward(self._loaded(w, False, len(features)).module, features).numpy().copy()

    def loss(self, w: Array, features: Array, labels: Array, weights: Array, noise: int, track: bool) -> float:
        replica = self._loaded(w, True, len(features))
        with torch.no_grad():
            outputs = self._forward(replica.module, features, True, noise).numpy()
        if track:
            self._track(replica)
        return self.mean_loss(w, outputs, labels, weights)

    def gradient(self, w: Array, features: Array, labels: Array, weights: Array, noise: int) -> tuple[float, Array]:
        replica = self._loaded(w, True, len(features))
        with torch.enable_grad():
            outputs = self._forward(replica.module, features, True, noise)
        plain = outputs.detach().numpy()
        slopes = self.head.slopes(plain, labels) * (weights / len(labels))[:, None].astype(np.float32)
        gradient = self._backward(replica, outputs, slopes)
        self._track(replica)
        return self.mean_loss(w, plain, labels, weights), gradient + self.l2 * w if self.l2 else gradient

    def _outputs_and_change(self, w: Array, direction: Array, features: Array) -> tuple[Array, Array]:
        if self._has_forward_mode:
            replica = self._loaded(w, False, len(features))
            try:
                with _GLOBAL_STATE, torch.no_grad(), forward_ad.dual_level():
                    parts = zip(replica.named.items(), replica.views(direction.astype(np.float32)), strict=True)
                    duals = {name: forward_ad.make_dual(part.detach(), along) for (name, part), along in parts}
                    both = self._forward(lambda x: torch.func.functional_call(replica.module, duals, x), features)
                    outputs, change = forward_ad.unpack_dual(both)
                    return outputs.numpy(), np.zeros(outputs.shape, np.float32) if change is None else change.numpy()
            except (NotImplementedError, RuntimeError):
                self._has_forward_mode = False
        # Some operations have no forward mode. Two forward passes give a central difference instead.
        reach = 1e-3 * (1 + np.linalg.norm(w)) / max(float(np.linalg.norm(direction)), 1e-30)
        high, low = (self.outputs(w + side * np.float32(reach) * direction, features) for side in (1, -1))
        return (high + low) / 2, (high - low) / (2 * reach)

    def values(self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False) -> Array:
        if last_layer:
            direction = np.concatenate([np.zeros(self.last_layer.start, np.float32), direction[self.last_layer]])
        outputs, change = self._outputs_and_change(w, direction, features)
        return (self.head.slopes(outputs, labels) * change).sum(axis=1) + self.l2 * (w @ direction)

    def _sum(self, w: Array, features: Array, labels: Array, last_layer: bool) -> Array:
        replica = self._loaded(w, False, len(features))
        with torch.enable_grad():
            outputs = self._forward(replica.module, features)
        total = self._backward(replica, outputs, self.head.slopes(outputs.detach().numpy(), labels), last_layer)
        part = self.last_layer if last_layer else slice(None)
        total[part] += len(labels) * self.l2 * w[part]
        return total

    def values_and_sum(
        self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False
    ) -> tuple[Array, Array]:
        return self.values(w, direction, features, labels, last_layer=last_layer), self._sum(
            w, features, labels, last_layer
        )

    def gradient_norms(self, w: Array, features: Array, labels: Array) -> Array:
        if self._has_vmap and not self.l2:
            module = self._loaded(w, False, len(features)).module
            parameters = {name: part.detach() for name, part in self._replica().named.items()}

            def along(parameters: dict[str, torch.Tensor], row: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
                return torch.func.functional_call(module, parameters, row.view(1, *self._shape)).reshape(-1) @ slopes

            slopes = torch.from_numpy(self.head.slopes(self.outputs(w, features), labels))
            try:
                each = torch.vmap(torch.func.grad(along), (None, 0, 0))(parameters, torch.tensor(features), slopes)
                return np.sqrt(sum(part.reshape(len(labels), -1).square().sum(1).numpy() for part in each.values()))
            except (NotImplementedError, RuntimeError):
                self._has_vmap = False
        return np.array(
            [np.linalg.norm(self._sum(w, features[[row]], labels[[row]], False)) for row in range(len(labels))]
        )

    def with_buffers(self, buffers: State) -> "TorchNetwork":
        twin = copy.copy(self)
        twin.buffers = buffers
        return twin

    def frozen(self) -> State:
        return {name: part.detach().numpy() for name, part in self._module.named_parameters() if not part.requires_grad}

    def restore_frozen(self, frozen: State) -> None:
        for name, value in frozen.items():
            self._module.get_parameter(name).data = torch.tensor(value)
        self._threads = threading.local()

    def trained_module(self, w: Array) -> nn.Module:
        replica = _Replica(self._module)
        replica.load(w, self.buffers, False, 0)
        return replica.module

    @contextmanager
    def running(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
