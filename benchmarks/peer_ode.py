"""ODE under FedAvg in PyTorch, with derivatives written by hand.

All of a client's arrivals since its last turn are valued in one batch, and the cohort's local steps are batched too.
In its favour, each label has one slot, so nothing is planned or weighted, and a pass is never shuffled.
"""

import torch
from common import FEDAVG_STEP, PERIOD, SLOTS, arguments, measure
from torch.nn.functional import cross_entropy, one_hot

case, features, labels, start, variant = arguments()
torch.set_num_threads(int(variant.split()[0]))
inputs = torch.from_numpy(features)
targets = torch.from_numpy(labels).long()
marks = one_hot(targets).float()
_, rows_each, width = inputs.shape
assert marks.shape[-1] == SLOTS
sizes = [case.width * width, case.width, SLOTS * case.width, SLOTS]
x = torch.from_numpy(start)
estimate = torch.zeros_like(x)
rounds = 0
# What each client last received, how many arrivals it has seen, and its stored rows with their values.
received = [(x, estimate)] * case.clients
seen = [0] * case.clients
stored = torch.zeros(case.clients, SLOTS, dtype=torch.long)
values = torch.full((case.clients, SLOTS), -torch.inf)


def layers(models):
    first, first_biases, last, last_biases = models.split(sizes, dim=-1)
    return first.unflatten(-1, (case.width, -1)), first_biases, last.unflatten(-1, (SLOTS, -1)), last_biases


def backward(model, batch, wanted):
    """The hidden activations, and the loss's slopes in each layer's outputs."""
    first, first_biases, last, last_biases = model
    hidden = (batch @ first.mT).add_(first_biases[..., None, :]).relu_()
    slopes = (hidden @ last.mT).add_(last_biases[..., None, :]).softmax(-1).sub_(wanted)
    return hidden, (slopes @ last).mul_(hidden.sign()), slopes


def values_of(direction, batch, hidden, earlier, slopes):
    first, first_biases, last, last_biases = direction
    of_first = torch.addmm(first_biases, batch, first.T).mul_(earlier).sum(1)
    return of_first + torch.addmm(last_biases, hidden, last.T).mul_(slopes).sum(1)


def take_arrivals(client):
    """Keep each label's best sample, and return the arrivals' mean gradient."""
    rows = torch.arange(seen[client], rounds * rows_each // PERIOD) % rows_each
    seen[client] += len(rows)
    model, direction = map(layers, received[client])
    batch = inputs[client].index_select(0, rows)
    wanted = marks[client].index_select(0, rows)
    hidden, earlier, slopes = backward(model, batch, wanted)
    worth = values_of(direction, batch, hidden, earlier, slopes)
    best, places = torch.where(wanted > 0, worth[:, None], -torch.inf).max(0)
    stored[client] = torch.where(best >= values[client], rows[places], stored[client])
    sums = [(earlier.T @ batch).flatten(), earlier.sum(0), (slopes.T @ hidden).flatten(), slopes.sum(0)]
    received[client] = x, estimate
    return torch.cat(sums).div_(len(rows))


def local_steps(batch, wanted):
    own = x.repeat(case.cohort, 1)
    model = [part.contiguous() for part in layers(own)]
    first, first_biases, last, last_biases = model
    rate = -FEDAVG_STEP / SLOTS
    for _ in range(case.steps):
        hidden, earlier, slopes = backward(model, batch, wanted)
        first.baddbmm_(earlier.mT, batch, alpha=rate)
        first_biases.add_(earlier.sum(1), alpha=rate)
        last.baddbmm_(slopes.mT, hidden, alpha=rate)
        last_biases.add_(slopes.sum(1), alpha=rate)
    return torch.cat([part.mean(0).flatten() for part in model])


@torch.inference_mode()
def one_round():
    global x, estimate, rounds
    rounds += 1
    cohort = torch.randperm(case.clients)[: case.cohort]
    uploads = [take_arrivals(client) for client in cohort.tolist()]
    batch = inputs[cohort[:, None], stored[cohort]]
    wanted = marks[cohort[:, None], stored[cohort]]
    # The stored samples are valued again, under the model and the estimate that have just come.
    every_row = batch.flatten(0, 1)
    passes = backward(layers(x), every_row, wanted.flatten(0, 1))
    values[cohort] = values_of(layers(estimate), every_row, *passes).view(case.cohort, -1)
    x = local_steps(batch, wanted)
    estimate = sum(uploads) / case.cohort


def final_loss():
    first, first_biases, last, last_biases = layers(x)
    return cross_entropy((inputs[0] @ first.T + first_biases).relu() @ last.T + last_biases, targets[0]).item()


measure(one_round, final_loss)
