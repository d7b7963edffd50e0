"""One evaluation's exchanges with the devices, as an aggregator sees them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from frugalfed.core.messages import Reply, Request
from frugalfed.core.method import Method, Replicating
from frugalfed.core.types import Payload
from frugalfed.fleet.messages import EVALUATE
from frugalfed.problems.evaluation import Question
from frugalfed.runtime.stages.buffers import buffers_as_extras
from frugalfed.runtime.stages.model_copy import STALE, model_update

# Gives each of these devices its request, and returns the replies that came.
Collect = Callable[[Sequence[int], Sequence[Request]], dict[int, Reply]]


class Questioning:
    """A `Gathering` whose request brings devices a model to score.

    Args:
        question: What is asked.
        clients: The devices to ask.
        method: The run's method, which may send its model as changes.
        head: The run's name, the round and the exchange, for each request.
        collect: Makes one exchange.
        cache: The aggregator's, for the whole run.
    """

    def __init__(
        self,
        question: Question,
        clients: Sequence[int],
        method: Method,
        head: tuple[str, int, int],
        collect: Collect,
        cache: dict[str, Any],
    ) -> None:
        self._question = question
        self._method = method
        self._head = head
        self._collect = collect
        self.clients = clients
        self.cache = cache
        self.sent: Payload = {}
        self.expect: Payload = {}
        # The devices that have been sent the model.
        self.reached: set[int] = set()

    def send(self, clients: Sequence[int], extras: Payload) -> dict[int, Reply]:
        """A device whose copy of the model is stale is asked again."""
        self.reached.update(clients)
        replies = self._collect(clients, self._requests(clients, extras, whole_model=False))
        if stale := [index for index, reply in replies.items() if STALE in reply.extras]:
            replies |= self._collect(stale, self._requests(stale, extras, whole_model=True))
        return {index: reply for index, reply in replies.items() if STALE not in reply.extras}

    def _requests(self, clients: Sequence[int], extras: Payload, *, whole_model: bool) -> list[Request]:
        question = self._question
        # A device is told that an evaluation is final only if the privacy policy allows the last figures.
        work = {"final": question.judging}
        extras = buffers_as_extras(question.buffers) | extras
        # No device can make an average of the models from the scalars that it has.
        if isinstance(self._method, Replicating) and not question.averaged:
            updates = [model_update(self._method, question.state, None if whole_model else index) for index in clients]
            return [Request(*self._head, EVALUATE, work, extras | update) for update in updates]
        model = {name: question.state[name] for name in ("x", "y") if name in question.state}
        return [Request(*self._head, EVALUATE, model | work, extras)] * len(clients)

    def request_for(self, client: int) -> Request:
        return self._requests([client], {}, whole_model=False)[0]

    def whole_model(self) -> Payload:
        return self._requests([0], {}, whole_model=True)[0].extras

    def ask(self, kind: str, clients: Sequence[int], payload: Payload) -> Mapping[int, Reply]:
        return self._collect(clients, [Request(*self._head, kind, payload, {})] * len(clients))

    def ask_each(self, kind: str, payloads: Mapping[int, Payload]) -> Mapping[int, Reply]:
        return self._collect(list(payloads), [Request(*self._head, kind, {}, work) for work in payloads.values()])
