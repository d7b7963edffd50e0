"""fedrzo-scalar in PyTorch, with all clients and directions of a step in a few large products."""

import math

import torch
from common import RADIUS, SCALAR_STEP, arguments, measure
from torch.nn.functional import cross_entropy, pad

case, features, labels, _, variant = arguments()
torch.set_num_threads(int(variant.split()[0]))
# A column of ones stands for the biases.
inputs, targets = pad(torch.from_numpy(features), (0, 1), value=1.0), torch.from_numpy(labels).long()
x, owners = torch.zeros(case.width, inputs.shape[-1]), torch.arange(case.clients)[:, None]
length = RADIUS / math.sqrt(x.numel())


def losses(outputs, wanted):
    """The mean over a batch, for each client and direction."""
    return -outputs.log_softmax(-1).gather(-1, wanted[..., None, None].expand(-1, -1, outputs.shape[2], 1)).mean((1, 3))


@torch.inference_mode()
def one_round():
    global x
    own = x.repeat(case.clients, 1, 1)
    for rows in torch.randint(inputs.shape[1], (case.steps, case.clients, case.batch)):
        batch, wanted = inputs[owners, rows], targets[owners, rows]
        signs = torch.rand(case.directions, *x.shape).sub_(0.5).sign_()
        base = torch.bmm(batch, own.mT)[:, :, None]
        change = (batch.flatten(0, 1) @ signs.flatten(0, 1).T).view(case.clients, case.batch, case.directions, -1)
        differences = losses(torch.add(base, change, alpha=length, out=change), wanted) - losses(base, wanted)
        own.view(case.clients, -1).addmm_(
            differences, signs.flatten(1), alpha=-SCALAR_STEP / (length * case.directions)
        )
    x = own.mean(dim=0)


measure(one_round, lambda: cross_entropy(inputs[0] @ x.T, targets[0]).item())
