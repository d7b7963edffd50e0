"""Plain PyTorch loops: FedAvg, and ODE's values by one backward pass a sample."""

import torch
from common import FEDAVG_STEP, arguments, measure
from torch import nn
from torch.nn.functional import cross_entropy

case, features, labels, start, variant = arguments()
torch.set_num_threads(int(variant.split()[0]))
inputs, targets = torch.from_numpy(features), torch.from_numpy(labels).long()
model = nn.Sequential(nn.Linear(inputs.shape[-1], case.width), nn.ReLU(), nn.Linear(case.width, int(labels.max()) + 1))
nn.utils.vector_to_parameters(torch.from_numpy(start), model.parameters())
parameters = list(model.parameters())
server = [parameter.detach().clone() for parameter in parameters]


def fedavg_round():
    global server
    total = [torch.zeros_like(part) for part in server]
    for client in torch.randperm(case.clients)[: case.cohort].tolist():
        with torch.no_grad():
            torch._foreach_copy_(parameters, server)
        for rows in torch.randint(inputs.shape[1], (case.steps, case.batch)):
            loss = cross_entropy(model(inputs[client].index_select(0, rows)), targets[client].index_select(0, rows))
            gradients = torch.autograd.grad(loss, parameters)
            with torch.no_grad():
                torch._foreach_add_(parameters, gradients, alpha=-FEDAVG_STEP)
        with torch.no_grad():
            torch._foreach_add_(total, parameters, alpha=1 / case.cohort)
    server = total


def value_each_sample():
    total, values = [torch.zeros_like(part) for part in server], []
    for row, label in zip(inputs[0].split(1), targets[0].split(1), strict=True):
        gradients = torch.autograd.grad(cross_entropy(model(row), label), parameters)
        # The model stands in for the global estimate: any direction costs the same.
        values.append(float(sum(part.view(-1) @ along.view(-1) for part, along in zip(gradients, server, strict=True))))
        torch._foreach_add_(total, gradients)


def final_loss():
    return cross_entropy(model(inputs[0]), targets[0]).item()


if case.data:
    measure(fedavg_round, final_loss)
else:
    measure(value_each_sample, final_loss, units=inputs.shape[1])
