"""Write a part down as plain values, for a run's folder or for a device, and make it again from them."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from frugalfed.config.defaults import with_earlier_directions
from frugalfed.config.references import (
    load_loss,
    load_model,
    load_problem,
    load_reference,
    reference_to,
)
from frugalfed.config.registry import CLASSES, is_built_in
from frugalfed.core.errors import InputError
from frugalfed.data.dataset import DataSpec
from frugalfed.data.named import load_dataset
from frugalfed.data.tables import read_stored_table
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.models.onnx_model import OnnxModel
from frugalfed.models.pretrained import Pretrained
from frugalfed.models.pytorch import TorchModel
from frugalfed.problems.base import Problem
from frugalfed.problems.formula import Formula
from frugalfed.problems.learning import Learning
from frugalfed.tasks.own_loss import OwnLoss

# The type of a part that only a program can give, since no name or file leads to it.
_IN_MEMORY = "in memory"
_LOADERS: dict[str, Any] = {"load_dataset": load_dataset, "read_table": read_stored_table}
# The parts that a device's owner can give their own copy of.
OWNED_ROLES = ("method", "selector", "model", "aggregator", "task", "loss")
# A server cannot choose which files a device loads, or on what it runs them.
_OWNERS_CHOICE: dict[type, tuple[str, ...]] = {
    Pretrained: ("name", "device"),
    TorchModel: ("module", "reference"),
    OnnxModel: ("path",),
    Formula: ("function", "reference"),
    OwnLoss: ("function", "reference"),
}
# What to call a part in a message, where users do not know its class.
_KNOWN_AS = {OwnLoss.__name__: "a function"}


class NotRebuildable(InputError):
    """A part was made of closures or arrays, so it must be given again."""


def fields_of(part: Any) -> list[str]:
    """The names of a part's settings."""
    return [field.name for field in dataclasses.fields(part) if field.init] if dataclasses.is_dataclass(part) else []


def _settings_of(part: Any) -> dict[str, Any]:
    if isinstance(part, Learning):
        return part.settings()
    settings = {name: getattr(part, name) for name in fields_of(part)}
    if isinstance(part, RemoteLearning) and part.loss is None:
        # Devices of release 0.3 know no such setting.
        del settings["loss"]
    return settings


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, bool | int | float | str | np.generic | list | tuple)


def _chosen_by_owner(part: Any) -> tuple[str, ...]:
    return next((names for kind, names in _OWNERS_CHOICE.items() if isinstance(part, kind)), ())


def describe(value: Any, *, for_device: bool = False) -> Any:
    """A part as JSON can hold it: its `type`, and its settings.

    Args:
        value: A part, or one of its settings.
        for_device: Leave out every path, function and module, since no code travels.
    """
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [describe(item, for_device=for_device) for item in value]
    if _is_plain(value):
        return value
    kind = type(value)
    settings = _settings_of(value)
    if for_device:
        settings = {
            name: setting
            for name, setting in settings.items()
            if name not in _chosen_by_owner(value)
            and (_is_plain(setting) or name in OWNED_ROLES or is_built_in(type(setting)))
        }
    elif origin := _origin_of(value):
        return origin
    described = {name: describe(setting, for_device=for_device) for name, setting in settings.items()}
    if is_built_in(kind) and not (for_device and _chosen_by_owner(value)):
        return {"type": kind.__name__, **described}
    if not for_device and dataclasses.is_dataclass(value) and (reference := reference_to(kind)):
        return {"type": "class", "reference": reference, "settings": described}
    return {"type": _IN_MEMORY, "name": kind.__name__, "settings": described}


def _origin_of(value: Any) -> dict[str, Any] | None:
    """The description of a part that is made again from where it came from, and not from its settings."""
    if isinstance(value, DataSpec):
        return getattr(value, "origin", None) or {"type": _IN_MEMORY, "name": "the data"}
    if isinstance(value, Problem) and value.reference:
        return {"type": "problem", "reference": value.reference}
    if isinstance(value, OwnLoss) and value.reference:
        return {"type": "loss", "reference": value.reference}
    if isinstance(value, Formula) and value.reference:
        return {"type": "Formula", "reference": value.reference, "bounds": describe(value.bounds)}
    if isinstance(value, TorchModel) and value.reference:
        return {"type": "TorchModel", "reference": value.reference, "input_shape": value.input_shape, "l2": value.l2}
    if isinstance(value, TorchModel):
        return {"type": _IN_MEMORY, "name": type(value).__name__, "settings": {}}
    return None


