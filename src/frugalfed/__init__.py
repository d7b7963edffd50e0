"""Federated learning for clients that lack gradients, storage or bandwidth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from frugalfed.core.release import RELEASE

if TYPE_CHECKING:
    from frugalfed.core.errors import Error, EvaluationFailed, InputError, Nonconforming, RunFailed, RunWarning
    from frugalfed.core.messages import Request
    from frugalfed.core.method import Client, Method, Server
    from frugalfed.core.needs import Needs
    from frugalfed.core.selector import Samples, Selector, Store
    from frugalfed.data.dataset import Dataset
    from frugalfed.data.named import load_dataset
    from frugalfed.data.streams import Stream
    from frugalfed.data.tables import read_table
    from frugalfed.fleet.broker import Broker
    from frugalfed.fleet.remote import RemoteLearning
    from frugalfed.methods.bilevel import FedRZOBilevel
    from frugalfed.methods.fedavg import FedAvg, FedMSPP, FedProx
    from frugalfed.methods.fedrzo import FedRZO
    from frugalfed.methods.lower import LFD, FedAc, LocalSGD
    from frugalfed.methods.scaffnew import Scaffnew
    from frugalfed.methods.scalar import FedRZOScalar
    from frugalfed.methods.theory import theory_settings
    from frugalfed.models.builtin import MLP, Linear, ReLUNetwork
    from frugalfed.models.pytorch import LeNet, TorchModel
    from frugalfed.problems.bilevel import Bilevel, Minimax
    from frugalfed.problems.black_box import BlackBox
    from frugalfed.problems.constraints import Ball, Box, HalfSpace, Simplex
    from frugalfed.problems.learning import Learning
    from frugalfed.problems.tune_l2 import TuneL2
    from frugalfed.problems.worst_class import WorstClass
    from frugalfed.runtime.result import Result
    from frugalfed.selection.balanced import Balanced
    from frugalfed.selection.baselines import FIFO, SLD, FedBalancer, FullData, GradientNorm, HighLoss, Reservoir
    from frugalfed.selection.buffer import Buffer
    from frugalfed.selection.default import Fresh
    from frugalfed.selection.ode import ODE
    from frugalfed.workflows.comparing import compare
    from frugalfed.workflows.comparison import Comparison
    from frugalfed.workflows.conformance import check_method, check_selector
    from frugalfed.workflows.joining import join
    from frugalfed.workflows.running import run
    from frugalfed.workflows.saved import SavedRun, load, resume
    from frugalfed.workflows.serving import serve

__version__ = RELEASE
__all__ = [
    "FIFO",
    "LFD",
    "MLP",
    "ODE",
    "SLD",
    "Balanced",
    "Ball",
    "Bilevel",
    "BlackBox",
    "Box",
    "Broker",
    "Buffer",
    "Client",
    "Comparison",
    "Dataset",
    "Error",
    "EvaluationFailed",
    "FedAc",
    "FedAvg",
    "FedBalancer",
    "FedMSPP",
    "FedProx",
    "FedRZO",
    "FedRZOBilevel",
    "FedRZOScalar",
    "Fresh",
    "FullData",
    "GradientNorm",
    "HalfSpace",
    "HighLoss",
    "InputError",
    "LeNet",
    "Learning",
    "Linear",
    "LocalSGD",
    "Method",
    "Minimax",
    "Needs",
    "Nonconforming",
    "ReLUNetwork",
    "RemoteLearning",
    "Request",
    "Reservoir",
    "Result",
    "RunFailed",
    "RunWarning",
    "Samples",
    "SavedRun",
    "Scaffnew",
    "Selector",
    "Server",
    "Simplex",
    "Store",
    "Stream",
    "TorchModel",
    "TuneL2",
    "WorstClass",
    "check_method",
    "check_selector",
    "compare",
    "join",
    "load",
    "load_dataset",
    "read_table",
    "resume",
    "run",
    "serve",
    "theory_settings",
]

# Each public name is imported on first use, so that a device loads only what it needs.
_HOMES = {
    "core.errors": "Error EvaluationFailed InputError Nonconforming RunFailed RunWarning",
    "core.messages": "Request",
    "core.method": "Client Method Server",
    "core.needs": "Needs",
    "core.selector": "Samples Selector Store",
    "data.dataset": "Dataset",
    "data.named": "load_dataset",
    "data.streams": "Stream",
    "data.tables": "read_table",
    "fleet.broker": "Broker",
    "fleet.remote": "RemoteLearning",
    "methods.bilevel": "FedRZOBilevel",
    "methods.fedavg": "FedAvg FedMSPP FedProx",
    "methods.fedrzo": "FedRZO",
    "methods.lower": "FedAc LFD LocalSGD",
    "methods.scaffnew": "Scaffnew",
    "methods.scalar": "FedRZOScalar",
    "methods.theory": "theory_settings",
    "models.builtin": "Linear MLP ReLUNetwork",
    "models.pytorch": "LeNet TorchModel",
    "problems.bilevel": "Bilevel Minimax",
    "problems.black_box": "BlackBox",
    "problems.constraints": "Ball Box HalfSpace Simplex",
    "problems.learning": "Learning",
    "problems.tune_l2": "TuneL2",
    "problems.worst_class": "WorstClass",
    "runtime.result": "Result",
    "selection.balanced": "Balanced",
    "selection.baselines": "FIFO FedBalancer FullData GradientNorm HighLoss Reservoir SLD",
    "selection.buffer": "Buffer",
    "selection.default": "Fresh",
    "selection.ode": "ODE",
    "workflows.comparing": "compare",
    "workflows.comparison": "Comparison",
    "workflows.conformance": "check_method check_selector",
    "workflows.joining": "join",
    "workflows.running": "run",
    "workflows.saved": "SavedRun load resume",
    "workflows.serving": "serve",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'frugalfed' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"frugalfed.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
