"""The simulated clients: each one's state, and its answer to a request."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.method import Method, measured
from frugalfed.core.types import Payload, State
from frugalfed.kernels.random import key_of
from frugalfed.problems.base import BaseClient, Problem, Visit
from frugalfed.problems.learner import Learner
from frugalfed.runtime.attachments import BUFFERS, MODEL, SELECTOR, TAKE_PART, prefixed, unprefixed
from frugalfed.selection.feed import Feed


@dataclass(slots=True)
class _Turn:
    """A client's work in the round so far, which counts only once the server accepts the round."""

    client: BaseClient
    state: State
    probe: int
    exchange: int = -1
    reply: Reply | None = None


class Clients:
    def __init__(
        self, problem: Problem, method: Method, seed: int, feed: Feed | None, check: Callable[[], None]
    ) -> None:
        self._problem, self._method, self._seed, self._feed, self._check = problem, method, seed, feed, check
        self._batch_size = int(getattr(method, "batch_size", 32))
        self._keys: dict[int, int] = {}
        self._states: dict[int, State] = {}
        self._turns: dict[int, _Turn] = {}

    def serve(self, index: int, request: Request) -> Reply:
        """Safe to call from several threads, for different clients. An error comes back as a reply."""
        turn = self._turns.get(index)
        if turn is None or turn.probe != request.probe:
            state = turn.state if turn else self._states.get(index, {})
            turn = self._turns[index] = _Turn(self._client(index, request), state, request.probe)
        elif turn.exchange == request.exchange and turn.reply is not None:
            return turn.reply
        client = turn.client
        client.usage, client.allowance = Usage(), request.allowance
        try:
            extras = self._receive(client, request, first=turn.reply is None) if request.extras or self._feed else {}
            payload = self._work(turn, request) if client.weight > 0 else {}
            if isinstance(client, Learner) and client.network.buffers:
                extras |= prefixed(BUFFERS, client.network.buffers)
            reply = Reply(payload, extras, client.weight, client.usage)
        except Exception as error:
            reply = Reply({}, {}, 0.0, client.usage, error)
        turn.exchange, turn.reply = request.exchange, reply
        return reply

    def _client(self, index: int, request: Request) -> BaseClient:
        name = self._problem.names[index]
        if request.probe:
            key = key_of(self._seed, name, "probe", request.probe)
        elif (key := self._keys.get(index, 0)) == 0:
            key = self._keys[index] = key_of(self._seed, name)
        return self._problem.client(Visit(index, name, key, request.round, self._batch_size, self._check))

    def _receive(self, client: BaseClient, request: Request, *, first: bool) -> Payload:
        assert isinstance(client, Learner)
        if buffers := unprefixed(BUFFERS, request.extras):
            client.network = client.network.with_buffers(buffers)
        if self._feed is None or not first:
            return {}
        download = unprefixed(SELECTOR, request.extras) if TAKE_PART in request.extras else None
        return prefixed(SELECTOR, self._feed.serve(client, request.extras.get(MODEL), download))

    def _work(self, turn: _Turn, request: Request) -> Payload:
        client = turn.client
        if request.kind == "loss":
            effort = request.payload["effort"]
            losses = [client.loss(point, effort) for point in request.payload["points"]]
            return {"losses": measured(losses)}
        turn.state, payload = self._method.reply(dict(turn.state), request, client)
        if not isinstance(payload, dict) or not isinstance(turn.state, dict):
            raise TypeError("a method's reply() must return two dictionaries: the state and the payload")
        return payload

    def settle(self, accepted: bool, refused: Collection[int] = ()) -> None:
        """End a round or a probe. A refused client forgets its work, but not its arrivals."""
        if accepted:
            for index, turn in self._turns.items():
                if turn.state and index not in refused:
                    self._states[index] = turn.state
        self._turns = {}
        if self._feed:
            self._feed.settle(accepted)

    def forget(self) -> None:
        """Drop the method's client state, when the server goes back to an earlier model."""
        self._states = {}

    def snapshot(self) -> State:
        stores = self._feed.states if self._feed else {}
        return {
            "method": {str(index): state for index, state in self._states.items()},
            "stores": {str(index): state for index, state in stores.items()},
        }

    def restore(self, snapshot: State) -> None:
        self._states = {int(index): state for index, state in snapshot["method"].items()}
        if self._feed:
            self._feed.states = {int(index): state for index, state in snapshot["stores"].items()}
