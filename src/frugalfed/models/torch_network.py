"""A PyTorch module behind the `Network` protocol."""

import copy
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd import forward_ad

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.types import Array, State
from frugalfed.data.schema import Schema
from frugalfed.models.torch_blocks import blocks_of
from frugalfed.models.torch_calling import calling_of, trial_rows
from frugalfed.models.torch_raw import TakingRawRows
from frugalfed.models.torch_replica import Replica, flat
from frugalfed.models.torch_settings import usual_settings
from frugalfed.models.torch_tools import GLOBAL_STATE, drawing_from, one_thread, one_thread_in_a_worker, seeded
from frugalfed.tasks.usual import usual_task

__all__ = ["TorchNetwork", "nn", "seeded", "usual_settings"]


def _with(module: nn.Module, parameters: dict[str, torch.Tensor]) -> Callable[..., Any]:
    return lambda *arguments, **named: torch.func.functional_call(module, parameters, arguments, named)


def _stored(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype != torch.bfloat16 and not tensor.is_complex()


class TorchNetwork(Network):
    """A PyTorch module as a `Network`.

    Each thread works on a replica. All of them share one copy of the frozen weights and the constant buffers.
    """

    @usual_settings()
    def __init__(
        self,
        module: nn.Module,
        schema: Schema,
        shape: tuple[int, ...] | None,
        l2: float,
        make: Callable[[], nn.Module] | None = None,
        width: int | None = None,
    ) -> None:
        try:
            self._module = copy.deepcopy(module).cpu().float()
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"Each thread needs its own copy of the module, and it cannot be copied: {error} "
                "For weight_norm, use the one in torch.nn.utils.parametrizations."
            ) from error
        self._make = make
        self.l2 = float(l2)
        self.head = usual_task(schema)
        modes = {part: part.training for part in self._module.modules()}
        with drawing_from(0):
            self.calling = calling_of(self._module.eval(), schema, width or schema.width, shape)
            rows = trial_rows(schema, width or schema.width)
            self.size, self.last_layer = self._layout(rows)
        self.blocks = blocks_of(self._module)
        for part, mode in modes.items():
            part.training = mode
        self._threads = threading.local()
        self._has_forward_mode = True
        self._has_vmap = True
        self._try_out(rows)
        self.rows_independent &= not self._mixes_rows(rows, jitter=schema.encoded)

    def _layout(self, rows: torch.Tensor) -> tuple[int, slice]:
        """The number of trainable parameters, and the places of the layer that is used last."""
        trained = {name: part for name, part in self._module.named_parameters() if part.requires_grad}
        if not trained:
            raise InputError("The module has no trainable parameters.")
        if complex_ones := [name for name, part in trained.items() if part.is_complex()]:
            raise InputError(f"The parameter {complex_ones[0]!r} is complex. Keep its two parts as real parameters.")
        owners = [name.rpartition(".")[0] for name in trained]
        used: list[str] = []
        hooks = []
        for name, part in self._module.named_modules():
            if name in owners and not isinstance(part, torch.jit.ScriptModule):
                hooks.append(part.register_forward_pre_hook(lambda *_, name=name: used.append(name)))
        self.calling(self._module, rows.clone())
        for hook in hooks:
            hook.remove()
        starts = np.cumsum([0, *(part.numel() for part in trained.values())]).tolist()
        last_owner = (used or owners)[-1]
        place = owners.index(last_owner)
        return starts[-1], slice(starts[place], starts[place + owners.count(last_owner)])

    def _try_out(self, rows: torch.Tensor) -> None:
        """Find whether the module draws noise, and which layers change their buffers in training."""
        self._shared: list[torch.Tensor] = [part for part in self._module.parameters() if not part.requires_grad]
        trial = Replica(self._module, self._shared)
        self._draws_noise: dict[bool, bool] = {}
        for training in (False, True):
            trial.load(trial.w, {}, training)
            with drawing_from(0), torch.no_grad():
                before = torch.get_rng_state()
                self.calling(trial.module, rows.clone())
                self._draws_noise[training] = not torch.equal(before, torch.get_rng_state())
        first = dict(self._module.named_buffers())
        after = dict(trial.module.named_buffers())
        dense = {name: buffer.detach().numpy().copy() for name, buffer in first.items() if _stored(buffer)}
        changing = {
            name.rpartition(".")[0]
            for name, array in dense.items()
            if not np.array_equal(array, after[name].numpy(), equal_nan=True)
        }
        # Only finite numbers can be averaged; a mask of infinities is a constant.
        self.buffers = {
            name: array
            for name, array in dense.items()
            if name.rpartition(".")[0] in changing and np.isfinite(array).all()
        }
        self._constant = [name for name in dense if name not in self.buffers]
        self._shared += [buffer for name, buffer in first.items() if name not in self.buffers]
        normed = any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in self._module.modules())
        self.rows_independent = not (normed or any(self._draws_noise.values()))

    def _mixes_rows(self, rows: torch.Tensor, *, jitter: bool) -> bool:
        """Whether a row's output changes with the other rows of its batch, or with its place there."""
        trial = Replica(self._module, self._shared)
        rng = np.random.default_rng(0)
        # A layer that starts at zero would hide what comes before it.
        trial.load(trial.w + rng.normal(0, 0.1, trial.w.shape).astype(np.float32), {}, False)
        rows = rows[[0, 1, 1]]
        if jitter:
            rows = rows + torch.from_numpy(rng.normal(size=rows.shape)).to(rows.dtype)
        with drawing_from(0), torch.no_grad():
            first = self.calling(trial.module, rows[[0, 1]])[0]
            elsewhere = self.calling(trial.module, rows[[2, 1, 0]])[2]
        # Batches of two sizes are rounded differently, the more so in half precision.
        rounding = max(1e-4, *(4 * torch.finfo(part.dtype).eps for part in _floating(trial.module)))
        return bool((first - elsewhere).abs().max() > rounding * first.abs().max())

    def __copy__(self) -> "TorchNetwork":
        twin = object.__new__(TorchNetwork)
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The threads' replicas stay behind when a network goes to a cluster."""
        return vars(self) | {"_threads": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _threads=threading.local())

    def _replica(self) -> Replica:
        if not hasattr(self._threads, "replica"):
            one_thread_in_a_worker()
            self._threads.replica = Replica(self._module, self._shared)
        return self._threads.replica

    def _loaded(self, w: Array, training: bool) -> Replica:
        replica = self._replica()
        replica.load(w, self.buffers, training)
        return replica

    def _forward(self, module: Callable[..., Any], features: Array, training: bool = False, noise: int = 0) -> Any:
        with drawing_from(noise) if self._draws_noise[training] else nullcontext():
            # A copy, since a module may write into its input.
            return self.calling(module, torch.tensor(features))

    def _backward(self, replica: Replica, outputs: torch.Tensor, slopes: Array, last_layer: bool = False) -> Array:
        total = np.zeros(self.size, np.float32)
        wanted = range(self.size)[self.last_layer if last_layer else slice(None)]
        pairs = [
            (part, view)
            for part, view in zip(replica.named.values(), replica.views(total), strict=True)
            if view.storage_offset() in wanted
        ]
        gradients = torch.autograd.grad(
            outputs, [part for part, _ in pairs], torch.from_numpy(slopes), allow_unused=True
        )
        for (_, view), gradient in zip(pairs, gradients, strict=True):
            if gradient is not None:
                view.copy_(gradient.to_dense())
        return total

    @usual_settings()
    def initial(self, seed: int) -> Array:
        return flat(seeded(self._make, seed) if self._make else self._module)

    @usual_settings()
    def outputs(self, w: Array, features: Array) -> Array:
        with torch.no_grad():
            return self._forward(self._loaded(w, False).module, features).numpy().copy()

    @usual_settings()
    def loss(self, w: Array, features: Array, labels: Array, weights: Array, noise: int, track: bool) -> float:
        replica = self._loaded(w, True)
        with torch.no_grad():
            outputs = self._forward(replica.module, features, True, noise).numpy()
        if track:
            self.buffers = replica.buffers(self.buffers)
        return self.mean_loss(w, outputs, labels, weights)

    @usual_settings()
    def gradient(self, w: Array, features: Array, labels: Array, weights: Array, noise: int) -> tuple[float, Array]:
        replica = self._loaded(w, True)
        with torch.enable_grad():
            outputs = self._forward(replica.module, features, True, noise)
        plain = outputs.detach().numpy()
        slopes = self.head.slopes(plain, labels) * (weights / len(labels))[:, None].astype(np.float32)
        gradient = self._backward(replica, outputs, slopes)
        self.buffers = replica.buffers(self.buffers)
        return self.mean_loss(w, plain, labels, weights), gradient + self.l2 * w if self.l2 else gradient

    @usual_settings()
    def _outputs_and_change(self, w: Array, direction: Array, features: Array) -> tuple[Array, Array]:
        if self._has_forward_mode:
            replica = self._loaded(w, False)
            try:
                with GLOBAL_STATE, torch.no_grad(), forward_ad.dual_level():
                    parts = zip(replica.named.items(), replica.views(direction.astype(np.float32)), strict=True)
                    duals = {name: forward_ad.make_dual(part.detach(), along) for (name, part), along in parts}
                    both = self._forward(_with(replica.module, duals), features)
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
            direction = np.pad(direction[self.last_layer], (self.last_layer.start, self.size - self.last_layer.stop))
        outputs, change = self._outputs_and_change(w, direction, features)
        return (self.head.slopes(outputs, labels) * change).sum(axis=1) + self.l2 * (w @ direction)

    @usual_settings()
    def _sum(self, w: Array, features: Array, labels: Array, last_layer: bool) -> Array:
        replica = self._loaded(w, False)
        with torch.enable_grad():
            outputs = self._forward(replica.module, features)
        total = self._backward(replica, outputs, self.head.slopes(outputs.detach().numpy(), labels), last_layer)
        part = self.last_layer if last_layer else slice(None)
        total[part] += len(labels) * self.l2 * w[part]
        return total

    def values_and_sum(
        self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False
    ) -> tuple[Array, Array]:
        values = self.values(w, direction, features, labels, last_layer=last_layer)
        return values, self._sum(w, features, labels, last_layer)

    @usual_settings()
    def gradient_norms(self, w: Array, features: Array, labels: Array) -> Array:
        if self._has_vmap and not self.l2:
            module = self._loaded(w, False).module
            parameters = {name: part.detach() for name, part in self._replica().named.items()}

            def along(parameters: dict[str, torch.Tensor], row: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
                return self.calling(_with(module, parameters), row[None]).reshape(-1) @ slopes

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

    def constants(self) -> State:
        return {
            name: buffer.detach().numpy() for name, buffer in self._module.named_buffers() if name in self._constant
        }

    @usual_settings()
    def restore_frozen(self, frozen: State) -> None:
        for name, tensor in (*self._module.named_parameters(), *self._module.named_buffers()):
            if name in frozen and name not in self.buffers:
                tensor.data = torch.tensor(frozen[name])
        self._threads = threading.local()

    @usual_settings()
    def trained_module(self, w: Array, raw: Schema | None) -> nn.Module:
        replica = Replica(self._module, [])
        replica.load(w, self.buffers, False)
        for hook in replica.hooks:
            hook.remove()
        return replica.module if raw is None else TakingRawRows(replica.module, self.calling, raw).eval()

    def running(self) -> AbstractContextManager[Any]:
        return one_thread()


def _floating(module: nn.Module) -> list[torch.Tensor]:
    return [part for part in module.parameters() if part.is_floating_point()]
