"""A small ONNX network that tells three classes apart, in several forms, and rows on which it has gone wrong."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession, quantization

CENTRES = 2 * np.random.default_rng(0).normal(size=(3, 4))
NAMES = ["a", "b", "c", "d"]


def drifted(seed=0, rows=300, drift=2.0):
    """Every row has moved towards the first class."""
    labels = np.arange(rows) % 3
    inputs = CENTRES[labels] + np.random.default_rng(seed).normal(0, 0.5, (rows, 4)) + drift * (CENTRES[0] - CENTRES[1])
    return dict(zip(NAMES, inputs.T, strict=True)) | {"y": labels}


def inputs_of(table):
    return np.column_stack([table[name] for name in NAMES]).astype(np.float32)


class _Calibration:
    def __init__(self):
        self._batches = iter([{"x": inputs_of(drifted(drift=drift))} for drift in (0, 2)])

    def get_next(self):
        return next(self._batches, None)


def saved_network(path, form="float", batch="rows", inputs=4, outputs=3):
    """It answers with the nearest centre. `form` is float, softmax, dynamic or static."""
    tensors = {"weight": CENTRES.T[:inputs, :outputs] / 4, "bias": -np.square(CENTRES).sum(axis=1)[:outputs] / 8}
    steps = [("MatMul", ["x", "weight"], ["products"]), ("Add", ["products", "bias"], ["scores"])]
    if form == "static":
        steps = [("Gemm", ["x", "weight", "bias"], ["scores"])]
    steps.append(("Softmax" if form == "softmax" else "Identity", ["scores"], ["out"]))
    graph = helper.make_graph(
        [helper.make_node(*step) for step in steps],
        "nearest",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, inputs])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [batch, outputs])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in tensors.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, doc_string="mine")
    onnx.save(model, path)
    if form == "dynamic":
        quantization.quantize_dynamic(path, path)
    elif form == "static":
        quantization.quantize_static(path, path, _Calibration(), per_channel=True)
    return path


def scores_of(path, table):
    return InferenceSession(path).run(None, {"x": inputs_of(table)})[0]
