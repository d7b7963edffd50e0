"""The method protocol, and what each of a method's halves can see."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from frugalfed.core.declaration import Declaration
from frugalfed.core.errors import SettingError
from frugalfed.core.hints import BilevelHints
from frugalfed.core.messages import Request
from frugalfed.core.needs import Needs, Offers
from frugalfed.core.space import Space
from frugalfed.core.types import Array, Metrics, Payload, State, Walk

# Stands for a loss that could not be measured, since a reply with NaN or infinity in it is dropped whole.
UNUSABLE = 1e150


class FusedLoops(Protocol):
    """Compiled twins of the two local loops in `methods.local`."""

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: int, central: bool
    ) -> Walk: ...

    def descend(
        self, x: Array, steps: range, step: float, proximal: float, correction: Array | None, one_batch: bool
    ) -> tuple[Array, float]: ...


class Differentiable(Protocol):
    """What gradient steps need."""

    def gradient(self, x: Array, sample: int) -> tuple[float, Array]:
        """f(x, ξ) and its gradient."""

    def project(self, x: Array) -> Array:
        """The nearest point of the client's private set, or of a lower level's shared one."""

    def fused(self) -> FusedLoops | None:
        """The compiled loops, where the model has them."""


class Client(Differentiable, Protocol):
    """One client's oracles during one round.

    `sample` numbers the random draw ξ within the round: equal numbers give equal draws.
    """

    name: str
    # Whether `clip` can change a point, and whether a call can fail.
    bounded: bool
    may_fail: bool

    def value(self, x: Array, sample: int) -> float:
        """f(x, ξ), or NaN if the call failed."""

    def loss(self, x: Array, effort: int) -> float:
        """f(x) averaged over `effort` draws that training does not use."""

    def direction(self, like: Array, number: int, radius: float, signs: int = False) -> Array:
        """This client's direction of length `radius`: on the sphere, or made of `signs`, which may be `RANK_ONE`."""

    def size_of(self, x: Array) -> int:
        """The number of parameters that x stands for."""

    def share_directions(self, key: int) -> None:
        """Draw this round's directions from a stream that is the same for every client and round."""

    def clip(self, x: Array) -> Array:
        """The nearest point inside the shared hard bounds."""


class SearchClient(Client, Protocol):
    def values(self, points: Array, samples: Array) -> tuple[Array, Array]:
        """f at each point, or NaN, and a row of limits for each. Here a sample gives the same draw in every round."""


class BilevelClient(Client, Protocol):
    def upper(self, x: Array, y: Array, sample: int) -> float:
        """f(x, y, ξ), or NaN if the call failed."""

    def upper_loss(self, x: Array, y: Array, effort: int) -> float: ...

    def reported(self, losses: Sequence[float]) -> Array: ...

    def lower(self, x: Array) -> Differentiable:
        """h(x, ·)"""

    def given(self, y: Array) -> Client:
        """f(·, y)"""


class Replies(Protocol):
    """The usable replies of one exchange, in the order of the clients' names."""

    # Each reply's client, by number.
    clients: list[int]
    weights: list[float]

    @property
    def payloads(self) -> list[Payload]: ...

    def mean(self, key: str) -> Any:
        """The aggregator's answer for one entry, by default the weighted mean. NaN if no reply has it."""

    def each(self, key: str) -> list[Any]: ...


class SharedProblem(Protocol):
    """The part of a problem that every party knows."""

    names: list[str]
    offers: Offers
    bilevel_hints: BilevelHints
    # Whether `clip` can change a point.
    bounded: bool
    # Whether "x" is not the parameters, but the log of scalars that leads to them.
    stores_scalar_log: bool
    # False where memory matters more than speed, so that NumPy stands in for the kernels.
    compiled: bool
    # The matrices that a model is made of, as in `Network.blocks`.
    blocks: Array | None
    # Only a black box has one.
    space: Space

    def clip(self, x: Array) -> Array:
        """The nearest point inside the hard bounds."""

    def project_lower(self, y: Array) -> Array:
        """The nearest point of the lower level's set."""


