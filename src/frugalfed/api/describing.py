"""Write a run's parts down as JSON, and make them again from it."""

import dataclasses
import json
from typing import Any

import numpy as np

import frugalfed as ff
from frugalfed.api.references import load_reference, reference_to, whole_reference
from frugalfed.core.errors import InputError
from frugalfed.data.dataset import DataSpec
from frugalfed.models.pytorch import TorchModel, torch_adapter
from frugalfed.problems.base import Problem

# The public classes that a description or a server's settings may name. Each is made of plain settings alone.
BUILT_IN = {
    *("FedRZO", "FedRZOScalar", "FedRZOBilevel", "FedAvg", "FedProx", "FedMSPP", "Scaffnew"),
    *("LocalSGD", "FedAc", "LFD", "FedSearch", "FedAvgM", "FedAdam", "Rehearsal", "Mean", "Masked", "Robust"),
    *(
        "Linear",
        "MLP",
        "ReLUNetwork",
        "LeNet",
        "Pretrained",
        "Stream",
        "Learning",
        "TuneL2",
        "WorstClass",
        "RemoteLearning",
    ),
    *("FIFO", "Reservoir", "HighLoss", "GradientNorm", "FedBalancer", "SLD", "FullData", "Balanced", "Fresh", "ODE"),
}
# Marks a part that exists only in the program that made it.
_IN_MEMORY = "in memory"


class NotRebuildable(InputError):
    """A part was made of closures or arrays, so it must be given again."""


def is_built_in(kind: type) -> bool:
    return kind.__name__ in BUILT_IN and getattr(ff, kind.__name__) is kind


def fields_of(part: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(part) if field.init] if dataclasses.is_dataclass(part) else []


def describe(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    kind = type(value)
    if isinstance(value, DataSpec):
        return getattr(value, "origin", None) or {"type": _IN_MEMORY, "name": "the data"}
    if isinstance(value, Problem) and value.reference:
        return {"type": "problem", "reference": value.reference}
    if isinstance(value, TorchModel) and value.reference:
        return {"type": "TorchModel", "reference": value.reference, "input_shape": value.input_shape, "l2": value.l2}
    settings = {}
    if isinstance(value, ff.Learning):
        settings = value.settings()
    elif dataclasses.is_dataclass(value) and not isinstance(value, TorchModel):
        settings = {name: getattr(value, name) for name in fields_of(value)}
    described = {name: describe(setting) for name, setting in settings.items()}
    if is_built_in(kind):
        return {"type": kind.__name__, **described}
    if dataclasses.is_dataclass(value) and (reference := reference_to(kind)):
        return {"type": "class", "reference": reference, "settings": described}
    return {"type": _IN_MEMORY, "name": kind.__name__, "settings": described}


def rebuild(described: Any) -> Any:
    if isinstance(described, list):
        return [rebuild(item) for item in described]
    if not isinstance(described, dict):
        return described
    arguments = dict(described)
    match arguments.pop("type"):
        case "in memory":
            raise NotRebuildable(arguments["name"])
        case "load_dataset" | "read_table" as loader:
            return getattr(ff, loader)(**arguments)
        case "problem":
            return load_problem(arguments["reference"])
        case "TorchModel":
            return dataclasses.replace(load_torch_model(arguments["reference"]), **arguments)
        case "class":
            kind, arguments = load_reference(arguments["reference"]), arguments["settings"]
        case name if name in BUILT_IN:
            kind = getattr(ff, name)
        case name:
            raise InputError(f"The run uses {name!r}, which this version does not have. Upgrade frugalfed.")
    return kind(**{name: rebuild(value) for name, value in arguments.items()})


def rebuilt(name: str, given: Any, description: dict[str, Any]) -> Any:
    """The part that was `given`, or else the one in a run's description."""
    try:
        return rebuild(description[name]) if given is None else given
    except NotRebuildable as part:
        raise InputError(
            f"The run's {name} was made in Python ({part}), so its folder cannot make it again. Pass it in Python as "
            f"{name}=."
        ) from None


def check_same(name: str, given: Any, saved: Any) -> None:
    if given is not None and (difference := _difference(json.loads(json.dumps(describe(given))), saved, name)):
        raise InputError(f"A run goes on only with the settings that it began with, but {difference}.")


def _difference(now: Any, then: Any, path: str) -> str | None:
    if not (isinstance(now, dict) and isinstance(then, dict)):
        return None if now == then else f"{path} is {now!r} and was {then!r}"
    # The fingerprint speaks for data, wherever it now comes from; and the same part may be reached another way.
    other_class = {now.get("type"), then.get("type")} - BUILT_IN == {"class"}
    if path.endswith(".data") or (("reference" in now) != ("reference" in then) and not other_class):
        return None
    found = (_difference(now[key], then[key], f"{path}.{key}") for key in now if key in then and key != "reference")
    return next(filter(None, found), None)


def load_problem(reference: str) -> Problem:
    problem = load_reference(reference, Problem)
    problem.reference = whole_reference(reference)
    return problem


def load_torch_model(reference: str) -> TorchModel:
    adapter = torch_adapter()
    # Under a fixed seed, so that the file gives the same weights when a run is resumed.
    found = adapter.seeded(lambda: load_reference(reference), 0)
    if not isinstance(found, TorchModel):
        found = TorchModel(adapter.seeded(lambda: load_reference(reference, adapter.nn.Module), 0))
    return dataclasses.replace(found, reference=whole_reference(reference))
