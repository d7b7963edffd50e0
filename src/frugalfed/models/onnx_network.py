"""An ONNX file behind the `Network` protocol."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import some_of, warn
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, State
from frugalfed.data.encoder import Encoder
from frugalfed.data.schema import Number, Schema
from frugalfed.models.onnx_file import FLOAT, OnnxFile
from frugalfed.models.onnx_session import Session
from frugalfed.models.values_only import ValuesOnlyNetwork
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.regression import Regression
from frugalfed.tasks.usual import usual_task

_HANDING_ON = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "QuantizeLinear", "DequantizeLinear")
# These round all of a batch's rows on a scale that its largest value sets.
_MIXING_ROWS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
# The least change of each parameter that shows through the rounding of a quantised network.
_LEAST_NUDGE = 0.01
_TINY = 1e-30


def _matching(pattern: str, names: Any) -> list[str]:
    """Exporters put brackets in names, so only `*` and `?` are special."""
    return [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]


def _chosen(file: OnnxFile, patterns: Sequence[str], path: Path) -> list[str]:
    """The tensors to tune, in the file's order."""
    floats = [name for name, tensor in file.tensors.items() if tensor.data_type == FLOAT and math.prod(tensor.dims)]
    others = [name for name in (*file.tensors, *file.constants()) if name not in floats]
    for pattern in patterns:
        refused = _matching(pattern, others)
        why = f"{some_of(refused)} cannot be tuned, since only initializers of type float32 can"
        if not _matching(pattern, floats):
            raise SettingError(
                "train",
                f"has {pattern!r}, but {why if refused else 'no tensor has such a name'}. "
                f"In {path.name}, the tensors that can be tuned are {some_of(floats, 30) or 'none'}.",
            )
        if refused:
            warn(f"Of the tensors that match {pattern!r}, {why}.")
    return [name for name in floats if any(_matching(pattern, [name]) for pattern in patterns)]


