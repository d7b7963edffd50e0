"""The small problems and the checks behind `check_method` and `check_selector`."""

import sysconfig
import tempfile
import traceback
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.api.result import Result
from frugalfed.api.resume import resume
from frugalfed.api.run import run
from frugalfed.core.errors import Nonconforming, RunWarning
from frugalfed.core.messages import Reply, Request
from frugalfed.core.method import Method
from frugalfed.core.network import Network
from frugalfed.core.seeds import generator
from frugalfed.core.selector import Selector
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset
from frugalfed.data.schema import Number, Schema
from frugalfed.data.streams import Stream
from frugalfed.models.builtin import MLP
from frugalfed.models.dense import DenseNetwork
from frugalfed.problems.base import Problem
from frugalfed.problems.bilevel import Bilevel
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.learning import Learning
from frugalfed.problems.worst_class import WorstClass
from frugalfed.runtime.backends.local import LocalBackend
from frugalfed.selection.baselines import FullData
from frugalfed.selection.buffer import Buffer
from frugalfed.selection.feed import Feed
from frugalfed.storage import wire
from frugalfed.tasks.usual import usual_task

_ROUNDS = 12
_SLOTS = 4
_MODEL = MLP(hidden=[5])
# Two runs are the same if these figures are.
_OUTCOME = ("model_sha256", "exchanges", "bytes_up", "bytes_down", "function_calls", "gradient_calls")
# Returns what is wrong, or None.
Check = Callable[[], str | None]


def verdict(name: str, checks: dict[str, Check]) -> list[str]:
    """Run every check, and raise with all that fail."""
    faults: dict[str, list[str]] = {}
    cause = None
    for title, check in checks.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RunWarning)
                fault = check()
        except Exception as error:
            fault = f"{type(error).__name__}: {error}{_place(error)}"
            cause = cause or error
        if fault:
            faults.setdefault(fault, []).append(title)
    if faults:
        lines = [f"- {', '.join(titles)}: {fault}" for fault, titles in faults.items()]
        failed = sum(map(len, faults.values()))
        raise Nonconforming("\n".join([f"{name} fails {failed} of {len(checks)} checks:", *lines])) from cause
    return list(checks)


def _place(error: BaseException) -> str:
    """The last line of the user's own code on the way to it."""
    library = (str(Path(__file__).parents[1]), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(library)]
    return f" (in {users[-1].name}, {users[-1].filename}, line {users[-1].lineno})" if users else ""


def _data(sizes: Sequence[int] = (40, 25, 31), *, classes: int = 3) -> Dataset:
    rng = generator("conformance")
    count = sum(sizes)
    labels = rng.integers(3, size=count).astype(np.float32)
    features = (rng.normal(size=(count, 4)) + 2 * np.eye(4)[labels.astype(int)]).astype(np.float32)
    names = [str(label) for label in range(classes)] or None
    return Dataset(
        features=features,
        labels=labels,
        names=[str(client) for client in range(len(sizes))],
        rows=np.split(np.arange(count), np.cumsum(sizes)[:-1]),
        test_features=features[:0],
        test_labels=labels[:0],
        test_clients=np.empty(0, np.int64),
        schema=Schema(columns=[Number(f"x{index}") for index in range(4)], label=Number("y"), classes=names),
    )


def _bowls(fails: Callable[[Array], bool | None] = lambda x: False) -> BlackBox:
    def cost(x: Array, rng: np.random.Generator, centre: float) -> float:
        return np.nan if fails(x) else float(np.abs(x - centre) @ [1, 2, 3] + rng.normal(0, 0.01))

    return BlackBox([partial(cost, centre=centre) for centre in (1, 2, 3)], np.zeros(3), bounds=(-5, 5))


class _OverTheWire(LocalBackend):
    """Each client gets its own decoded copy of a request, as a device does."""

    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> list[Reply | None]:
        replies: list[Reply | None] = []
        for index, request in zip(indices, requests, strict=True):
            sent = wire.encode(request)
            received = wire.decode_request(sent)
            state = self.clients.working(index)
            kept = deepcopy(state)
            reply = self.clients.serve(index, received)
            if wire.encode(received) != sent:
                raise ValueError("the client half changed an array in its request; make a new one")
            try:
                np.testing.assert_equal(state, kept)
            except AssertionError:
                raise ValueError("the client half changed an array in its state; make a new one") from None
            replies.append(reply if reply.error else wire.decode_reply(wire.encode(reply, request), request))
        return replies


class _Counted(DenseNetwork):
    """A model that notes each of its calls."""

    def __init__(self, schema: Schema, calls: list[str]) -> None:
        super().__init__([schema.width, 3], usual_task(schema))
        self._calls = calls

    def build(self, schema: Schema) -> Network:
        return self

    def loss(self, *arguments: Any) -> float:
        self._calls.append("function_calls")
        return super().loss(*arguments)

    def gradient(self, *arguments: Any) -> tuple[float, Array]:
        self._calls.append("gradient_calls")
        return super().gradient(*arguments)


