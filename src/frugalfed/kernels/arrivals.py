"""What the selectors' loops share: fetch a client's arrivals, score them, and admit them to its store.

The definition is `SlotStore.offer`. A client's stretch of `Offered` has its stored samples, and then its arrivals.
Those that are kept end up at the stretch's beginning.
"""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiled import survivors
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.dense import Layout, block, forward
from frugalfed.kernels.layouts import BEGIN, END, HELD, KEY, PRIORITY, SEEN, SOFTMAX, TURNS
from frugalfed.kernels.random import subkey, uniform
from frugalfed.kernels.vectors import exponentiate


class Offered(NamedTuple):
    """Several clients' stores and arrivals.

    `stores`, `counts` and `quotas` have a row for each client. `handles`, `numbers` and `priorities` have a stretch.
    """

    features: Array
    labels: Array
    stores: Array
    handles: Array
    numbers: Array
    priorities: Array
    counts: Array
    quotas: Array
    slots: int
    crowding: float


class Scoring(NamedTuple):
    """A priority is ageing × turns + noise × Gumbel + log(1 − p + floor), and with `unsure` also log(p + floor)."""

    ageing: float
    noise: float
    floor: float
    unsure: bool


@inner
def number_arrivals(offered: Offered, client: int) -> int:
    """Give a client's arrivals their numbers, and return where they begin."""
    _, _, stores, _, numbers, _, _, _, _, _ = offered
    store = stores[client]
    first = store[BEGIN] + store[HELD]
    for place in range(first, store[END]):
        numbers[place] = store[SEEN] + place - first
    return first


@inner
def _chance(outputs: Array, row: int, label: int, head: int) -> float:
    """The probability that a row's outputs give its label. The outputs are overwritten."""
    if head == SOFTMAX:
        mass = exponentiate(outputs, row)[1]
        return outputs[row, label] / mass
    odd = (outputs[row, 0] + 1) / 2
    if odd < 0:
        odd = 0.0
    if odd > 1:
        odd = 1.0
    return odd if label % 2 else 1 - odd


@inner
def score(
    offered: Offered, client: int, first: int, batch: Array, model: Array, layout: Layout, rule: Scoring, room: Array
) -> None:
    """Write the priorities of the arrivals in `batch`, which are those from place `first` on."""
    _, labels, stores, handles, numbers, priorities, counts, _, _, _ = offered
    sizes, _, _, head, _ = layout
    ageing, noise, floor, unsure = rule
    has_classes = counts.shape[1] > 1
    if has_classes:
        forward(model, layout, batch, room)
    outputs = block(room, sizes, len(batch), sizes.size - 2)
    stream = subkey(stores[client, KEY], 0, PRIORITY, 0)
    for row in range(len(batch)):
        place = first + row
        priority = ageing * stores[client, TURNS] - noise * math.log(-math.log(uniform(stream, numbers[place])))
        if has_classes:
            p = _chance(outputs, row, int(labels[handles[place]]), head)
            priority += math.log((1 - p + floor) * (p + floor if unsure else 1.0))
        priorities[place] = priority


@kernel
def admit(offered: Offered, client: int, first: int, last: int) -> None:
    """Offer the arrivals from place `first` up to `last`, whose priorities are known."""
    _, labels, stores, handles, numbers, priorities, counts, quotas, slots, crowding = offered
    begin = stores[client, BEGIN]
    held = stores[client, HELD]
    queues = np.empty(held + last - first, np.int64)
    places = np.empty(queues.size, np.int64)
    ranks = np.empty(queues.size)
    for i in range(queues.size):
        places[i] = begin + i if i < held else first + i - held
        queues[i] = int(labels[handles[places[i]]]) if counts.shape[1] > 1 else 0
        ranks[i] = priorities[places[i]]
        counts[client, queues[i]] += i >= held
    kept = survivors(queues, ranks, held, slots, quotas[client], crowding)
    for i in range(kept.size):
        place = places[kept[i]]
        handles[begin + i] = handles[place]
        numbers[begin + i] = numbers[place]
        priorities[begin + i] = priorities[place]
    stores[client, HELD] = kept.size
