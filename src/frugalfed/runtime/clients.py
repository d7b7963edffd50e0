"""The client halves in one process: each one's state, and its answer to a request."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.seeds import key_of
from frugalfed.core.types import Payload, State
from frugalfed.problems.base import Visit
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import ClientStates
from frugalfed.runtime.stages.aggregator import AggregatorStage
from frugalfed.runtime.stages.base import OpenClient, Stage, Turn
from frugalfed.runtime.stages.buffers import BuffersStage
from frugalfed.runtime.stages.gate import GateStage, PlanStage
from frugalfed.runtime.stages.model_copy import ModelCopyStage
from frugalfed.runtime.stages.store import StoreStage
from frugalfed.selection.stores import Stores


def client_key(seed: int, name: str, probe: int) -> int:
    """The key of a client's random draws. Each probe has its own."""
    return key_of(seed, name, "probe", probe) if probe else key_of(seed, name)


class ClientState(NamedTuple):
    """All that one client carries from request to request."""

    method: State
    store: State


class Clients(ClientStates):
    """Answers requests for all the clients of a simulation, or for the one client of a device.

    Args:
        parts: The run's parts.
        stores: Where clients on a stream keep their samples.
        check: Raises `Stop` once the run should end.
        model_copy: A device's evaluations share this stage, so that no update of the model is replayed twice.
        opened_sums: A device's lasting note of the masked sums that it has helped to open.
    """

    def __init__(
        self,
        parts: Parts,
        stores: Stores,
        check: Callable[[], None] = lambda: None,
        model_copy: ModelCopyStage | None = None,
        opened_sums: State | None = None,
    ) -> None:
        self._parts = parts
        self._stores = stores
        self._check = check
        self._batch_size = int(getattr(parts.method, "batch_size", 32))
        # A request passes these in order, and its reply passes them backwards.
        stages = [
            PlanStage(parts),
            AggregatorStage(parts, opened_sums),
            model_copy or ModelCopyStage(parts),
            BuffersStage(parts),
            StoreStage(parts, stores),
            GateStage(parts),
        ]
        self._stages: list[Stage] = [stage for stage in stages if stage.needed]
        self._keys: dict[int, int] = {}
        # The method's state at each client: as last accepted, and as this attempt has left it.
        self._accepted: dict[int, State] = {}
        self._working: dict[int, State] = {}
        self._open: dict[int, OpenClient] = {}
        # How many rounds and probes have been settled.
        self.attempts = 0

    def serve(self, index: int, request: Request) -> Reply:
        """Safe to call from several threads, for different clients. An error comes back as a reply."""
        opened = self._open.get(index)
        if opened is None or opened.probe != request.probe:
            opened = self._opened(index, request)
            self._open[index] = opened
        elif opened.exchange == request.exchange and opened.reply is not None:
            return opened.reply
        opened.client.usage = Usage()
        opened.client.allowance = request.allowance
        try:
            reply = self._answer(Turn(index, opened, request, self._method_state(index)))
        except Exception as error:
            reply = Reply({}, {}, 0.0, opened.client.usage, error)
        opened.exchange = request.exchange
        opened.reply = reply
        return reply

    def _opened(self, index: int, request: Request) -> OpenClient:
        parts = self._parts
        name = parts.problem.names[index]
        if index not in self._keys:
            self._keys[index] = client_key(parts.seed, name, 0)
        key = client_key(parts.seed, name, request.probe) if request.probe else self._keys[index]
        visit = Visit(index, name, key, request.round, self._batch_size, self._check, parts.calls)
        return OpenClient(parts.problem.client(visit), request.probe)

    def _method_state(self, index: int) -> State:
        return self._working[index] if index in self._working else self._accepted.get(index, {})

    def _answer(self, turn: Turn) -> Reply:
        for stage in self._stages:
            stage.before(turn)
            if turn.answered:
                break
        else:
            turn.state, turn.payload = self._work(turn)
            for stage in reversed(self._stages):
                stage.after(turn)
        self._working[turn.index] = turn.state
        return Reply(turn.payload, turn.extras, turn.weight, turn.opened.client.usage)

    def _work(self, turn: Turn) -> tuple[State, Payload]:
        """The method's client half, or else the one request that is the runtime's own."""
        request = turn.work
        if request.kind == "loss":
            points = request.payload["points"] if "points" in request.payload else [turn.state["x"]]
            losses = [turn.oracles.loss(point, request.payload["effort"]) for point in points]
            return turn.state, {"losses": turn.oracles.reported(losses)}
        state, payload = self._parts.method.reply(dict(turn.state), request, turn.oracles)
        if not isinstance(payload, dict) or not isinstance(state, dict):
            raise TypeError("a method's reply() must return two dictionaries: the state and the payload")
        return state, payload

    def working(self, index: int) -> ClientState:
        """A client's state as this attempt has left it."""
        return ClientState(self._method_state(index), self._stores.working(index))

    def adopt(self, index: int, state: ClientState) -> None:
        """Go on from a working copy that was kept, or worked on, somewhere else."""
        self._working[index] = state.method
        self._stores.adopt(index, state.store)

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        if accepted:
            for index, state in self._working.items():
                if state and index not in refused and index not in unheard:
                    self._accepted[index] = state
        self._open = {}
        self._working = {}
        self._stores.settle(accepted, unheard)
        self.attempts += 1

    def forget(self) -> None:
        self._accepted = {}

    def snapshot(self) -> State:
        method_states = {str(index): state for index, state in self._accepted.items()}
        stores = {str(index): state for index, state in self._stores.states.items()}
        return {"clients": {"method": method_states, "stores": stores}}

    def restore(self, snapshot: State) -> None:
        self._accepted = {int(index): state for index, state in snapshot["clients"]["method"].items()}
        self._stores.states = {int(index): state for index, state in snapshot["clients"]["stores"].items()}
