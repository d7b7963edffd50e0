"""fedrzo-scalar on rank-one directions in PyTorch, with all clients and points of a step in a few large products.

Activations have the axes client, unit, point and row. The last point is the model itself.
"""

import math
from itertools import pairwise

import torch
from common import RADIUS, SCALAR_STEP, arguments, measure
from torch.nn.functional import cross_entropy, pad

case, features, labels, start, variant = arguments()
torch.set_num_threads(int(variant.split()[0]))
inputs = torch.from_numpy(features)
targets = torch.from_numpy(labels).long()
sizes = [size for size in (inputs.shape[-1], case.width, int(labels.max()) + 1) if size]
parts = torch.from_numpy(start).split([n for width, units in pairwise(sizes) for n in (units * width, units)])
model = [(weights.view(len(biases), -1), biases) for weights, biases in zip(parts[::2], parts[1::2], strict=True)]
first_rows = torch.arange(case.clients)[:, None] * inputs.shape[1]
length = RADIUS / math.sqrt(len(start))


def draw(count):
    """Signs with a row for each point. The model's own point has zeros."""
    return pad(torch.rand(case.directions, count).sub_(0.5).sign_(), (0, 0, 0, 1))


def losses(own, signs, batch, wanted):
    """The batch's mean loss, for each client and point."""
    (weights, biases), (by_unit, by_input, by_bias) = own[0], signs[0]
    unmoved = torch.baddbmm(biases[..., None], weights, batch.mT)
    reach = torch.baddbmm(by_bias, by_input.expand(case.clients, -1, -1), batch.mT)
    outputs = torch.addcmul(unmoved[:, :, None], by_unit.T[..., None], reach[:, None], value=length)
    for (weights, biases), (by_unit, by_input, by_bias) in zip(own[1:], signs[1:], strict=True):
        hidden = outputs.relu_()
        unmoved = torch.baddbmm(biases[..., None], weights, hidden.flatten(2)).unflatten(2, hidden.shape[2:])
        reach = hidden.mul_(by_input.T[..., None]).sum(1).add_(by_bias)
        outputs = unmoved.addcmul_(by_unit.T[..., None], reach[:, None], value=length)
    chosen = outputs.gather(1, wanted[:, None, None].expand(-1, 1, outputs.shape[2], -1))
    top = outputs.amax(1, keepdim=True)
    mass = outputs.sub_(top).exp_().sum(1, keepdim=True)
    return (mass.log_() + top - chosen).mean((1, 3))


def move(layers, signs, scalars):
    """Add each direction, times its scalar, to the layers of several models."""
    for (weights, biases), (by_unit, by_input, by_bias) in zip(layers, signs, strict=True):
        scaled = (scalars[:, None] * by_unit.T).flatten(0, 1)
        weights.view(len(scaled), -1).addmm_(scaled, by_input)
        biases.view(-1, 1).addmm_(scaled, by_bias)


@torch.inference_mode()
def one_round():
    own = [(weights.repeat(case.clients, 1, 1), biases.repeat(case.clients, 1)) for weights, biases in model]
    for step, rows in enumerate(first_rows + torch.randint(inputs.shape[1], (case.steps, case.clients, case.batch))):
        batch = inputs.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)
        signs = [draw(units + width + 1).split([units, width, 1], dim=1) for width, units in pairwise(sizes)]
        found = losses(own, signs, batch, targets.take(rows))
        scalars = (found - found[:, -1:]) * (-SCALAR_STEP / (length * case.directions))
        if step < case.steps - 1:
            move(own, signs, scalars)
        move(model, signs, scalars.mean(0, keepdim=True))


def final_loss():
    outputs = inputs[0] @ model[0][0].T + model[0][1]
    for weights, biases in model[1:]:
        outputs = outputs.relu() @ weights.T + biases
    return cross_entropy(outputs, targets[0]).item()


measure(one_round, final_loss)
