"""Fit a model to rows that clients hold."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, cast

import msgspec
import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.hints import StepHints
from frugalfed.core.limits import check_memory
from frugalfed.core.needs import Offers
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.data.data_warnings import leaks
from frugalfed.data.dataset import Dataset, DataSpec, owners
from frugalfed.data.streams import Stream
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.layouts import Rows
from frugalfed.models import explaining
from frugalfed.models.builtin import Linear, Model, build_network
from frugalfed.models.compiled_model import CompiledModel
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem, Visit
from frugalfed.problems.cohort import NO_VALUES, PooledRows
from frugalfed.problems.learner import Learner, LoggedLearner
from frugalfed.tasks.base import Task

# The loss curve uses this many training rows; the last figure uses them all.
CURVE_ROWS = 4096
# The number of rows times inputs from which data is large.
_LARGE = 2**18


def check_model_and_stream(model: object, stream: object) -> None:
    if model is not None and (isinstance(model, type) or not isinstance(model, Model)):
        raise SettingError("model", "must be a model, such as ff.MLP(hidden=[32]) or ff.TorchModel(module).")
    if stream is not None and not isinstance(stream, Stream):
        raise SettingError("stream", f"must be an ff.Stream, not {stream!r}.")


class Learning(Problem):
    """The problem of minimising a model's loss over the clients' rows.

    Args:
        data: The clients' rows, from `read_table` or `load_dataset`.
        model: The model to fit, such as `MLP()` or `TorchModel(module)`. Left out, it is `Linear()`.
        stream: With a `Stream`, a client trains only on what its selector keeps, and the selector weighs it.
        weighting: Without a stream, clients count by their `rows`, which gives the pooled loss, or all `equal`.
        task: A `Task` of your own, with its loss. Left out, the loss is cross-entropy or squared error.
    """

    offers = Offers(gradients=True)

    def __init__(
        self,
        data: DataSpec,
        model: Model | None = None,
        *,
        stream: Stream | None = None,
        weighting: str = "rows",
        task: Task | None = None,
    ) -> None:
        if not isinstance(data, DataSpec):
            raise SettingError(
                "data", f"must come from ff.read_table or ff.load_dataset, not be a {type(data).__name__}."
            )
        check_model_and_stream(model, stream)
        checks.one_of("weighting", weighting, ("rows", "equal"))
        if not isinstance(task, Task | None):
            raise SettingError("task", f"must be of a subclass of ff.Regression or ff.Classification, not {task!r}.")
        self.spec = data
        self.task = task
        self.model = model or Linear()
        self.stream = stream
        self.weighting = weighting
        self.names = data.names
        # Progress is measured on a few rows, or on a stream's stored ones, and is easily missed.
        self.step_hints = StepHints(trial_rounds=3, starts_scarce=stream is not None, settles_exactly=False)
        self.network = build_network(self.model, data.schema, task)
        # The data as it was given, before any reader has turned its text into inputs.
        self._unread = data
        self.stores_scalar_log = self.network.stores_scalar_log
        self.blocks = self.network.blocks
        reader = self.network.reader
        if data.schema.text and reader is None:
            raise SettingError("model", "must read the text column. Use ff.Pretrained, or --model hf:NAME.")
        if reader:
            self.model = reader.settings
        self.width = data.schema.width + (reader.width if reader else 0)
        if reader and isinstance(data, Dataset):
            self.spec = data.read_by(reader)
        check_memory(4 * self.network.size, f"The model's {self.network.size:,} parameters", "Use a smaller one.")
        if stream is not None:
            stream.check(data)

    @property
    def data(self) -> Dataset:
        assert isinstance(self.spec, Dataset), "this party holds no rows"
        return self.spec

    def settings(self) -> dict[str, Any]:
        """The arguments that make this problem again."""
        settings = {"data": self._unread, "model": self.model, "stream": self.stream, "weighting": self.weighting}
        return settings if self.task is None else settings | {"task": self.task}

    def but(self, **changes: Any) -> "Learning":
        """The same problem with some arguments changed."""
        return type(self)(**self.settings() | changes)

    @property
    def divisible(self) -> bool:
        # A subclass or a stream may look at other clients' rows.
        return type(self) is Learning and not self.stream

    @property
    def _fits_kernels(self) -> bool:
        """Whether the kernels can read the rows where they are. A subclass may do more than they do."""
        return type(self) is Learning and self.network.has_kernels and isinstance(self.data.features, np.ndarray)

    @property
    def is_large(self) -> bool:
        """Whether evaluations and selectors are worth compiling. NumPy does a small table's in less time."""
        return len(self.data.features) * self.width >= _LARGE

    def pooled_rows(self) -> PooledRows | None:
        if not self._fits_kernels:
            return None
        data = self.data
        counts = [len(rows) for rows in data.rows]
        held = Rows(data.features, data.labels, np.concatenate(data.rows), NO_VALUES)
        network = cast(DenseNetwork, self.network)
        return PooledRows(network, held, np.array(counts), list(map(self.client_weight, counts)))

    def model_digest(self) -> str:
        return self.network.digest()

    def of_clients(self, clients: Sequence[int]) -> "Learning":
        """With the same network, and only these clients' training rows."""
        subset = copy.copy(self)
        subset.spec = self.data.of_clients(clients)
        subset._unread = subset.spec
        return subset

    def without_compiling(self) -> None:
        """Only a dense network can do without the kernels."""
        self.compiled = type(self.network) is not DenseNetwork
        self.network.compiled = self.compiled

    def start(self, seed: int) -> State:
        return {"x": self.network.initial(seed)}

    def client(self, visit: Visit) -> Learner:
        kind = LoggedLearner if self.stores_scalar_log else Learner
        learner = kind(self.network, visit, *self.rows_of(visit.index))
        if isinstance(self.spec, Dataset):
            learner.groups = self.spec.groups
            learner.min_count = self.spec.min_count
        return learner

    def rows_of(self, client: int) -> tuple[Rows, float]:
        """A client's training rows and its weight. On a live stream it has none until its buffer supplies them."""
        data = self.spec
        if not isinstance(data, Dataset):
            return Rows(np.empty((0, self.width), np.float32), NO_VALUES, np.empty(0, np.int64), NO_VALUES), 0.0
        rows = data.rows[client]
        return Rows(data.features, data.labels, rows, NO_VALUES), self.client_weight(len(rows))

    def client_weight(self, rows: int) -> float:
        return float(rows) if self.weighting == "rows" else 1.0

    def facts(self) -> Metrics:
        return {
            "clients": len(self.names),
            "train_rows": self.spec.train_rows,
            "test_rows": 0,
            "features": self.width,
            "parameters": self.network.size,
        }

    def fingerprint(self) -> str:
        if self.task is None:
            return self._data_fingerprint()
        return hashlib.sha256(f"{self._data_fingerprint()} {type(self.task).__name__}".encode()).hexdigest()

    def _data_fingerprint(self) -> str:
        if self.network.reader:
            # A text's inputs differ in their last bits from one processor to the next.
            return hashlib.sha256(f"{self._unread.fingerprint()} {self.network.digest()}".encode()).hexdigest()
        frozen = b"".join(array.tobytes() for array in self.network.frozen().values())
        return hashlib.sha256(f"{self.spec.fingerprint()} {self.network.size}".encode() + frozen).hexdigest()

    def effort(self, calls: float) -> int:
        return 512

    def running(self) -> AbstractContextManager[Any]:
        return self.network.running()

    def blew_up(self, state: State, loss: float, first_loss: float, training_loss: Callable[[], float]) -> bool:
        # One odd batch can have a huge loss, so the training rows must agree.
        limit = 100 * max(first_loss, 1.0)
        return loss > limit and not training_loss() <= limit

    @cached_property
    def _all_rows(self) -> tuple[Array, Array]:
        """Every training row, and its share of the objective."""
        shares = np.array([self.client_weight(len(rows)) / max(len(rows), 1) for rows in self.data.rows])
        return np.concatenate(self.data.rows), shares[owners(self.data.rows)]

    @cached_property
    def _curve_rows(self) -> tuple[Array, Array]:
        rows, shares = self._all_rows
        chosen = np.sort(generator("loss curve").permutation(len(rows))[:CURVE_ROWS])
        return rows[chosen], shares[chosen] * (shares.sum() / shares[chosen].sum())

    def first_buffers(self) -> State:
        return self.network.buffers

    def trained(self, state: State, buffers: State) -> TrainedModel:
        return TrainedModel(self.network.with_buffers(buffers), state[self.model_key], self.spec.schema)

    def sums(self, state: State, buffers: State, *, final: bool) -> Payload:
        model = self.trained(state, buffers)
        return self._sums(model, model, final=final)

    def sums_on(self, crew: Crew, state: State, buffers: State, *, final: bool) -> Payload:
        if not (self._fits_kernels and self.is_large):
            return self.sums(state, buffers, final=final)
        model = self.trained(state, buffers)
        compiled = CompiledModel(model.network, model.parameters, model.schema, crew)
        # The last scores must be those of `predict`, to the bit.
        return self._sums(compiled, model if final else compiled, final=final)

    def _sums(self, for_loss: TrainedModel, model: TrainedModel, *, final: bool) -> Payload:
        """The loss on training rows by one form of the model, and the scores on test rows by another."""
        data = self.data
        if model.task.compares_rows:
            loss = evaluation.site_loss_sums(for_loss, data, [self.client_weight(len(rows)) for rows in data.rows])
        else:
            rows, shares = self._all_rows if final else self._curve_rows
            loss = evaluation.loss_sums(for_loss, data.features, data.labels, rows, shares)
        loss[0] += loss[1] * model.network.penalty(model.parameters)
        tests = (data.test_features, data.test_labels)
        clients = len(self.tested_names)
        sums = {"loss": loss} | evaluation.score_sums(model, data, clients, final=final)
        if final and len(data.test_labels) and explaining.wants_importance(self.network, model.schema):
            rises = explaining.loss_rises(model.encoded_outputs, model.task, *tests, explaining.ROWS)
            sums["importance"] = len(data.test_labels) * np.append(1, rises)
        return sums

    @property
    def tested_names(self) -> list[str]:
        return self.names + self.data.test_names

    def findings(self, state: State) -> Metrics:
        if not explaining.wants_coefficients(self.network, self.spec.schema):
            return {}
        model = self.trained(state, {})
        return {"coefficients": explaining.terms_by_output(model.network, model.parameters, model.task)}

    def data_warnings(self) -> list[str]:
        data = self._unread
        return [*data.doubts, *leaks(data)] if isinstance(data, Dataset) else data.doubts

    def rows_behind(self) -> dict[str, int]:
        return {"loss": self.spec.train_rows}

    def evaluation_interval(self, rounds: int) -> int:
        """About 16 evaluations each time the rounds double, whatever their total; one for a whole language model."""
        return 1 << max(rounds.bit_length() - (1 if self.stores_scalar_log else 5), 0)

    def for_tuning(self) -> "Learning":
        return self.but(data=self.settings()["data"].validation())

    def description(self) -> dict[str, Any]:
        schema = msgspec.to_builtins(self.spec.schema)
        understood = self.spec.describe().splitlines()
        description = {"model": self.model, "model_key": self.model_key, "understood": understood, "schema": schema}
        if self.network.reader:
            description["digest"] = self.network.digest()
        if self.task is not None:
            description["task"] = self.task
        return description
