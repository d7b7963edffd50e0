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
from frugalfed.core.hints import AverageHints, StepHints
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
from frugalfed.models.builtin import Linear, Model, build_network, offers_of
from frugalfed.models.compiled_model import CompiledModel
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.kept_states import KeptStates
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem, Visit
from frugalfed.problems.cohort import NO_VALUES, PooledRows
from frugalfed.problems.formula import Formula, FormulaLearner
from frugalfed.problems.learner import Learner, LoggedLearner
from frugalfed.problems.stand_in import training_network
from frugalfed.tasks.base import Task
from frugalfed.tasks.named_losses import Loss, checked_loss, reads_for, task_of
from frugalfed.tasks.own_loss import SmoothedTask

# The loss curve uses this many training rows; the last figure uses them all.
CURVE_ROWS = 4096
# The number of rows times inputs from which data is large.
_LARGE = 2**18
# For a whole language model, where each row takes long.
_FEW_CURVE_ROWS = 256
# A few stored rows make a formula's parameters wander, and with so few of them that would often pass for a change.
_FORMULA_AVERAGE = AverageHints(least_rounds=100, restarts=False)
_NOT_CALIBRATED = "The model is trained on your loss, so its probabilities are not calibrated. Take them as scores."


def check_model_and_stream(model: object, stream: object) -> None:
    if model is not None and (isinstance(model, type) or not isinstance(model, Model)):
        raise SettingError("model", "must be a model, such as ff.MLP(hidden=[32]) or ff.TorchModel(module).")
    if stream is not None and not isinstance(stream, Stream):
        raise SettingError("stream", f"must be an ff.Stream, not {stream!r}.")


def picks_method(model: Model | None, loss: Loss | None) -> bool:
    """Whether a run that names no method gets the one that `auto` picks."""
    return loss is not None or not offers_of(model, Learning.offers).gradients


def implied_task(model: Model | None, loss: Loss | None) -> str | None:
    """How a table's label must be read, where the model or the loss says."""
    return "regress" if isinstance(model, Formula) else reads_for(loss)