@dataclass(frozen=True)
class Subject:
    """A method, or a selector under a method, with the checks that it should pass."""

    method: Method
    selector: Selector | None

    def checks(self) -> dict[str, Check]:
        return {
            "learning": self.learning,
            "determinism": self.determinism,
            "messages": self.messages,
            "exact resume": self.exact_resume,
            "empty client": self.empty_client,
            "NaN client": self.nan_client,
        }

    def _problem(self, data: Dataset | None = None, *, stream: bool = False, period: int = 6) -> Problem:
        if self.method.needs.hessians:
            data = data or _data()
            return Learning(replace(data, schema=Schema(columns=data.schema.columns, label=Number("y"), classes=None)))
        kind = WorstClass if self.method.needs.lower_level else Learning
        streamed = Stream(slots=_SLOTS, period=period, selector=self.selector) if stream or self.selector else None
        return kind(data or _data(), _MODEL, stream=streamed)

    def _run(self, problem: Problem, rounds: int = _ROUNDS, **options: Any) -> Result:
        return run(problem, self.method, rounds, progress=False, **options)

    def _differs(self, result: Result) -> bool:
        plain = self._run(self._problem(), threads=1).summary
        return any(result.summary[key] != plain[key] for key in _OUTCOME)

    def learning(self) -> str | None:
        result = self._run(self._problem(), 3 * _ROUNDS)
        first = result.history[0]["loss"]
        last = result.summary["loss"]
        words = [f"the loss went from {first:.3g} to {last:.3g}.", *result.summary["warnings"][:1]]
        return None if last < first else " ".join(words)

    def determinism(self) -> str | None:
        if self._differs(self._run(self._problem(), threads=2, eval_every=5)):
            return (
                "one seed gave two results. Use the random numbers that you are given, and keep state only in `state`"
            )
        return None

    def messages(self) -> str | None:
        if self._differs(self._run(self._problem(), backend=_OverTheWire())):
            return "the result changed when messages were encoded. NumPy scalars arrive as Python numbers"
        return None

    def exact_resume(self) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            self._run(self._problem(), 5, out=folder)
            resumed = resume(folder, _ROUNDS, problem=self._problem(), method=self.method, progress=False)
        if resumed.summary["model_sha256"] != self._run(self._problem()).summary["model_sha256"]:
            return "a resumed run differs from an unbroken one. Keep all that lasts between rounds in `state`"
        return None

    def _unsound(self, problem: Problem) -> str | None:
        result = self._run(problem)
        if result.summary["status"] != "finished" or not np.isfinite(result.x).all():
            return f"the run did not finish soundly. {result.summary.get('message', '')}"
        stuck = np.array_equal(result.x, problem.start(0)["x"])
        return " ".join(["the model did not move.", *result.summary["warnings"][:1]]) if stuck else None

    def empty_client(self) -> str | None:
        if self.method.needs.hessians:
            return self._unsound(self._problem(_data((20, 24, 0))))
        # Nobody has a row in the first round, and the last client has none in any.
        return self._unsound(self._problem(_data((20, 24, 1)), stream=True, period=2 * _ROUNDS + 1))

    def nan_client(self) -> str | None:
        data = _data()
        data.features[data.rows[-1]] = np.nan
        return self._unsound(self._problem(data))

    def counts(self) -> str | None:
        calls: list[str] = []
        data = _data()
        problem: Problem = Learning(data, _Counted(data.schema, calls))
        if self.method.needs.black_box:
            problem = _bowls(lambda x: calls.append("function_calls"))
        elif self.method.needs.lower_level:

            def upper(x: Array, y: Array, rng: Any) -> float:
                calls.append("function_calls")
                return float(y @ y)

            def lower(x: Array, y: Array, rng: Any) -> Array:
                calls.append("gradient_calls")
                return y - x

            problem = Bilevel([upper] * 3, [lower] * 3, np.ones(2), np.ones(2))
        summary = self._run(problem).summary
        for kind in ("function_calls", "gradient_calls"):
            if summary[kind] != calls.count(kind):
                return f"{calls.count(kind)} {kind} were made, and {summary[kind]} counted. Make them through `client`"
        needs = self.method.needs
        undeclared = summary["gradient_calls"] and not (needs.gradients or needs.lower_level)
        return "it takes gradients without `needs = ff.Needs(gradients=True)`" if undeclared else None

    def slots(self) -> str | None:
        summary = self._run(self._problem()).summary
        stored = summary["max_stored_samples"]
        unlimited = isinstance(self.selector, FullData)
        return None if 0 < stored <= _SLOTS or unlimited else f"a client ended with {stored} samples in {_SLOTS} slots"

    def regression(self) -> str | None:
        return self._unsound(self._problem(_data(classes=0)))

    def live_buffer(self) -> str | None:
        assert self.selector is not None
        if self.selector.needs.simulation:
            return None
        data = _data((48, 48))
        stream = Stream(slots=_SLOTS, period=1, order="file", selector=self.selector)
        simulated = Feed(Learning(data, _MODEL, stream=stream), stream, 0).stored(0, rounds=1)
        buffer = Buffer(self.selector, slots=_SLOTS, features=4, classes=3, model=_MODEL)
        for row in data.rows[0]:
            buffer.offer(data.features[row], data.labels[row])
        if not np.array_equal(buffer.samples()[0], data.features[simulated[0]]):
            return (
                "a device keeps other samples than the simulator. With `decides_alone`, no arrival may affect another"
            )
        return None


class BlackBoxSubject(Subject):
    """For a method that takes only black boxes, whose clients have no rows but whose calls can fail."""

    def checks(self) -> dict[str, Check]:
        shared = {title: check for title, check in super().checks().items() if "client" not in title}
        return shared | {"failed calls": lambda: self._unsound(_bowls(lambda x: x[0] > 1.5))}

    def _problem(self, *arguments: Any, **options: Any) -> Problem:
        return _bowls()
