"""Write a model as a C project: the core's sources as they are, and one header of the model's constants."""

import math
import shutil
import zlib
from importlib import resources
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import jinja2
import msgspec
import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of, warn
from frugalfed.data.missing_codes import code_key, codes_of
from frugalfed.data.schema import Number, Schema
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.signature import beyond_the_core, signature_of
from frugalfed.models.trained import TrainedModel
from frugalfed.runtime.auto_step import untried_step
from frugalfed.selection.fresh import Fresh

_HEADER = "frugalfed_model.h"
_SLOTS = 5


def _text(text: str) -> str:
    """A C string. All but letters and digits is escaped, so that no name can end it or make a trigraph."""
    return (
        '"'
        + "".join(chr(byte) if bytes([byte]).isalnum() or byte in b" _" else f"\\{byte:03o}" for byte in text.encode())
        + '"'
    )


def _float(number: float) -> str:
    """Nine digits give a float's own bits back."""
    return f"{np.float32(number):.8e}f"


def _missing_codes(schema: Schema) -> list[tuple[int, float]]:
    return [
        (place, value)
        for place, column in enumerate(schema.columns)
        for value in map(code_key, codes_of(schema.missing, column.name) if isinstance(column, Number) else ())
        if isinstance(value, float) and math.isfinite(value)
    ]


def _constants(model: TrainedModel, slots: int) -> dict[str, Any]:
    schema = model.schema
    network = cast(DenseNetwork, model.network)
    parameters = model.parameters.astype("<f4")
    method = FedRZOScalar()
    return {
        "schema": schema,
        "signature": signature_of(network, schema),
        "checksum": zlib.crc32(parameters.tobytes()),
        "columns": [
            msgspec.structs.asdict(column) | {"number": number, "width": column.width}
            for number, column in enumerate(schema.columns)
        ],
        "missing_codes": _missing_codes(schema),
        "widths": network.sizes.tolist(),
        "signs": sum(units + inputs + 1 for inputs, units in pairwise(network.sizes.tolist())),
        "softplus": network.beta,
        "parameters": parameters,
        "slots": slots,
        "step": untried_step(method, network.size),
        "radius": method.radius,
        "l2": network.l2,
        "selector": Fresh(),
    }


def write_c_project(model: TrainedModel, folder: Path, slots: int | None) -> None:
    """`slots` is the pilot's, if it had a stream. In an earlier export, only the model's header is replaced."""
    if lacking := beyond_the_core(model.network, model.schema):
        raise InputError(f"The C core cannot run {lacking}.")
    if not np.isfinite(model.parameters).all():
        raise InputError("The run's model is not finite, so it cannot be exported.")
    is_an_export = (folder / _HEADER).is_file()
    if folder.exists() and not is_an_export and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is already in use, and nothing is overwritten. Choose a new or empty folder.")
    columns = model.schema.columns
    if special := [column.name for column in columns if isinstance(column, Number) and (column.date or column.unit)]:
        warn(f"The C core takes {some_of(special)} as plain numbers: without a unit, and a date as seconds since 1970.")
    templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    templates.filters |= {"text": _text, "float": _float, "double": lambda number: repr(float(number))}
    try:
        with resources.as_file(resources.files("frugalfed") / "firmware") as sources:
            template = templates.from_string((sources / f"{_HEADER}.jinja").read_text("utf-8"))
            if not is_an_export:
                shutil.copytree(
                    sources,
                    folder,
                    copy_function=shutil.copyfile,
                    ignore=shutil.ignore_patterns("*.jinja"),
                    dirs_exist_ok=True,
                )
        (folder / _HEADER).write_text(template.render(_constants(model, slots or _SLOTS)), "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