class Learning(Problem):
    """The problem of minimising a model's loss over the clients' rows.

    Args:
        data: The clients' rows, from `read_table` or `load_dataset`.
        model: The model to fit, such as `MLP()` or `TorchModel(module)`. Left out, it is `Linear()`.
        stream: With a `Stream`, a client trains only on what its selector keeps, and the selector weighs it.
        weighting: Without a stream, clients count by their `rows`, which gives the pooled loss, or all `equal`.
        task: A `Task` of your own, with its loss. Left out, the loss is cross-entropy or squared error.
        loss: `absolute`, `hinge`, `quantile:Q`, or a function of predictions and labels that gives a number a row. It
            needs no gradient. For classes it gets probabilities, in the order of `model.classes`, and class indices.
            For a number it gets predictions and labels in your units.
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
        loss: Loss | Callable[[Array, Array], Any] | None = None,
    ) -> None:
        if not isinstance(data, DataSpec):
            raise SettingError(
                "data", f"must come from ff.read_table or ff.load_dataset, not be a {type(data).__name__}."
            )
        check_model_and_stream(model, stream)
        checks.one_of("weighting", weighting, ("rows", "equal"))
        if not isinstance(task, Task | None):
            raise SettingError("task", f"must be of a subclass of ff.Regression or ff.Classification, not {task!r}.")
        if task is not None and loss is not None:
            raise SettingError("loss", "cannot go with a `task` of your own, which has its loss.")
        self.task = task
        self.loss = checked_loss(loss)
        self.model = model or Linear()
        self.stream = stream
        self.weighting = weighting
        self.names = data.names
        # Progress is measured on a few rows, or on a stream's stored ones, and is easily missed.
        self.step_hints = StepHints(trial_rounds=3, starts_scarce=stream is not None, settles_exactly=False)
        self.network = build_network(self.model, data.schema, task_of(self.loss, data.schema) if self.loss else task)
        if isinstance(self.network.head, SmoothedTask):
            self.network.head.check()
        self.offers = offers_of(self.model, self.offers)
        if isinstance(self.model, Formula):
            self.space = self.model.space
            self.step_hints = self.step_hints._replace(starts_scarce=False)
            self.average_hints = _FORMULA_AVERAGE
        elif self.loss:
            # The first search sees only the usual loss, so the step must be free to leave what that found.
            self.step_hints = self.step_hints._replace(settles_exactly=True)
        # The data as it was given, before any reader has turned its text into inputs.
        self._unread = data
        self.stores_scalar_log = self.network.stores_scalar_log
        self.picks_method = self.stores_scalar_log or picks_method(self.model, self.loss)
        self.compiled = self.network.compiled
        self.blocks = self.network.blocks
        reader = self.network.reader
        if data.schema.text and reader is None:
            raise SettingError("model", "must read the text column. Use ff.Pretrained, or --model hf:NAME.")
        if reader:
            self.model = reader.settings
        self.width = data.schema.width + (reader.width if reader else 0)
        self._kept_states = KeptStates()
        check_memory(4 * self.network.size, f"The model's {self.network.size:,} parameters", "Use a smaller one.")
        if stream is not None:
            stream.check(data)

    @cached_property
    def spec(self) -> DataSpec:
        """The data as the network takes it. Texts are read only now, since a run's folder may have their states."""
        data = self._unread
        reader = self.network.reader
        return data.read_by(self._kept_states.before(reader)) if reader and isinstance(data, Dataset) else data

    def costly_inputs(self) -> State:
        reader = self.network.reader
        if reader is None or self.stores_scalar_log or not isinstance(self._unread, Dataset):
            return {}
        return KeptStates.arrays_of(self._unread, self.data, reader)

    def recall_inputs(self, kept: State) -> None:
        self._kept_states = KeptStates(kept)

    @property
    def data(self) -> Dataset:
        assert isinstance(self.spec, Dataset), "this party holds no rows"
        return self.spec

    def settings(self) -> dict[str, Any]:
        """The arguments that make this problem again."""
        settings = {"data": self._unread, "model": self.model, "stream": self.stream, "weighting": self.weighting}
        return settings | {name: part for name, part in (("task", self.task), ("loss", self.loss)) if part is not None}

    def but(self, **changes: Any) -> "Learning":
        """The same problem with some arguments changed."""
        changed = type(self)(**self.settings() | changes)
        changed._kept_states = self._kept_states
        return changed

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
        return self.network.digest() + self._loss_digest()

    def _loss_digest(self) -> str:
        task = self.network.head
        return task.digest() if isinstance(task, SmoothedTask) else str(self.loss or "")

    def of_clients(self, clients: Sequence[int]) -> "Learning":
        """With the same network, and only these clients' training rows."""
        subset = copy.copy(self)
        subset.spec = self.data.of_clients(clients)
        subset._unread = subset.spec
        return subset

    def without_compiling(self) -> None:
        """Of the networks that use the kernels, only a dense one can do without."""
        self.compiled = type(self.network) is not DenseNetwork and self.network.compiled
        self.network.compiled = self.compiled

    def start(self, seed: int) -> State:
        return {"x": self.network.initial(seed)}

    def client(self, visit: Visit) -> Learner:
        kind = LoggedLearner if self.stores_scalar_log else Learner
        kind = FormulaLearner if self.offers.named_parameters else kind
        learner = kind(training_network(self.network, visit.round), visit, *self.rows_of(visit.index))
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
        if self.task is None and self.loss is None:
            return self._data_fingerprint()
        task = self._loss_digest() or type(self.task).__name__
        return hashlib.sha256(f"{self._data_fingerprint()} {task}".encode()).hexdigest()

    @property
    def _is_known_by_digest(self) -> bool:
        """Whether a folder holds too little of the model to make it again, and must check the one that it is given."""
        return bool(self.network.reader) or not self.offers.gradients

    def _data_fingerprint(self) -> str:
        if self._is_known_by_digest:
            # A text's inputs differ in their last bits from one processor to the next.
            return hashlib.sha256(f"{self._unread.fingerprint()} {self.network.digest()}".encode()).hexdigest()
        frozen = b"".join(array.tobytes() for array in self.network.frozen().values())
        return hashlib.sha256(f"{self.spec.fingerprint()} {self.network.size}".encode() + frozen).hexdigest()

    def effort(self, calls: float) -> int:
        return 512

    def report_work_to(self, report: Callable[[Metrics], None]) -> None:
        self.network.report_work_to(report)

    def running(self) -> AbstractContextManager[Any]:
        return self.network.running()

    def blew_up(self, state: State, loss: float, first_loss: float, training_loss: Callable[[], float]) -> bool:
        # One odd batch can have a huge loss, so the training rows must agree.
        limit = 100 * max(first_loss, 1.0)
        task = self.network.head
        # A round's loss is the stand-in's, and an evaluation's is in the user's units.
        unit = task.typical_loss() if isinstance(task, SmoothedTask) else 1.0
        return loss > limit and not training_loss() <= limit * unit

    @cached_property
    def _all_rows(self) -> tuple[Array, Array]:
        """Every training row, and its share of the objective."""
        shares = np.array([self.client_weight(len(rows)) / max(len(rows), 1) for rows in self.data.rows])
        return np.concatenate(self.data.rows), shares[owners(self.data.rows)]

    @cached_property
    def _curve_rows(self) -> tuple[Array, Array]:
        rows, shares = self._all_rows
        count = _FEW_CURVE_ROWS if self.stores_scalar_log else CURVE_ROWS
        chosen = np.sort(generator("loss curve").permutation(len(rows))[:count])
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
        if named := self.network.named_parameters(state[self.model_key]):
            return {"answer": {name: float(value) for name, value in named.items()}}
        if not explaining.wants_coefficients(self.network, self.spec.schema):
            return {}
        model = self.trained(state, {})
        return {"coefficients": explaining.terms_by_output(model.network, model.parameters, model.task)}

    def data_warnings(self) -> list[str]:
        data = self._unread
        if not isinstance(data, Dataset):
            return data.doubts
        return [*data.doubts, *leaks(data), *self.network.doubts(data.features)]

    def caveats(self) -> list[str]:
        return [_NOT_CALIBRATED] if self.loss and self._unread.classes else []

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
        if self._is_known_by_digest:
            description["digest"] = self.network.digest()
        if self.task is not None:
            description["task"] = self.task
        return description
