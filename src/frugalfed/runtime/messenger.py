"""Send requests through the backend, within the budget."""

from collections.abc import Mapping, Sequence

from frugalfed.core.errors import BelowQuorum, Error, NoReplies, RunFailed, Stop
from frugalfed.core.messages import Reply, Request
from frugalfed.core.types import Payload
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.population import Backend


def client_failure(name: str, round: int, error: BaseException) -> BaseException:
    """The error to raise for one that came from a client's own code."""
    if isinstance(error, Stop | Error):
        return error
    failure = RunFailed(f"Client {name!r} failed in round {round + 1}: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


class Messenger:
    """Makes each exchange of one run, and charges it to the budget. `run` tells its messages from another run's."""

    def __init__(self, run: str, backend: Backend, budget: Budget) -> None:
        self._run = run
        self._backend = backend
        self._budget = budget

    def exchange(
        self,
        round: int,
        probe: int,
        kind: str,
        payload: Payload,
        clients: Sequence[int],
        extras: Mapping[int, Payload] | None,
    ) -> Sequence[Reply | None]:
        """A reply for each client, or None where none came. Without `extras`, all clients get the very same request."""
        if not clients:
            raise NoReplies
        budget = self._budget
        budget.check_for(kind)
        allowance = budget.allowance(len(clients))
        head = (self._run, round, budget.counts["exchanges"], kind, payload)
        if extras is None:
            requests = [Request(*head, {}, allowance, probe)] * len(clients)
        else:
            requests = [Request(*head, extras[client], allowance, probe) for client in clients]
        try:
            exchange = self._backend.exchange(clients, requests)
        except BelowQuorum as short:
            budget.charge(short.spent)
            raise
        budget.charge(exchange)
        return exchange.replies
