"""Write a run's parts down as JSON, and make them again from it."""

import dataclasses
import json
from typing import Any

import numpy as np

from frugalfed.aggregation.mean import Mean
from frugalfed.api.references import load_reference, reference_to, whole_reference
from frugalfed.core.errors import InputError
from frugalfed.data.dataset import DataSpec
from frugalfed.data.named import load_dataset
from frugalfed.data.streams import Stream
from frugalfed.data.tables import read_table
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.methods.bilevel import FedRZOBilevel
from frugalfed.methods.fedavg import FedAvg, FedMSPP, FedProx
from frugalfed.methods.fedrzo import FedRZO
from frugalfed.methods.lower import LFD, FedAc, LocalSGD
from frugalfed.methods.scaffnew import Scaffnew
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.models.builtin import MLP, Linear, ReLUNetwork
from frugalfed.models.pytorch import LeNet, TorchModel, torch_adapter
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.problems.tune_l2 import TuneL2
from frugalfed.problems.worst_class import WorstClass
from frugalfed.selection.balanced import Balanced
from frugalfed.selection.baselines import FIFO, SLD, FedBalancer, FullData, GradientNorm, HighLoss, Reservoir
from frugalfed.selection.default import Fresh, selector_of
from frugalfed.selection.ode import ODE

BUILT_IN: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(FedRZO, FedRZOScalar, FedRZOBilevel, FedAvg, FedProx, FedMSPP, Scaffnew, LocalSGD, FedAc, LFD),
        *(Linear, MLP, ReLUNetwork, LeNet, Stream, Learning, TuneL2, WorstClass, RemoteLearning),
        *(FIFO, Reservoir, HighLoss, GradientNorm, FedBalancer, SLD, FullData, Balanced, Fresh, ODE, Mean),
    )
}
# Marks a part that exists only in the program that made it.
_IN_MEMORY = "in memory"


class NotRebuildable(InputError):
    """A part was made of closures or arrays, so it must be given again."""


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
    if isinstance(value, Learning):
        settings = value.settings()
    elif dataclasses.is_dataclass(value) and not isinstance(value, TorchModel):
        settings = {name: getattr(value, name) for name in fields_of(value)}
    if isinstance(value, Stream):
        # A later version may have another default, and must go on with this one.
        settings["selector"] = selector_of(value)
    described = {name: describe(setting) for name, setting in settings.items()}
    if BUILT_IN.get(kind.__name__) is kind:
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
        case "load_dataset":
            return load_dataset(**arguments)
        case "read_table":
            return read_table(**arguments)
        case "problem":
            return load_problem(arguments["reference"])
        case "TorchModel":
            return dataclasses.replace(load_torch_model(arguments["reference"]), **arguments)
        case "class":
            kind, arguments = load_reference(arguments["reference"]), arguments["settings"]
        case name if name in BUILT_IN:
            kind = BUILT_IN[name]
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
    if path.endswith(".data") or ("reference" in now) != ("reference" in then):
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