class OnnxNetwork(ValuesOnlyNetwork):
    """A network whose `w` is the change to some of an ONNX file's tensors.

    The change is added. A scale is multiplied by e^w instead, since it may be tiny and must stay above zero.
    """

    # onnxruntime does the work, and the kernels' compiler would double a device's memory.
    compiled = False

    def __init__(self, path: Path, patterns: Sequence[str], schema: Schema) -> None:
        self.path = path
        self.head = usual_task(schema)
        self.buffers = {}
        self._schema = schema
        self._check_schema()
        encoder = Encoder(schema)
        self._places = encoder.places
        self._means, self._scales = np.array([(column.mean, column.scale) for column in encoder.numbers]).T
        content = self._content()
        self._file_digest = hashlib.sha256(content).hexdigest()
        file = OnnxFile(content, path)
        self._original = {name: file.values(name) for name in _chosen(file, patterns, path)}
        self._is_scale = {name: "scale" in name.lower() and (old > 0).all() for name, old in self._original.items()}
        self._ends = list(itertools.accumulate(old.size for old in self._original.values()))
        self.size = self._ends[-1]
        self._session = self._overridable_session(file)
        self._last = file.last_operator(self._session.output, _HANDING_ON) if schema.classes else None
        operators = file.operators()
        if any("Quantize" in name or name.startswith("QLinear") for name in operators):
            self.least_radius = _LEAST_NUDGE * math.sqrt(self.size)
        self.rows_independent = not self._mixes_rows() and not (operators & _MIXING_ROWS and self._session.batches)
        self._check_effects()

    def _check_effects(self) -> None:
        """onnxruntime may fuse operators so that a tensor is never read, as a static int8 layer's bias scale."""
        rows = self.trial_rows()
        unchanged = self._session({}, rows)
        changes = generator("trial of tensors").normal(size=self.size) * np.array([[0.3], [-1], [3], [-10]])
        trials = [self.tensors(w) for w in changes]
        idle = [
            name
            for name in self._original
            if all(np.array_equal(self._session({name: tensors[name]}, rows), unchanged) for tensors in trials)
        ]
        if len(idle) == len(self._original):
            raise SettingError(
                "train",
                f"has only {some_of(idle)}, whose values change no output in onnxruntime. For a network with static "
                "quantisation, try '*scale*'.",
            )
        if idle:
            warn(f"Tuning {some_of(idle)} may do nothing, since in a trial their values changed no output.")

    def _check_schema(self) -> None:
        schema = self._schema
        if type(self.head) not in (Classification, Regression):
            raise SettingError("model", "is an ONNX file, which is for classes or a plain number.")
        if words := [*schema.text, *(column.name for column in schema.columns if not isinstance(column, Number))]:
            raise SettingError("model", f"is an ONNX file, which takes numbers, but {some_of(words)} holds text.")

    def _content(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from error

    def file(self) -> OnnxFile:
        """The file that the network was made from. It is read again, so that no second copy stays in memory."""
        content = self._content()
        if hashlib.sha256(content).hexdigest() != self._file_digest:
            raise InputError(f"{self.path} has changed since the run began. Put the original back.")
        return OnnxFile(content, self.path)

    def session_of(self, file: OnnxFile) -> Session:
        return Session(file.content(), self.path, len(self._places), self._schema.image)

    def _overridable_session(self, file: OnnxFile) -> Session:
        file.make_overridable(list(self._original))
        session = self.session_of(file)
        if fixed := [name for name in self._original if name not in session.overridable]:
            raise SettingError("train", f"has {some_of(fixed)}, for which onnxruntime takes no new values.")
        return session

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._session = self._overridable_session(self.file())

    def __copy__(self) -> "OnnxNetwork":
        twin = object.__new__(OnnxNetwork)
        vars(twin).update(vars(self))
        return twin

    def trial_rows(self) -> Array:
        """Some made-up rows in the user's units."""
        return generator("trial of a network").uniform(0, 1, (16, len(self._places))) * self._scales + self._means

    def _mixes_rows(self) -> bool:
        """Whether a row's outputs change with the other rows of its batch. It also finds a wrong number of outputs."""
        rows = self.trial_rows()
        first = self._session({}, rows)
        wanted = self.head.outputs
        if first.shape[1] not in (wanted, 1 if wanted == 2 else wanted):
            label = self._schema.label.name
            need = f"has {wanted} classes" if self._schema.classes else "is one number"
            raise InputError(
                f"{self.path} gives {first.shape[1]:,} outputs a row, and the label {label!r} {need}. If some classes "
                "are not in the rows, declare them all with `labels`."
            )
        rows[1:] *= 3
        return not np.allclose(self._session({}, rows)[0], first[0], rtol=1e-5, atol=1e-6, equal_nan=True)

    def initial(self, seed: int) -> Array:
        return np.zeros(self.size, np.float32)

    def tensors(self, w: Array) -> State:
        """The tuned tensors by name."""
        tensors = {}
        for (name, old), end in zip(self._original.items(), self._ends, strict=True):
            change = w[end - old.size : end].reshape(old.shape)
            tensors[name] = np.asarray(old * np.exp(change) if self._is_scale[name] else old + change, np.float32)
        return tensors

    def outputs(self, w: Array, features: Array) -> Array:
        rows = features[:, self._places] * self._scales + self._means if self._schema.encoded else features
        outputs = self._session(self.tensors(w), rows).astype(np.float32, copy=False)
        if not self._schema.classes:
            return (outputs - self._schema.label.mean) / self._schema.label.scale
        if self._last in ("Softmax", "QLinearSoftmax"):
            outputs = np.log(np.maximum(outputs, _TINY))
        elif self._last in ("Sigmoid", "QLinearSigmoid"):
            outputs = np.log(np.maximum(outputs, _TINY) / np.maximum(1 - outputs, _TINY))
        return outputs if outputs.shape[1] > 1 else np.hstack([np.zeros_like(outputs), outputs])

    def digest(self) -> str:
        return hashlib.sha256(f"{self._file_digest} {list(self._original)}".encode()).hexdigest()
