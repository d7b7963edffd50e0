"""Federated learning for clients that lack gradients, storage or bandwidth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each public name is imported on first use, so that a device loads only what it needs.
_HOMES = {
    "core.errors": "Error EvaluationFailed InputError RunFailed RunWarning",
    "core.messages": "Request",
    "core.method": "Client Method Server",
    "core.needs": "Needs",
    "core.selector": "Samples Selector Store",
    "data.dataset": "Dataset",
    "data.named": "load_dataset",
    "data.streams": "Stream",
    "data.tables": "read_table",
    "methods.bilevel": "FedRZOBilevel",
    "methods.fedavg": "FedAvg FedMSPP FedProx",
    "methods.fedrzo": "FedRZO",
    "methods.lower": "FedAc LFD LocalSGD",
    "methods.scaffnew": "Scaffnew",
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
    "workflows.running": "run",
    "workflows.saved": "SavedRun load resume",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'frugalfed' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"frugalfed.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_MODULES, "__version__"])
