"""FedAvg in pfl-research, with its evaluation switched off."""

import logging
import time

import numpy as np
import torch
from common import FEDAVG_STEP, arguments, report
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch import nn

ROUNDS = 40
case, features, labels, start, variant = arguments()
torch.set_num_threads(int(variant.split()[0]))
logging.disable(logging.INFO)
inputs, targets = torch.from_numpy(features), torch.from_numpy(labels).long()


class Network(nn.Sequential):
    def loss(self, inputs, targets):
        return nn.functional.cross_entropy(self(inputs), targets)

    @torch.no_grad()
    def metrics(self, inputs, targets):
        return {"loss": Weighted(self.loss(inputs, targets).item(), 1)}


class Clock(TrainingProcessCallback):
    def __init__(self):
        self.ticks = [time.perf_counter()]

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.ticks.append(time.perf_counter())
        return False, Metrics()


def rows_of(client):
    rows = torch.randint(inputs.shape[1], (case.steps * case.batch,))
    return Dataset((inputs[client].index_select(0, rows), targets[client].index_select(0, rows)))


network = Network(nn.Linear(inputs.shape[-1], case.width), nn.ReLU(), nn.Linear(case.width, 10))
nn.utils.vector_to_parameters(torch.from_numpy(start), network.parameters())
clients = FederatedDataset(rows_of, get_user_sampler("random", list(range(case.clients))))
model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0))
ready, clock = time.time(), Clock()
FederatedAveraging().run(
    algorithm_params=NNAlgorithmParams(
        central_num_iterations=ROUNDS,
        evaluation_frequency=10 * ROUNDS,
        train_cohort_size=case.cohort,
        val_cohort_size=0,
    ),
    backend=SimulatedBackend(training_data=clients, val_data=None),
    model=model,
    model_train_params=NNTrainHyperParams(
        local_learning_rate=FEDAVG_STEP, local_num_epochs=1, local_batch_size=case.batch
    ),
    model_eval_params=NNEvalHyperParams(local_batch_size=None),
    callbacks=[clock],
    send_metrics_to_platform=False,
)
times = np.diff(clock.ticks)
report(ready, times[0], float(np.median(times[1:])), network.loss(inputs[0], targets[0]).item())
