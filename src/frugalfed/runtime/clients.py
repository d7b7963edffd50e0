"""The client halves in one process: each one's state, and its answer to a request."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from frugalfed.aggregation.base import OWN, Update, sends_as_it_is
from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.method import Replicating
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.fedavg import FedAvg
from frugalfed.problems.base import BaseClient, Visit
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.runtime.cohorts import client_key
from frugalfed.runtime.extras import BUFFERS, MODEL, NEWS, SELECTOR, STALE, TAKE_PART, prefixed, unprefixed
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.privacy import PrivateClient, noisy_mean


class Stores(Protocol):
    """Where clients on a stream keep their samples: the simulator's `Feed`, or a device's live buffer."""

    states: dict[int, State]

    def serve(self, learner: Learner, model: Array | None, download: Payload | None) -> Payload: ...

    def head_start(self, client: int, round: int, step: float) -> Array | None: ...

    def working(self, client: int) -> State:
        return {}

    def adopt(self, client: int, state: State) -> None:
        return

    def settle(self, keep: bool, but: Collection[int] = ()) -> None:
        return


class ClientState(NamedTuple):
    """All that one client carries from request to request."""

    method: State
    store: State


@dataclass(slots=True)
class _OpenClient:
    """A client's oracles for one round or probe, and its last reply."""

    client: BaseClient
    probe: int
    supplied: bool = False
    exchange: int = -1
    reply: Reply | None = None
    # The aggregator's.
    memory: State = field(default_factory=dict)


