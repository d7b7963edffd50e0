# The public names. Each is imported on first use, so that a device loads only what it needs.
from .aggregation.base import Aggregator as Aggregator, Stack as Stack, Update as Update
from .aggregation.masked import Masked as Masked
from .aggregation.mean import Mean as Mean
from .aggregation.robust import Robust as Robust
from .api.check_method import check_method as check_method
from .api.check_selector import check_selector as check_selector
from .api.compare import compare as compare
from .api.comparison import Comparison as Comparison
from .api.join import join as join
from .api.load import SavedRun as SavedRun, load as load
from .api.minimize import minimize as minimize
from .api.report import report as report
from .api.result import Result as Result
from .api.resume import resume as resume
from .api.run import run as run
from .api.search import Search as Search
from .api.serve import serve as serve
from .core.declaration import Declaration as Declaration
from .core.errors import (
    Error as Error,
    EvaluationFailed as EvaluationFailed,
    InputError as InputError,
    Nonconforming as Nonconforming,
    RunFailed as RunFailed,
    RunWarning as RunWarning,
)
from .core.messages import Request as Request
from .core.method import Client as Client, Method as Method, Server as Server
from .core.needs import Needs as Needs
from .core.selector import Samples as Samples, Selector as Selector, Store as Store
from .data.dataset import Dataset as Dataset
from .data.named import load_dataset as load_dataset
from .data.streams import Stream as Stream
from .data.tables import read_table as read_table
from .fleet.mqtt.broker import Broker as Broker
from .fleet.remote_learning import RemoteLearning as RemoteLearning
from .integrations.estimators import (
    FederatedClassifier as FederatedClassifier,
    FederatedRegressor as FederatedRegressor,
)
from .methods.bayes.method import FedBayes as FedBayes
from .methods.bilevel import FedRZOBilevel as FedRZOBilevel
from .methods.fedavg import FedAvg as FedAvg, FedMSPP as FedMSPP, FedProx as FedProx
from .methods.fedrzo import FedRZO as FedRZO
from .methods.lower import LFD as LFD, FedAc as FedAc, LocalSGD as LocalSGD
from .methods.newton.method import FedNewton as FedNewton
from .methods.scaffnew import Scaffnew as Scaffnew
from .methods.scalar import FedRZOScalar as FedRZOScalar
from .methods.search.method import FedSearch as FedSearch
from .methods.server_steps import FedAdam as FedAdam, FedAvgM as FedAvgM
from .methods.theory import theory_settings as theory_settings
from .models.builtin import MLP as MLP, Linear as Linear, ReLUNetwork as ReLUNetwork
from .models.onnx_model import OnnxModel as OnnxModel
from .models.pretrained import Pretrained as Pretrained
from .models.pytorch import LeNet as LeNet, TorchModel as TorchModel
from .privacy.account import Privacy as Privacy
from .problems.bilevel import Bilevel as Bilevel, Minimax as Minimax
from .problems.black_box import BlackBox as BlackBox
from .problems.constraints import Ball as Ball, Box as Box, HalfSpace as HalfSpace, Simplex as Simplex
from .problems.formula import Formula as Formula
from .problems.learning import Learning as Learning
from .problems.ranges import Choice as Choice, Range as Range
from .problems.simulator import Evaluation as Evaluation
from .problems.tune_l2 import TuneL2 as TuneL2
from .problems.worst_class import WorstClass as WorstClass
from .selection.balanced import Balanced as Balanced
from .selection.baselines import (
    FIFO as FIFO,
    SLD as SLD,
    FedBalancer as FedBalancer,
    FullData as FullData,
    GradientNorm as GradientNorm,
    HighLoss as HighLoss,
    Reservoir as Reservoir,
)
from .selection.buffer import Buffer as Buffer
from .selection.fresh import Fresh as Fresh
from .selection.ode import ODE as ODE
from .selection.rehearsal import Rehearsal as Rehearsal
from .tasks.base import Task as Task
from .tasks.classification import Classification as Classification
from .tasks.regression import Regression as Regression

__version__: str