def rebuild(described: Any) -> Any:
    """The part that a run's folder describes. This may read the data and run the Python files that it names."""
    if isinstance(described, list):
        return [rebuild(item) for item in described]
    if not isinstance(described, dict):
        return described
    arguments = dict(described)
    match arguments.pop("type"):
        case "in memory":
            raise NotRebuildable(_KNOWN_AS.get(arguments["name"], arguments["name"]))
        case name if name in _LOADERS:
            return _LOADERS[name](**arguments)
        case "problem":
            return load_problem(arguments["reference"])
        case "loss":
            return load_loss(arguments["reference"])
        case "TorchModel" | "Formula":
            return dataclasses.replace(load_model(arguments["reference"]), **arguments)
        case "class":
            kind = load_reference(arguments["reference"])
            arguments = arguments["settings"]
        case name if name in CLASSES:
            kind = CLASSES[name]
        case name:
            raise InputError(f"The run uses {name!r}, which this version does not have. Upgrade frugalfed.")
    return kind(**{name: rebuild(value) for name, value in arguments.items()})


def rebuild_on_device(role: str, described: Any, owned: Mapping[str, Any]) -> Any:
    """The part that a server describes. It is a built-in one, or else the one that the owner gave for that `role`."""
    if not isinstance(described, dict):
        return described
    arguments = dict(described)
    name = arguments.pop("type")
    kind = CLASSES.get(name)
    if kind is None:
        name = arguments["name"]
        arguments = arguments["settings"]
    settings = {setting: rebuild_on_device(setting, value, owned) for setting, value in arguments.items()}
    given = owned.get(role)
    if given is not None and type(given).__name__ != name:
        raise InputError(f"The server's {role} is {name}, and this device was given {type(given).__name__}.")
    if kind is not None and kind not in _OWNERS_CHOICE:
        return kind(**settings)
    if given is None and name == Pretrained.__name__:
        raise InputError(
            "The run uses a pretrained model, and a device loads only one that its owner names. Give it "
            "`model`, as hf:NAME on the command line."
        )
    if given is None:
        spelt = "onnx:FILE" if name == OnnxModel.__name__ else "file.py:name"
        raise InputError(
            f"The server's {role}, {_KNOWN_AS.get(name, name)}, is not built in, and no code travels. Give this device "
            f"its own copy with `{role}`, as {spelt} on the command line."
        )
    settings = {setting: value for setting, value in settings.items() if setting not in _chosen_by_owner(given)}
    return dataclasses.replace(given, **settings) if settings else given


def given_or_rebuilt(role: str, given: Any, description: Mapping[str, Any]) -> Any:
    """The part that was `given`, or else the one in a run's description."""
    try:
        part = rebuild(description.get(role)) if given is None else given
    except NotRebuildable as name:
        raise InputError(
            f"The run's {role} was made in Python ({name}), so its folder cannot make it again. Pass it in Python as "
            f"{role}=."
        ) from None
    return with_earlier_directions(part, description.get(role))


def check_same(role: str, given: Any, saved: Any) -> None:
    """Refuse a part that was `given` for a run that began with another."""
    if given is not None and (difference := _difference(json.loads(json.dumps(describe(given))), saved, role)):
        raise InputError(f"A run goes on only with the settings that it began with, but {difference}.")


def _difference(now: Any, then: Any, path: str) -> str | None:
    # A pretrained model that names no revision means the one that the run kept.
    if now is None and path.endswith(".revision"):
        return None
    if not (isinstance(now, dict) and isinstance(then, dict)):
        return None if now == then else f"{path} is {now!r} and was {then!r}"
    # The fingerprint speaks for data, wherever it now comes from.
    if path.endswith(".data"):
        return None
    # The same part may be reached through a file or not. But a built-in class is never the user's.
    one_is_built_in = {now.get("type"), then.get("type")} - CLASSES.keys() == {"class"}
    if ("reference" in now) != ("reference" in then) and not one_is_built_in:
        return None
    shared = [key for key in now if key in then and key != "reference"]
    return next(filter(None, (_difference(now[key], then[key], f"{path}.{key}") for key in shared)), None)
