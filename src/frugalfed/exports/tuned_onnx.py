"""The file of an `OnnxModel`, with its tuned tensors."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.models.trained import TrainedModel
from frugalfed.storage.arrays import write_atomically

if TYPE_CHECKING:
    from frugalfed.models.onnx_network import OnnxNetwork


def _tuned_content(network: "OnnxNetwork", parameters: Array) -> bytes:
    file = network.file()
    tensors = network.tensors(parameters)
    for name, values in tensors.items():
        file.store(name, values)
    rows = network.trial_rows()
    content = file.content()
    as_constants = network.session_of(file)({}, rows)
    # onnxruntime fuses quantised operators around constants, and may then round otherwise or ignore a tuned scale.
    file.make_overridable(list(tensors))
    as_trained = network.session_of(file)({}, rows)
    return content if np.allclose(as_constants, as_trained, rtol=1e-4, atol=1e-5) else file.content()


def write_tuned(model: TrainedModel, path: Path) -> None:
    """Its inputs and outputs are those of the original."""
    network = cast("OnnxNetwork", model.network)
    content = _tuned_content(network, model.parameters)
    if path.exists() and path.samefile(network.path):
        raise InputError(f"{path} is the file that the run needs to predict and to go on. Name another.")
    if not model.task.has_usual_answers:
        raise InputError(f"The task {type(model.task).__name__} makes its own answers, which cannot be exported.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
