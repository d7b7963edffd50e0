"""Run an ONNX file with onnxruntime, on flat rows and with new values for some of its tensors."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array, State

_INPUT_TYPES = {
    f"tensor({name})": np.dtype({"float": "float32", "double": "float64"}.get(name, name))
    for name in ("float", "double", "float16", "uint8", "int8", "int32", "int64")
}
_FLOAT_OUTPUTS = ("tensor(float)", "tensor(double)", "tensor(float16)")
_FATAL_ONLY = 4


def _first_line(error: Exception) -> str:
    return str(error).strip().splitlines()[0][:300]


class Session:
    """An inference session on one thread. Several threads may call it at once.

    Attributes:
        output: The name of the output that is used.
        overridable: The tensors that it takes new values for.
        batches: Whether it runs several rows together.
    """

    def __init__(self, content: bytes, path: Path, width: int, image: tuple[int, ...] | None) -> None:
        self._path = path
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Its errors are raised too, and it would warn of each tensor that can be overridden.
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"onnxruntime cannot load {path}: {_first_line(error)}") from error
        self.overridable = {tensor.name for tensor in self._session.get_overridable_initializers()}
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES:
            found = some_of([f"{given.name}: {given.type}" for given in inputs])
            raise InputError(f"{path} must have one input, a tensor of numbers, and it has {found}.")
        outputs = [output.name for output in self._session.get_outputs() if output.type in _FLOAT_OUTPUTS]
        if not outputs:
            raise InputError(f"{path} has no output that is a tensor of floats.")
        self.output = outputs[0]
        self._input = inputs[0].name
        self._type = _INPUT_TYPES[inputs[0].type]
        batch, *sides = inputs[0].shape or [None]
        self._batch = batch if isinstance(batch, int) and batch > 0 else None
        self.batches = self._batch != 1
        self._shape = self._row_shape(sides, width, image)

    def _row_shape(self, sides: list[Any], width: int, image: tuple[int, ...] | None) -> tuple[int, ...]:
        known = [side if isinstance(side, int) and side > 0 else -1 for side in sides]
        if known.count(-1) > 1 and image and len(image) == len(known):
            return image
        fixed = abs(math.prod(known))
        if known.count(-1) > 1 or (width % fixed if -1 in known else width != fixed):
            raise InputError(
                f"{self._path} takes rows of shape {sides}, and the data has {width:,} columns. Drop those that it "
                "does not take. If constant ones were left out, read the table with encode=False."
            )
        return tuple(width // fixed if side == -1 else side for side in known)

    def __call__(self, tensors: State, rows: Array) -> Array:
        """A flat row of outputs for each of the rows."""
        if self._type.kind != "f":
            limits = np.iinfo(self._type)
            rows = np.rint(rows).clip(limits.min, limits.max)
        rows = rows.astype(self._type, copy=False).reshape(len(rows), *self._shape)
        if self._batch is None:
            return self._run(tensors, rows)
        padded = np.resize(rows, (len(rows) + -len(rows) % self._batch, *self._shape))
        batches = np.split(padded, len(padded) // self._batch)
        return np.concatenate([self._run(tensors, batch) for batch in batches])[: len(rows)]

    def _run(self, tensors: State, batch: Array) -> Array:
        try:
            (outputs,) = self._session.run([self.output], tensors | {self._input: batch})
            return outputs.reshape(len(batch), -1)
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self._path}: {_first_line(error)}") from error
