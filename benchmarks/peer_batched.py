"""FedRZO in PyTorch, with vmap over the clients."""

import torch
from common import L2, RADIUS, STEP, arguments, measure, relu_loss

case, features, labels, start, _ = arguments()
inputs, targets, x = (torch.from_numpy(features), torch.from_numpy(2 * (labels % 2) - 1), torch.from_numpy(start))
owners = torch.arange(case.clients)[:, None]


@torch.vmap
def losses(x, inputs, wanted):
    outputs = torch.relu(inputs @ x[: -case.width].view(case.width, -1).T) @ x[-case.width :]
    return ((outputs - wanted) ** 2).mean() / 2 + L2 / 2 * (x @ x)


@torch.inference_mode()
def one_round():
    global x
    own = x.repeat(case.clients, 1)
    for rows in torch.randint(inputs.shape[1], (case.steps, case.clients, case.batch)):
        batch = inputs[owners, rows], targets[owners, rows]
        directions.normal_()
        directions.mul_(RADIUS / directions.norm(dim=1, keepdim=True))
        differences = losses(torch.add(own, directions, out=moved), *batch) - losses(own, *batch)
        own.addcmul_(directions, differences[:, None], value=-STEP * x.numel() / RADIUS**2)
    x = own.mean(dim=0)


directions, moved = torch.empty(2, case.clients, x.numel())
measure(one_round, lambda: relu_loss(x.numpy(), features[0], labels[0], case.width))
