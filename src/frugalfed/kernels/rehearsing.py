"""The loop that learns from arrivals as it keeps some. Its definition is `Rehearsal.priorities`."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.arrivals import Offered, Scoring, admit, number_arrivals, score
from frugalfed.kernels.batches import fetch, note_ahead
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.dense import Layout, add_gradients, batch_loss, block, forward, room_for, size_of
from frugalfed.kernels.layouts import BEGIN, CLAIMED, END, FINISHED, HELD
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.vectors import CACHE_LINE, add_scaled, aligned, clear


class Learners(NamedTuple):
    """The entries of the clients' states that `Rehearsal` learns with, a row each. A step of 0 means no learning.

    `pending` says whether a row of `gradients` holds any. Otherwise that row may hold anything.
    """

    models: Array
    own: Array
    gradients: Array
    pending: Array
    steps: Array
    lately: Array


class Pace(NamedTuple):
    """Arrivals come `chunk` at a time, and a step follows each `batch` of them. With `finish`, one follows the last."""

    chunk: int
    batch: int
    stored_share: float
    finish: bool


@inner
def _add_gradient(
    w: Array,
    layout: Layout,
    batch: Array,
    labels: Array,
    rows: Array,
    total: Array,
    work: tuple[Array, ...],
    lines: int,
) -> None:
    """Add the gradient of the batch's mean weighted loss to `total`, as `Network.gradient` gives it."""
    sizes, _, _, head, l2 = layout
    room, spare, weights, picks, ahead = work
    forward(w, layout, batch, room)
    batch_loss(block(room, sizes, len(batch), sizes.size - 2), labels, rows, weights, picks, head, True)
    add_gradients(w, layout, batch, room, spare, 0, total, ahead[:lines])
    if l2 != 0:
        add_scaled(total, total, l2, w)


@inner
def _weigh_stored(labels: Array, rows: Array, counts: Array, lately: Array, mean: float, weights: Array) -> None:
    """Write `Rehearsal.weights`, scaled to this mean."""
    seen = 0
    for count in counts:
        seen += count
    total = 0.0
    for i in range(rows.size):
        label = int(labels[rows[i]]) if counts.size > 1 else 0
        alike = 0
        for row in rows:
            alike += counts.size == 1 or labels[row] == label
        weights[i] = (counts[label] / seen + lately[label]) / alike
        total += weights[i]
    for i in range(rows.size):
        weights[i] *= mean * rows.size / total


@kernel
def rehearsing_loop(
    share: Share, offered: Offered, learners: Learners, layout: Layout, rule: Scoring, pace: Pace
) -> None:
    """Offer each client its arrivals, and bring its rows of `learners` up to date."""
    features, labels, stores, handles, numbers, _, counts, _, slots, _ = offered
    models, every_own, every_gradient, pending, steps, lately = learners
    chunk, batch_size, stored_share, finish = pace
    sizes = layout[0]
    n = size_of(layout)
    while True:
        client = count_up(share[0], CLAIMED)
        if client >= len(stores):
            break
        begin = stores[client, BEGIN]
        end = stores[client, END]
        most = min(max(chunk, slots), end - begin)
        batches = aligned(most * sizes[0]).reshape(most, sizes[0])
        room = aligned(room_for(sizes, most, sizes.size - 1))
        weights = aligned(most)
        picks = np.empty(most, np.int64)
        for i in range(most):
            picks[i] = i
        ahead = np.empty(most * (features.strides[0] // CACHE_LINE + 1), np.int64)
        work = (room, aligned(room.size), weights, picks, ahead)
        own = every_own[client][:n]
        gradients = every_gradient[client][:n]
        first = number_arrivals(offered, client)
        while True:
            is_due = finish if first == end else numbers[first] % batch_size == 0
            if is_due and pending[client]:
                rows = handles[begin : begin + stores[client, HELD]]
                if rows.size:
                    _weigh_stored(labels, rows, counts[client], lately[client], stored_share, weights)
                    fetch(features, rows, batches)
                    _add_gradient(own, layout, batches[: rows.size], labels, rows, gradients, work, 0)
                add_scaled(own, own, -steps[client], gradients)
                pending[client] = False
            if first == end:
                break
            # Chunks are cut by arrival number, as a device cuts them.
            last = min(first + chunk - numbers[first] % chunk, end)
            rows = handles[first:last]
            batch = batches[: rows.size]
            fetch(features, rows, batch)
            if steps[client] != 0:
                if not pending[client]:
                    clear(gradients)
                    pending[client] = True
                for i in range(rows.size):
                    weights[i] = (1 - stored_share) * rows.size / batch_size
                lines = note_ahead(features, handles[last : min(last + chunk, end)], ahead)
                _add_gradient(own, layout, batch, labels, rows, gradients, work, lines)
            score(offered, client, first, batch, models[client], layout, rule, room)
            admit(offered, client, first, last)
            first = last
        count_up(share[0], FINISHED)
    stay_awake(share)
