"""A dense model as an ONNX graph that takes raw columns. docs/judging.md describes its inputs and outputs."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.extras import optional
from frugalfed.core.notices import some_of, warn
from frugalfed.core.release import RELEASE
from frugalfed.data.missing_codes import code_key, codes_of
from frugalfed.data.schema import Category, Number
from frugalfed.exports.tuned_onnx import write_tuned
from frugalfed.io.names import MISSING, category_key
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.trained import TrainedModel
from frugalfed.storage.arrays import write_atomically
from frugalfed.tasks.classification import Parity
from frugalfed.tasks.counts import LARGEST_OUTPUT

# Operator sets with their file formats: the first with regular expressions, and an old one that suffices for numbers.
_FOR_CATEGORIES = (20, 9)
_FOR_NUMBERS = (13, 7)
_ML = "ai.onnx.ml"
_OUTPUTS = ("prediction", "probabilities")
# Patterns keep to what both RE2 and Python read, since ONNX's runtimes differ. This is what Python calls white space.
_SPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"


def _character_pattern(character: str) -> str:
    if character == " ":
        return f"{_SPACE}+"
    return rf"\x{ord(character):02x}" if character.isascii() and not character.isalnum() else character


def _pattern(key: str) -> str:
    """A regular expression for the cells with this `category_key`. It allows for case, spacing and trailing zeros."""
    if re.fullmatch(r"-?\d+", key):
        plus = "" if key[0] == "-" else r"\+?"
        body = plus + key + r"([.,]0{1,2}|[.,]0{4,})?"
    elif re.fullmatch(r"-?\d+\.\d+", key):
        body = key.replace(".", r"\.") + "0*"
    else:
        flags = "i" if len(key) > 1 else ""
        characters = "".join(map(_character_pattern, key))
        full_stop = r"\.?" if key[-1].isalpha() else ""
        body = f"(?{flags}:{characters}){full_stop}"
    return f"{_SPACE}*{body}{_SPACE}*"


class _Graph:
    """An ONNX graph that is being built. Calling it adds an operator. An input that is not a name is a constant."""

    def __init__(self, onnx: Any, taken: list[str]) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # It has more underscores than any column's name begins with, so inner names never clash with those.
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in taken))

    def _name(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        self.constants.append(
            self.onnx.numpy_helper.from_array(np.asarray(given), f"{self._prefix}c{len(self.constants)}")
        )
        return self.constants[-1].name

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, list(map(self._name, inputs)), [name], **attributes))
        return name

    def floats(self, value: str) -> str:
        return self("Cast", value, to=self.onnx.TensorProto.FLOAT)

    def port(self, name: str, kind: str, *shape: int) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, getattr(self.onnx.TensorProto, kind), ["rows", *shape])


def _one_hot(graph: _Graph, column: Category) -> str:
    """A spelling that training saw is looked up. ONNX cannot normalise text, so any other is matched by a pattern."""
    places = {key: place for place, key in enumerate(column.categories)}
    decomposed = [unicodedata.normalize("NFD", key) for key in column.categories]
    words = [*column.categories, *decomposed, *(column.spellings or ())]
    seen = {word: places[category_key(word)] for word in words if category_key(word) in places}
    # The operator needs at least one word. The empty one stands for no category.
    seen[""] = len(places)
    lookup: dict[str, Any] = {"keys_strings": list(seen), "values_int64s": list(seen.values()), "default_int64": -1}
    place = graph("LabelEncoder", column.name, domain=_ML, **lookup)
    blanks = "|".join("".join(map(_character_pattern, word)) for word in sorted(MISSING))
    blank = graph("RegexFullMatch", column.name, pattern=f"{_SPACE}*(?i:{blanks}){_SPACE}*")
    unseen = graph("And", graph("Equal", place, np.int64(-1)), graph("Not", blank))
    alike = graph("Concat", *(graph("RegexFullMatch", column.name, pattern=_pattern(key)) for key in places), axis=1)
    return graph.floats(graph("Or", graph("Equal", place, np.arange(len(places))), graph("And", unseen, alike)))


def _encoded(graph: _Graph, column: Number | Category, codes: list[str]) -> list[str]:
    if isinstance(column, Category):
        return [_one_hot(graph, column)]
    blank = graph("IsNaN", column.name)
    for code in map(code_key, codes):
        if isinstance(code, float):
            blank = graph("Or", blank, graph("Equal", column.name, code))
    centred = graph("Sub", column.name, float(column.mean))
    scaled = graph("Div", centred, float(column.scale))
    clipped = graph("Clip", scaled, -1e30, 1e30)
    inputs = [graph.floats(graph("Where", blank, 0.0, clipped))]
    if column.flagged:
        inputs.append(graph.floats(blank))
    return inputs


def _outputs(graph: _Graph, model: TrainedModel, network: DenseNetwork) -> str:
    inputs = [
        value
        for column in model.schema.columns
        for value in _encoded(graph, column, codes_of(model.schema.missing, column.name))
    ]
    value = graph("Concat", *inputs, axis=1)
    beta = np.float32(network.beta)
    for number, (weights, biases) in enumerate(network.layers(model.parameters)):
        if number:
            value = graph("Div", graph("Softplus", graph("Mul", value, beta)), beta) if beta else graph("Relu", value)
        operands = (weights, biases) if network.bias else (weights,)
        value = graph("Gemm", value, *operands, transB=1)
    return value


def _answers(graph: _Graph, model: TrainedModel, outputs: str) -> list[Any]:
    label = model.schema.label
    prediction, probabilities = _OUTPUTS
    if not model.classes:
        numbers = graph("Cast", graph("Squeeze", outputs, np.array([1])), to=graph.onnx.TensorProto.DOUBLE)
        if model.task.is_exponential:
            at_zero = float(model.answers(np.zeros((1, 1)))[0])
            graph("Mul", graph("Exp", graph("Min", numbers, LARGEST_OUTPUT)), at_zero, name=prediction)
        else:
            graph("Add", graph("Mul", numbers, float(label.scale)), float(label.mean), name=prediction)
        return [graph.port(prediction, "DOUBLE")]
    if isinstance(model.network.head, Parity):
        zero, half, one = np.array([0, 0.5, 1], np.float32)
        odd = graph("Clip", graph("Add", graph("Mul", outputs, half), half), zero, one)
        graph("Concat", graph("Sub", one, odd), odd, axis=1, name=probabilities)
    else:
        graph("Softmax", outputs, axis=1, name=probabilities)
    labels = model.labels
    kind = {"b": "BOOL", "i": "INT64"}.get(labels.dtype.kind, "STRING")
    places = graph("ArgMax", probabilities, axis=1, keepdims=0)
    graph("Gather", labels.astype(object) if kind == "STRING" else labels, places, name=prediction)
    return [graph.port(prediction, kind), graph.port(probabilities, "FLOAT", len(labels))]


def _exportable(model: TrainedModel | None, path: Path) -> tuple[TrainedModel, DenseNetwork]:
    if model is None:
        raise InputError("A black box has an answer, x, and no model to export.")
    if model.schema.text:
        raise InputError(f"The text column {some_of(model.schema.text)} and its pretrained model cannot be exported.")
    if model.network.named_parameters(model.parameters):
        raise InputError("A formula is your own code, so it cannot be exported. Its fit is in `parameters`.")
    if not isinstance(model.network, DenseNetwork):
        raise InputError("A PyTorch model cannot be exported here. Give model.module(raw=True) to torch.onnx.export.")
    if not (model.task.has_usual_answers or model.task.is_exponential):
        raise InputError(f"The task {type(model.task).__name__} makes its own answers, which cannot be exported.")
    for column in model.schema.columns:
        if isinstance(column, Category) and column.buckets:
            raise InputError(f"Column {column.name!r} cannot be exported, since a private run hashes its categories.")
        if column.name in _OUTPUTS:
            raise InputError(f"Column {column.name!r} cannot be exported, since an output has that name. Rename it.")
    return model, model.network


def write_onnx(given: TrainedModel | None, path: Path) -> None:
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise InputError(f"{path} exists and is not an ONNX file, so it is not overwritten. Name an .onnx file.")
    if given and hasattr(given.network, "file"):
        write_tuned(given, path)
        return
    model, network = _exportable(given, path)
    onnx = optional("onnx", "onnx", "Exporting")
    columns = model.schema.columns
    if dates := [column.name for column in columns if isinstance(column, Number) and column.date]:
        warn(f"ONNX has no dates, so give {some_of(dates)} as seconds since 1970.")
    categorical = [column for column in columns if isinstance(column, Category)]
    if unknown := [
        column.name for column in categorical if column.spellings is None and not "".join(column.categories).isascii()
    ]:
        warn(f"This run did not keep how {some_of(unknown)} was spelt. Normalise such text by NFKC for the export.")
    opset, ir_version = _FOR_CATEGORIES if categorical else _FOR_NUMBERS
    operator_sets = {"": opset} | ({_ML: 2} if categorical else {})
    graph = _Graph(onnx, [column.name for column in columns])
    outputs = _answers(graph, model, _outputs(graph, model, network))
    inputs = [graph.port(column.name, "DOUBLE" if isinstance(column, Number) else "STRING", 1) for column in columns]
    exported = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "frugalfed", inputs, outputs, graph.constants),
        opset_imports=[onnx.helper.make_opsetid(*entry) for entry in operator_sets.items()],
        ir_version=ir_version,
        producer_name="frugalfed",
        producer_version=RELEASE,
    )
    onnx.helper.set_model_props(exported, {"label": model.schema.label.name, "classes": json.dumps(model.classes)})
    onnx.checker.check_model(exported)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, exported.SerializeToString())
