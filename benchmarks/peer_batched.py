"""FedRZO in PyTorch, with a group of clients in each product.

The moved model is never made, the L2 term's difference is in closed form, and a direction's length is folded into
scalars. Drawing normals takes most of the time and uses one thread, so each worker draws its own.
"""

from concurrent.futures import ThreadPoolExecutor

import torch
from common import L2, RADIUS, STEP, arguments, measure, relu_loss

case, features, labels, start, variant = arguments()
torch.set_num_threads(1)
inputs = torch.from_numpy(features)
targets = torch.from_numpy(2 * (labels % 2) - 1)
x = torch.from_numpy(start)
workers = int(variant.split()[0])
spread = ThreadPoolExecutor(workers).map if workers > 1 else map
# A group's models stay in the cache.
groups = torch.arange(case.clients).split(min(max(2**18 // len(x), 1), -(-case.clients // workers)))
generators = [torch.Generator().manual_seed(number) for number in range(len(groups))]


def layers(models):
    return models[:, : -case.width].unflatten(1, (case.width, -1)), models[:, None, -case.width :]


def squared_errors(hidden, last, wanted):
    return torch.bmm(last, hidden.relu_())[:, 0].sub_(wanted).square_().sum(1)


@torch.inference_mode()
def local_steps(group, generator):
    own = x.repeat(len(group), 1)
    v = torch.empty_like(own)
    first, last = layers(own)
    v_first, v_last = layers(v)
    picks = torch.randint(inputs.shape[1], (case.steps, len(group), case.batch), generator=generator)
    for rows in picks + group[:, None] * inputs.shape[1]:
        batch = inputs.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1).mT
        wanted = targets.take(rows)
        v.normal_(generator=generator)
        scale = RADIUS / torch.linalg.vector_norm(v, dim=1)
        hidden = torch.bmm(first, batch)
        moved = torch.addcmul(hidden, torch.bmm(v_first, batch), scale[:, None, None])
        high = squared_errors(moved, torch.addcmul(last, v_last, scale[:, None, None]), wanted)
        difference = (high - squared_errors(hidden, last, wanted)) / (2 * case.batch)
        difference += L2 * (scale * torch.bmm(own[:, None], v[:, :, None]).flatten() + RADIUS**2 / 2)
        own.addcmul_(v, (difference * scale)[:, None], value=-STEP * len(x) / RADIUS**2)
    return own.sum(0)


def one_round():
    global x
    x = sum(spread(local_steps, groups, generators)) / case.clients


measure(one_round, lambda: relu_loss(x.numpy(), features[0], labels[0], case.width))
