"""Simulate every client's stream.

A client's arrivals are worked through only when it is next asked for something. Nothing else reaches a client between
two of its turns, so it keeps the same samples as if it had seen each one on arrival.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, cast

import numpy as np

from frugalfed.core.seeds import generator, key_of
from frugalfed.core.selector import Selector
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.data.streams import Stream
from frugalfed.kernels.crew import ALONE, Crew
from frugalfed.models.dense import DenseNetwork
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import Question, marks_of
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.selection.baselines import FullData
from frugalfed.selection.default import selector_of
from frugalfed.selection.ode import ODE
from frugalfed.selection.offer import Offer
from frugalfed.selection.store import SlotStore
from frugalfed.selection.stores import Occasion, Stores
from frugalfed.selection.twins import twin_of

_ROWS_AT_ONCE = 1024
_NO_ROWS = np.empty(0, np.int64)


class _Ahead(NamedTuple):
    """Copies of some stores, which other threads are bringing up to a round that has not begun.

    `origins` has the states that they were copied from. They are ready once `finish` has been called.
    """

    round: int
    occasion: Occasion
    stores: dict[int, SlotStore]
    origins: dict[int, State | None]
    finish: Callable[[], None]


class Feed(Stores):
    """The simulated streams and stores of all a problem's clients."""

    def __init__(self, problem: Learning, stream: Stream, seed: int) -> None:
        super().__init__()
        self.stream = stream
        self._problem = problem
        self.selector = selector_of(stream)
        self._model_key = problem.model_key
        self._data = problem.data
        self._network = problem.network
        self._seed = seed
        self._chunk = self.selector.chunk(stream.chunk)
        # A selector that decides alone keeps the same samples whatever the chunk, and larger chunks are faster.
        is_free = self._chunk == 1 and self.selector.decides_alone
        self._at_once = int(self.selector.most_at_once if is_free else self._chunk)
        has_kernels = problem.network.has_kernels and problem.compiled and isinstance(problem.data.features, np.ndarray)
        twin = twin_of(self.selector)
        self.fits_cohort = has_kernels and twin is not None
        self._twin = twin if has_kernels and problem.is_large else None
        self._keys = [key_of(seed, name, "store") for name in problem.data.names]
        self._first_model = problem.network.initial(seed)
        self._one_pass = lru_cache(512)(partial(stream.one_pass, problem.data))
        # The working copy of each store that this round has touched.
        self._open: dict[int, SlotStore] = {}
        self._ahead: _Ahead | None = None

    def _store(self, client: int) -> SlotStore:
        if client not in self._open:
            self._open[client] = self._copy_of_store(client)
        return self._open[client]

    def _copy_of_store(self, client: int) -> SlotStore:
        """The client's store as of the last round that was accepted."""
        key = self._keys[client]
        fetch = self._data.features.__getitem__
        store = SlotStore(self.selector, self.stream.slots, self._data.classes, key, fetch, self._network, self._chunk)
        if client in self.states:
            store.state = dict(self.states[client])
        else:
            store.open(self._first_model)
        return store

    def _arrivals(self, client: int, store: SlotStore, round: int) -> Array:
        """The rows that have arrived, up to and in `round`, and that the store has not been offered."""
        store.state["rounds"] = round + 1
        return self._rows_between(client, store.state["seen"], round)

    def _rows_between(self, client: int, first: int, round: int) -> Array:
        """The rows of a client's arrivals, from number `first` to the end of `round`."""
        count = len(self._data.rows[client])
        last = self.stream.arrived(count, round + 1)
        if first == last:
            return _NO_ROWS
        passes = [self._one_pass(client, self._seed, number) for number in range(first // count, last // count + 1)]
        rows = passes[0] if len(passes) == 1 else np.concatenate(passes)
        return rows[first % count :][: last - first]

    def catch_up(self, clients: Sequence[int], round: int, occasion: Occasion, crew: Crew) -> None:
        if self._ahead and (self._ahead.round, self._ahead.occasion) == (round, occasion):
            self._take_over(self._ahead, clients)
        self._offer_arrivals(clients, round, occasion, crew)

    def _offer_arrivals(self, clients: Sequence[int], round: int, occasion: Occasion, crew: Crew) -> None:
        stores = {client: self._store(client) for client in clients}
        if self._twin is None:
            for client, store in stores.items():
                self._offer_plainly(store, self._arrivals(client, store, round))
        elif offer := self._offer(stores, round, occasion):
            self._twin(self.selector, offer).run(crew)

    def work_ahead(self, clients: Sequence[int], round: int, occasion: Occasion, crew: Crew) -> None:
        if self._twin is None:
            return
        # The stores of the present round will still change.
        stores = {client: self._copy_of_store(client) for client in clients if client not in self._open}
        if offer := self._offer(stores, round, occasion):
            origins = {client: self.states.get(client) for client in stores}
            finish = self._twin(self.selector, offer).start(crew)
            self._ahead = _Ahead(round, occasion, stores, origins, finish)

    def _take_over(self, ahead: _Ahead, clients: Sequence[int]) -> None:
        """Use the work that was done ahead, for each of these clients whose store has not changed since."""
        self._ahead = None
        ahead.finish()
        for client in ahead.stores.keys() & clients:
            if self.states.get(client) is ahead.origins[client]:
                self._open.setdefault(client, ahead.stores[client])

    def _offer(self, stores: Mapping[int, SlotStore], round: int, occasion: Occasion) -> Offer | None:
        """These stores' arrivals up to the end of `round`, if there are any."""
        waiting = [(store, self._arrivals(client, store, round)) for client, store in stores.items()]
        behind = [(store, rows) for store, rows in waiting if len(rows)]
        if not behind:
            return None
        # With the longest first, the threads end at about the same time.
        behind.sort(key=lambda pair: -len(pair[1]))
        return Offer(behind, self._data, cast(DenseNetwork, self._network), self._at_once, occasion)

    def _offer_plainly(self, store: SlotStore, rows: Array) -> None:
        while len(rows):
            # Chunks are cut by arrival number, as a device cuts them.
            size = self._at_once - store.state["seen"] % self._at_once
            store.offer(rows[:size], self._data.labels[rows[:size]])
            rows = rows[size:]

    def _caught_up(self, client: int, round: int, occasion: Occasion) -> SlotStore:
        """The client's store, once it has been offered every arrival up to the end of `round`."""
        self._offer_arrivals([client], round, occasion, ALONE)
        return self._store(client)

    def head_start(self, client: int, round: int, step: float) -> Array | None:
        if type(self.selector).head_start is Selector.head_start:
            return None
        return self.selector.head_start(self._caught_up(client, round, Occasion.HEAD_START), step)

    def next_arrivals(self, rounds: int) -> Array:
        """The rows that arrive in the round after so many, at any client."""
        return np.concatenate(
            [
                self._rows_between(client, self.stream.arrived(len(rows), rounds), rounds)
                for client, rows in enumerate(self._data.rows)
            ]
        )

    def serve(self, learner: Learner, model: Array | None, download: Payload | None) -> Payload:
        """Give `learner` its stored rows. With a `download` it takes part, and this returns its upload."""
        if isinstance(self.selector, FullData):
            return {}
        self._caught_up(learner.visit.index, learner.visit.round, Occasion.TURN)
        upload, rows, weights, weight = self.take_turn(learner.visit.index, model, download)
        learner.hold(rows, weights, weight)
        return upload

    def take_turn(
        self, client: int, model: Array | None, download: Payload | None
    ) -> tuple[Payload, Array, Array, float]:
        store = self._store(client)
        upload = {} if download is None else store.take_part(model, download)
        return upload, store.state["handles"], *store.weights()

    @cached_property
    def _finite_rows(self) -> Array:
        rows = np.concatenate(self._data.rows)
        return np.concatenate([piece[np.isfinite(self._data.features[piece].sum(axis=1))] for piece in _pieces(rows)])

    def begin_round(self, round: int, state: State) -> None:
        """Under ODE-Exact, value everything that anyone holds or sees with the true gradient."""
        if not (isinstance(self.selector, ODE) and self.selector.exact):
            return
        data = self._data
        rows = self._finite_rows
        model = state[self._model_key]
        if len(rows) > self.selector.exact_sample:
            rows = rows[generator(self._seed, "exact", round).integers(len(rows), size=self.selector.exact_sample)]
        gradient = self._gradient(model, rows)
        stores = [self._store(client) for client in range(len(data.names))]
        arrivals = [self._arrivals(client, store, round) for client, store in enumerate(stores)]
        seen = [np.concatenate([store.state["handles"], new]) for store, new in zip(stores, arrivals, strict=True)]
        values = [np.empty(0)] + [
            self._network.values(model, gradient, data.features[piece], data.labels[piece])
            for piece in _pieces(np.concatenate(seen))
        ]
        by_client = np.split(np.concatenate(values), np.cumsum([len(handles) for handles in seen])[:-1])
        for store, new, client_values in zip(stores, arrivals, by_client, strict=True):
            stored = len(client_values) - len(new)
            store.state["priorities"] = client_values[:stored]
            store.offer(new, data.labels[new], client_values[stored:])

    def working(self, client: int) -> State:
        """The client's store as it now stands; empty if it has none yet."""
        return dict(self._open[client].state) if client in self._open else self.states.get(client, {})

    def adopt(self, client: int, state: State) -> None:
        """Go on from a store that was worked on elsewhere."""
        if state:
            self._store(client).state = dict(state)

    def settle(self, keep: bool, but: Collection[int] = ()) -> None:
        """End the round. With `keep`, the working copies become the clients' stores, except for those in `but`."""
        if keep:
            self.states.update({client: store.state for client, store in self._open.items() if client not in but})
        self._open = {}

    def _gradient(self, model: Array, rows: Array, weights: Array | None = None) -> Array:
        features = self._data.features
        labels = self._data.labels
        shares = _pieces(np.ones(len(rows)) if weights is None else weights)
        total = np.zeros_like(model)
        for piece, share in zip(_pieces(rows), shares, strict=True):
            total += len(piece) / len(rows) * self._network.gradient(model, features[piece], labels[piece], share, 0)[1]
        return total

    def stored(self, client: int, rounds: int) -> tuple[Array, Array | None]:
        """The rows that a client holds after so many rounds, and their weights. Looking changes nothing."""
        if isinstance(self.selector, FullData):
            return self._data.rows[client], None
        store = self._caught_up(client, rounds - 1, Occasion.LOOK)
        self.settle(keep=False)
        return store.state["handles"], store.weights()[0]

    def _holdings(self, rounds: int) -> Iterable[tuple[Array, Array | None]]:
        every = (self.stored(client, rounds) for client in range(len(self._data.names)))
        return (held for held in every if len(held[0]))

    def divergence(self, state: State, rounds: int) -> Metrics:
        """The mean over clients of G_c = ‖∇F̃_c − ∇F‖, with F̃_c the weighted loss of a client's store."""
        model = state[self._model_key]
        overall = self._gradient(model, self._finite_rows)
        gaps = [
            np.linalg.norm(self._gradient(model, rows, weights) - overall) for rows, weights in self._holdings(rounds)
        ]
        return {"gradient_divergence": float(np.mean(gaps))} if gaps else {}

    def sums(self, question: Question) -> Payload:
        if not question.final:
            return {}
        held = [self._data.labels[rows] for rows, _ in self._holdings(question.round)]
        return stored_sums(held, self._data.classes)

    def next_arrival_sums(self, question: Question) -> Payload:
        rows = self.next_arrivals(question.round) if self.stream.prequential else ()
        if not len(rows):
            return {}
        model = self._problem.trained(question.state, question.buffers)
        _, marks = marks_of(model, self._data.features[rows], self._data.labels[rows])
        return {"next_arrivals": marks.mean()}


def stored_sums(labels: Sequence[Array], classes: int) -> Payload:
    """The size of the largest store, and the number of stored samples of each label, from each client's labels."""
    every = np.concatenate([np.empty(0), *labels]).astype(np.int64)
    if not classes:
        # Regression counts as one label.
        every = np.zeros_like(every)
    return {
        "max_stored_samples": max(map(len, labels), default=0),
        "stored": np.bincount(every, minlength=max(classes, 1)),
    }


def feed_of(problem: Problem, seed: int) -> Stores:
    return Feed(problem, problem.stream, seed) if isinstance(problem, Learning) and problem.stream else Stores()


def _pieces(values: Array) -> list[Array]:
    return [values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE)]
