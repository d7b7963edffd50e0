"""An ONNX file as a model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import ClassVar

from frugalfed.core.errors import SettingError
from frugalfed.core.extras import optional
from frugalfed.core.needs import Offers
from frugalfed.core.network import Network
from frugalfed.data.schema import Schema


@dataclass(frozen=True)
class OnnxModel:
    """A network in an ONNX file, of which some float tensors are tuned. onnxruntime runs it, so it may be quantised.

    The network gets the table's columns in their order and in your units. The file is never changed: `export` writes
    the tuned one.

    Args:
        path: The file. It has one input, and its first float output has a score for each class, or one number.
        train: The names of the tensors to tune, in which `*` stands for any text.

    Example:
        ff.Learning(ff.read_table("digits.csv", "digit", encode=False), ff.OnnxModel("net.onnx", train=["*bias*"]))
    """

    offers: ClassVar[Offers] = Offers()

    path: str | PathLike[str]
    _: KW_ONLY
    train: Sequence[str] = ("*bias*",)

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | PathLike) or not str(self.path):
            raise SettingError("model", "needs the path of an ONNX file, as in onnx:FILE.")
        object.__setattr__(self, "path", str(Path(self.path).resolve()))
        patterns = self.train.split(",") if isinstance(self.train, str) else self.train
        if not (isinstance(patterns, Sequence) and patterns and all(isinstance(entry, str) for entry in patterns)):
            raise SettingError(
                "train", f"must be a list of tensors' names, such as ['*bias*'], not {self.train!r:.80}."
            )
        object.__setattr__(self, "train", tuple(patterns))

    def build(self, schema: Schema) -> Network:
        module = optional("frugalfed.models.onnx_network", "onnxruntime", "An ONNX model")
        return module.OnnxNetwork(Path(self.path), self.train, schema)
