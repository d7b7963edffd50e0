"""The built-in parts: the classes that a description may name, and the short names that options use."""

from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.masked import Masked
from frugalfed.aggregation.mean import Mean
from frugalfed.aggregation.robust import Robust
from frugalfed.config.references import is_reference, load_reference
from frugalfed.core import checks
from frugalfed.core.method import Method
from frugalfed.core.selector import Selector
from frugalfed.data.streams import Stream
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.methods.bayes.method import FedBayes
from frugalfed.methods.bilevel import FedRZOBilevel
from frugalfed.methods.fedavg import FedAvg, FedMSPP, FedProx
from frugalfed.methods.fedrzo import FedRZO
from frugalfed.methods.lower import LFD, FedAc, LocalSGD
from frugalfed.methods.newton.method import FedNewton
from frugalfed.methods.scaffnew import Scaffnew
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.methods.search.method import FedSearch
from frugalfed.methods.server_steps import FedAdam, FedAvgM
from frugalfed.models.builtin import MLP, Linear, ReLUNetwork
from frugalfed.models.onnx_model import OnnxModel
from frugalfed.models.pretrained import Pretrained
from frugalfed.models.pytorch import LeNet
from frugalfed.problems.objectives import OBJECTIVES
from frugalfed.selection.balanced import Balanced
from frugalfed.selection.baselines import FIFO, SLD, FedBalancer, FullData, GradientNorm, HighLoss, Reservoir
from frugalfed.selection.fresh import Fresh
from frugalfed.selection.ode import ODE
from frugalfed.selection.rehearsal import Rehearsal
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.regression import Regression

METHODS: dict[str, Method] = {
    "fedrzo": FedRZO(),
    "fedrzo-scalar": FedRZOScalar(),
    "search": FedSearch(),
    "bayes": FedBayes(),
    "fedavg": FedAvg(),
    "fedavgm": FedAvgM(),
    "fedadam": FedAdam(),
    "fedprox": FedProx(),
    "fedmspp": FedMSPP(),
    "fednewton": FedNewton(),
    "scaffnew": Scaffnew(),
    "fedrzo-bilevel": FedRZOBilevel(),
}
SELECTORS: dict[str, Selector] = {
    selector.name: selector
    for selector in (
        Rehearsal(),
        Fresh(),
        FIFO(),
        Reservoir(),
        Balanced(),
        HighLoss(),
        GradientNorm(),
        FedBalancer(),
        SLD(),
        ODE(),
        ODE(weighting="rates"),
        ODE(exact=True),
        ODE(last_layer=True),
        FullData(),
    )
}
AGGREGATORS: dict[str, Aggregator] = {"mean": Mean(), "robust": Robust(), "masked": Masked()}
LOWER_SOLVERS = {"local-sgd": LocalSGD(), "fedac": FedAc(), "lfd": LFD()}

_NAMED = (*METHODS.values(), *SELECTORS.values(), *AGGREGATORS.values(), *LOWER_SOLVERS.values())
_MODELS = (Linear, MLP, ReLUNetwork, LeNet, Pretrained, OnnxModel)
_OTHERS = (Classification, Regression, Stream, RemoteLearning, *OBJECTIVES.values())
# Each of these is made of plain settings and other parts alone, so a folder or a device can make it again.
CLASSES: dict[str, type] = {kind.__name__: kind for kind in (*map(type, _NAMED), *_MODELS, *_OTHERS)}


def is_built_in(kind: type) -> bool:
    return CLASSES.get(kind.__name__) is kind


def named_part(setting: str, name: str, parts: dict[str, Any], kind: type) -> Any:
    """One of the built-in `parts` by its name, or the user's own of that `kind` by `file.py:name`."""
    if is_reference(name):
        return load_reference(name, kind)
    checks.one_of(setting, name, parts)
    return parts[name]
