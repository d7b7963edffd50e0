"""The built-in models: settings that become a network once the data's shape is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.needs import Offers
from frugalfed.core.network import Network
from frugalfed.data.schema import Schema
from frugalfed.models.dense import DenseNetwork
from frugalfed.tasks.base import Task
from frugalfed.tasks.classification import Parity
from frugalfed.tasks.usual import usual_task


@runtime_checkable
class Model(Protocol):
    """A model's settings, which can build its network for a table's schema."""

    def build(self, schema: Schema) -> Network: ...


def offers_of(model: Model | None, usual: Offers) -> Offers:
    """What a problem offers with this model. One that has no gradients says what it has instead."""
    return replace(getattr(model, "offers", usual), lower_level=usual.lower_level)


def build_network(model: Model, schema: Schema, task: Task | None) -> Network:
    """The model's network for this data, under its usual task or under the user's own."""
    network = model.build(schema)
    if task is not None:
        bound = task.bound(schema)
        if bound.outputs != network.head.outputs:
            raise InputError(f"The loss needs {bound.outputs} outputs, and the model has {network.head.outputs}.")
        network.head = bound
    return network


def _check_softplus(beta: float | None) -> None:
    if beta is not None:
        checks.positive("softplus", beta)


@dataclass(frozen=True, kw_only=True)
class Linear:
    """Softmax regression for classes, and least squares for numbers.

    Args:
        l2: Adds l2/2 ‖w‖² to the loss.
    """

    l2: float = 0.0

    def __post_init__(self) -> None:
        checks.positive("l2", self.l2, or_zero=True)

    def build(self, schema: Schema) -> Network:
        head = usual_task(schema)
        return DenseNetwork([schema.width, head.outputs], head, l2=self.l2)


@dataclass(frozen=True, kw_only=True)
class MLP:
    """Dense layers with ReLU.

    Args:
        hidden: The hidden layers' widths.
        softplus: β, to use ln(1 + e^(βz))/β in place of ReLU.
        l2: Adds l2/2 ‖w‖² to the loss.
    """

    hidden: Sequence[int] = (32,)
    softplus: float | None = None
    l2: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence) or not self.hidden:
            raise SettingError("hidden", f"must be a list of widths, such as [64, 32], not {self.hidden!r}.")
        object.__setattr__(self, "hidden", tuple(self.hidden))
        for width in self.hidden:
            checks.whole("hidden", width)
        _check_softplus(self.softplus)
        checks.positive("l2", self.l2, or_zero=True)

    def build(self, schema: Schema) -> Network:
        head = usual_task(schema)
        return DenseNetwork([schema.width, *self.hidden, head.outputs], head, beta=self.softplus or 0, l2=self.l2)


@dataclass(frozen=True, kw_only=True)
class ReLUNetwork:
    """The FedRZO paper's network, Σ w_q relu(Z_q·u), with squared loss.

    Its targets are ±1: with more than two classes it learns even against odd class index.

    Args:
        neurons: The hidden units.
        softplus: β, to use ln(1 + e^(βz))/β in place of ReLU.
        l2: Adds l2/2 ‖w‖² to the loss.
    """

    neurons: int = 4
    softplus: float | None = None
    l2: float = 0.01

    def __post_init__(self) -> None:
        checks.whole("neurons", self.neurons)
        _check_softplus(self.softplus)
        checks.positive("l2", self.l2, or_zero=True)

    def build(self, schema: Schema) -> Network:
        head = Parity().bound(schema) if schema.classes else usual_task(schema)
        return DenseNetwork([schema.width, self.neurons, 1], head, bias=False, beta=self.softplus or 0, l2=self.l2)