class Clients:
    """Work changes only a working copy of a client's state, which counts once `settle` accepts it."""

    def __init__(self, parts: Parts, stores: Stores | None, check: Callable[[], None] = lambda: None) -> None:
        self.problem, self.method, self._aggregator, self.seed, self._calls, self._account, self._secret = parts
        self._stores, self._check = stores, check
        self._secrets: dict[int, Secret] = {}
        self._batch_size = int(getattr(self.method, "batch_size", 32))
        self._last_catch_up: tuple[State, Payload, State | None] = {}, {}, None
        self._keys: dict[int, int] = {}
        self._states: dict[int, State] = {}
        self._working: dict[int, State] = {}
        self._open: dict[int, _OpenClient] = {}

    def serve(self, index: int, request: Request) -> Reply:
        """Safe to call from several threads, for different clients. An error comes back as a reply."""
        opened = self._open.get(index)
        if opened is None or opened.probe != request.probe:
            opened = self._open[index] = _OpenClient(self._client(index, request), request.probe)
        elif opened.exchange == request.exchange and opened.reply is not None:
            return opened.reply
        opened.client.usage, opened.client.allowance = Usage(), request.allowance
        try:
            reply = self._answer(index, opened, request)
        except Exception as error:
            reply = Reply({}, {}, 0.0, opened.client.usage, error)
        opened.exchange, opened.reply = request.exchange, reply
        return reply

    def _client(self, index: int, request: Request) -> BaseClient:
        name = self.problem.names[index]
        if request.probe:
            key = client_key(self.seed, name, request.probe)
        elif (key := self._keys.get(index, 0)) == 0:
            key = self._keys[index] = client_key(self.seed, name, 0)
        return self.problem.client(Visit(index, name, key, request.round, self._batch_size, self._check, self._calls))

    def secret(self, index: int) -> Secret:
        """A simulated client's is made from the run's, and a device's from its own."""
        if index not in self._secrets:
            self._secrets[index] = self._secret.child("client", self.problem.names[index])
        return self._secrets[index]

    def _method_state(self, index: int) -> State:
        return self._working[index] if index in self._working else self._states.get(index, {})

    def _answer(self, index: int, opened: _OpenClient, request: Request) -> Reply:
        client, state, model, extras = opened.client, self._method_state(index), request.extras.get(MODEL), {}
        ahead = None
        if request.kind.startswith(OWN):
            return Reply(self._aggregator.answer(request, self.secret(index), opened.memory), {}, 1.0, client.usage)
        if request.extras and (news := unprefixed(NEWS, request.extras)):
            if (copy := self.caught_up(state, news)) is None:
                return Reply({}, {STALE: 1}, 0.0, client.usage)
            state, model = copy, copy["x"]
        if isinstance(client, Learner) and (request.extras or self._stores):
            if buffers := unprefixed(BUFFERS, request.extras):
                client.network = client.network.with_buffers(buffers)
            if self._stores and not opened.supplied:
                download = unprefixed(SELECTOR, request.extras) if TAKE_PART in request.extras else None
                if download is not None and isinstance(self.method, FedAvg) and "step" in request.payload:
                    ahead = self._stores.head_start(index, request.round, request.payload["step"])
                extras, opened.supplied = prefixed(SELECTOR, self._stores.serve(client, model, download)), True
        if not client.weight > 0:
            self._working[index] = state
            return Reply({}, extras, client.weight, client.usage)
        aggregator, weight, work = self._aggregator, client.weight, request
        if ahead is not None and np.isfinite(ahead).all():
            work = msgspec.structs.replace(request, payload=request.payload | {"x": request.payload["x"] + ahead})
        if self._account:
            assert isinstance(self.problem, Learning) and isinstance(client, Learner)
            private = PrivateClient(self._account, self.method, self.problem, self.secret(index))
            self._working[index], payload = self.method.reply(dict(state), work, private.oracles(client, request))
            payload, weight = private.told(payload)
            if self._account.unit == "client":
                aggregator = noisy_mean(self._account, self.method, self.problem, Secret(b""), request.round)
        else:
            self._working[index], payload = self._work(client, state, work)
        if isinstance(client, Learner) and client.network.buffers:
            extras |= prefixed(BUFFERS, client.network.buffers)
        if not sends_as_it_is(aggregator):
            payload, weight, *_ = aggregator.contribute(
                Update(payload, weight, request, client.name, self.secret(index), opened.memory)
            )
        return Reply(payload, extras, weight, client.usage)

    @cached_property
    def _first_copy(self) -> State:
        return self.problem.start(self.seed)

    def caught_up(self, state: State, news: Payload) -> State | None:
        """Clients with the same copy and the same news share the work, and then share the new copy."""
        assert isinstance(self.method, Replicating)
        copy, heard = state or self._first_copy, {name: np.asarray(own).tobytes() for name, own in news.items()}
        before, last_heard, found = self._last_catch_up
        if not (
            heard == last_heard and copy.keys() == before.keys() and all(copy[name] is before[name] for name in copy)
        ):
            found = self.method.catch_up(copy, news, self.problem)
            self._last_catch_up = copy, heard, found
        return found

    def _work(self, client: BaseClient, state: State, request: Request) -> tuple[State, Payload]:
        if request.kind == "loss":
            points = request.payload["points"] if "points" in request.payload else [state["x"]]
            return state, {
                "losses": client.reported([client.loss(point, request.payload["effort"]) for point in points])
            }
        state, payload = self.method.reply(dict(state), request, client)
        if not isinstance(payload, dict) or not isinstance(state, dict):
            raise TypeError("a method's reply() must return two dictionaries: the state and the payload")
        return state, payload

    def working(self, index: int) -> ClientState:
        return ClientState(self._method_state(index), self._stores.working(index) if self._stores else {})

    def adopt(self, index: int, state: ClientState) -> None:
        """Go on from a working copy that was kept, or worked on, somewhere else."""
        self._working[index] = state.method
        if self._stores:
            self._stores.adopt(index, state.store)

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        """End a round or a probe. A refused client keeps only its store; an unheard one has sat the round out."""
        if accepted:
            for index, state in self._working.items():
                if state and index not in refused and index not in unheard:
                    self._states[index] = state
        self._open, self._working = {}, {}
        if self._stores:
            self._stores.settle(accepted, unheard)

    def forget(self) -> None:
        """Drop the method's client state, when the server goes back to an earlier model."""
        self._states = {}

    def snapshot(self) -> State:
        stores = self._stores.states if self._stores else {}
        return {
            "method": {str(index): state for index, state in self._states.items()},
            "stores": {str(index): state for index, state in stores.items()},
        }

    def restore(self, snapshot: State) -> None:
        self._states = {int(index): state for index, state in snapshot["method"].items()}
        if self._stores:
            self._stores.states = {int(index): state for index, state in snapshot["stores"].items()}