class Server(Protocol):
    """What a method's server half can do in one round."""

    round: int
    # The method's `step_size`, or the automatic step's present value.
    step_size: float
    clients: int
    # True when this round's diagnostics will be read.
    diagnosing: bool
    # Lasts from round to round but is not saved, so it is only for what can be made again from the state.
    cache: dict[str, Any]

    @property
    def problem(self) -> SharedProblem: ...

    def ask(
        self,
        kind: str,
        payload: Payload,
        *,
        expect: Payload | None = None,
        everyone: bool = False,
        copy_of: State | None = None,
    ) -> Replies:
        """One exchange with this round's clients, or with all of them.

        `expect` has an example of each entry that a reply must hold, in its shape and type. Under a
        `Replicating` method, clients first bring their copies up to the model in `copy_of`.
        """

    def generator(self, purpose: str) -> np.random.Generator:
        """Random numbers fixed by the seed, the round and the purpose."""

    def record(self, **metrics: float) -> None:
        """Add figures to this round's history."""

    def warn(self, message: str, topic: str | None = None) -> None:
        """Warn once a run for each topic."""


@runtime_checkable
class Method(Protocol):
    """A frozen dataclass of settings with a server half and a client half.

    Subclass it and write `round` and `reply`. The runtime reads the settings `step_size`,
    `participation` and `batch_size` where a method has them.
    """

    needs: ClassVar[Needs] = Needs()
    # Whether a selector's `head_start` may be added to the "x" of a request, which must also hold the "step".
    takes_head_start: ClassVar[bool] = False
    # Whether a live device should do without the compiled kernels, which cost it more memory than they save it time.
    runs_uncompiled: ClassVar[bool] = False
    # False if `reply` never reads the model that its local steps end at, which a cohort then need not keep.
    reads_last_iterate: ClassVar[bool] = True

    def round(self, state: State, server: Server) -> State:
        """The server half: the next state, whose "x" is the model. Leave `state` unchanged."""

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        """The client half. `state` starts empty. A "loss" in the reply becomes the loss curve."""

    def start(self, state: State, server: Server) -> State:
        """Add to the first state, which holds the problem's starting point."""
        return state

    def finish(self, state: State, server: Server) -> State:
        """Turn a copy of the state into the answer."""
        return state

    def findings(self, state: State, problem: SharedProblem) -> Metrics:
        """What the summary says of the answer, beyond its figures."""
        return {}

    def calls_ahead(self, state: State) -> int | None:
        """The calls that the next round will make, if it knows. Otherwise a budget expects as many as last time."""
        return None

    def diagnose(self, state: State, server: Server) -> Metrics:
        """Costly figures, asked for only when diagnostics are on."""
        return {}

    def declare(self, round: int, size: int) -> Declaration | None:
        """What a round asks and releases, for a model of `size` parameters. Privacy needs a method to say."""
        return None

    def fits_cohort(self, request: Request) -> bool:
        """Whether `reply` changes no state for this request, and only calls one fused loop.

        A whole cohort is then answered in one call. A subclass may do more, so it must define this again to keep it.
        """
        return False

    def step_at(self, step_size: float, round: int) -> float:
        """The schedule of a step size that the user gave."""
        return step_size

    def first_step(self, state: State, server: Server) -> float:
        """Where the automatic step starts its search."""
        return 0.1

    def measure(self, state: State, points: Sequence[Array], server: Server, effort: int) -> list[float]:
        """The training loss at each point on common draws, for the automatic step."""
        work = {"points": np.stack(points), "effort": effort}
        return list(server.ask("loss", work, expect={"losses": np.zeros(len(points))}).mean("losses"))


def must_be_method(method: object) -> None:
    if Method not in type(method).__mro__:
        raise SettingError("method", f"must be like ff.FedRZO(), or of a subclass of ff.Method, not {method!r}.")


class Replicating(Method):
    """A method whose clients keep their own copy of the model, as "x" in their state, so that it need not travel.

    The server sends each client a model update: the changes since that client's copy.
    """

    @abstractmethod
    def model_update(self, state: State, client: int | None) -> Payload:
        """The server half: what brings this client's copy up to date, or with None any copy at all."""

    def model_updates(self, state: State, clients: Sequence[int]) -> list[Payload]:
        """Each client's `model_update`. A method can do here once what all of them need."""
        return [self.model_update(state, client) for client in clients]

    def reaches(self, copy: State, update: Payload) -> bool:
        """Whether the update goes back as far as a sound copy. If so, simulated clients may share one catch-up."""
        return False

    @abstractmethod
    def catch_up(self, copy: State, update: Payload, problem: SharedProblem) -> State | None:
        """The client half: the copy after the update, or None if the update does not lead on from it."""

    def measure(self, state: State, points: Sequence[Array], server: Server, effort: int) -> list[float]:
        """Only the state's own model can be measured."""
        replies = server.ask("loss", {"effort": effort}, expect={"losses": np.zeros(1)}, copy_of=state)
        return list(replies.mean("losses"))
