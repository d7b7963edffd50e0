"""Read and change an ONNX file with protobuf alone, which onnxruntime brings, so that a device needs nothing more."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array

FLOAT = 1
# Before this version of the format, every initializer is a constant.
_FIRST_WITH_OVERRIDES = 4
_EXTERNAL = 1
# The fields that are used here, as onnx.proto numbers them. A star marks a list. Protobuf keeps all others as they are.
_FIELDS = {
    "Model": {"ir_version": (1, "int64"), "graph": (7, "Graph")},
    "Graph": {"node": (1, "*Node"), "initializer": (5, "*Tensor"), "input": (11, "*Value"), "output": (12, "*Value")},
    "Node": {"input": (1, "*string"), "output": (2, "*string"), "op_type": (4, "string")},
    "Tensor": {
        "dims": (1, "*int64"),
        "data_type": (2, "int32"),
        "float_data": (4, "*float"),
        "name": (8, "string"),
        "raw_data": (9, "bytes"),
        "data_location": (14, "int32"),
    },
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "*Dimension")},
    "Dimension": {"dim_value": (1, "int64")},
}


@cache
def _model_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for name, fields in _FIELDS.items():
        described = file.message_type.add(name=name)
        for field_name, (number, spelt) in fields.items():
            kind = spelt.lstrip("*")
            label = field.LABEL_OPTIONAL if kind == spelt else field.LABEL_REPEATED
            typed = {"type_name": kind} if kind in _FIELDS else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


class OnnxFile:
    """An ONNX model in memory.

    Attributes:
        tensors: Its initializers by name. Those are the tensors that it stores, such as weights.
    """

    def __init__(self, content: bytes, path: Path) -> None:
        try:
            self._model = _model_class().FromString(content)
        except message.DecodeError:
            raise InputError(f"{path} is not an ONNX file, or is damaged.") from None
        self._graph = self._model.graph
        if not self._graph.output:
            raise InputError(f"{path} is not an ONNX file, or is damaged.")
        self.tensors = {tensor.name: tensor for tensor in self._graph.initializer}
        if external := [name for name, tensor in self.tensors.items() if tensor.data_location == _EXTERNAL]:
            raise InputError(
                f"{path} keeps {external[0]!r} in another file. Make it one file, with onnx.save(onnx.load(OLD), NEW)."
            )

    def content(self) -> bytes:
        return self._model.SerializeToString()

    def values(self, name: str) -> Array:
        tensor = self.tensors[name]
        flat = np.frombuffer(tensor.raw_data, "<f4") if tensor.raw_data else np.array(tensor.float_data, np.float32)
        return flat.reshape(tuple(tensor.dims))

    def store(self, name: str, values: Array) -> None:
        self.tensors[name].ClearField("float_data")
        self.tensors[name].raw_data = values.astype("<f4").tobytes()

    def make_overridable(self, names: list[str]) -> None:
        """onnxruntime takes new values for just those initializers that are also among the graph's inputs."""
        self._model.ir_version = max(self._model.ir_version, _FIRST_WITH_OVERRIDES)
        inputs = {value.name for value in self._graph.input}
        for name in names:
            if name not in inputs:
                shape = {"dim": [{"dim_value": size} for size in self.tensors[name].dims]}
                self._graph.input.add(name=name, type={"tensor_type": {"elem_type": FLOAT, "shape": shape}})

    def operators(self) -> set[str]:
        return {node.op_type for node in self._graph.node}

    def constants(self) -> list[str]:
        """The tensors that operators hold, which are no initializers."""
        return [name for node in self._graph.node if node.op_type == "Constant" for name in node.output]

    def last_operator(self, output: str, skipping: tuple[str, ...]) -> str | None:
        """The operator that makes an output, apart from some that only hand it on."""
        makers = {name: node for node in self._graph.node for name in node.output}
        node = makers.get(output)
        while node is not None and node.op_type in skipping:
            node = makers.get(node.input[0])
        return node and node.op_type
