"""Any `torch.nn.Module` as a model, and LeNet on top of that."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.extras import optional
from frugalfed.core.network import Network
from frugalfed.data.schema import Schema


def torch_adapter() -> ModuleType:
    return optional("frugalfed.models.torch_network", "torch", "A PyTorch model")


@dataclass(frozen=True, eq=False)
class TorchModel:
    """A PyTorch module as a model. Training starts from its weights, and never changes the module itself.

    Args:
        module: Maps a batch of inputs to one output a class, or to one number. Frozen parameters stay as they are.
        input_shape: One row's shape. Left out, images come as (channels, height, width) unless the module takes flat
            rows.
        l2: Adds l2/2 ‖w‖² to the loss.
        reference: `file.py:name`, if the module came from there.
    """

    module: Any
    input_shape: tuple[int, ...] | None = None
    l2: float = 0.0
    reference: str | None = None

    def __post_init__(self) -> None:
        checks.positive("l2", self.l2, or_zero=True)
        if not isinstance(self.module, torch_adapter().nn.Module):
            raise SettingError("module", f"must be a torch.nn.Module, not {self.module!r}.")

    def build(self, schema: Schema) -> Network:
        return torch_adapter().TorchNetwork(self.module, schema, self.input_shape, self.l2)


@dataclass(frozen=True, kw_only=True)
class LeNet:
    """The ODE paper's network: two 5×5 convolutions of 6 and 16 channels with pooling, then 84 units.

    Args:
        l2: Adds l2/2 ‖w‖² to the loss.
    """

    l2: float = 0.0

    def __post_init__(self) -> None:
        checks.positive("l2", self.l2, or_zero=True)

    def build(self, schema: Schema) -> Network:
        if schema.image is None or min(schema.image[1:]) < 16:
            raise SettingError(
                "model", "is lenet, which needs images of at least 16×16 pixels. Use mlp:32 for this data."
            )
        adapter = torch_adapter()
        channels, *sides = schema.image
        # Each convolution takes 4 pixels off a side, and each pooling halves it.
        height, width = (((side - 4) // 2 - 4) // 2 for side in sides)

        @adapter.usual_settings()  # type: ignore[untyped-decorator]
        def make() -> Any:
            nn = adapter.nn
            return nn.Sequential(
                nn.Conv2d(channels, 6, 5),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Conv2d(6, 16, 5),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Linear(16 * height * width, 84),
                nn.ReLU(),
                nn.Linear(84, len(schema.classes) if schema.classes else 1),
            )

        return adapter.TorchNetwork(adapter.seeded(make, 0), schema, schema.image, self.l2, make)
