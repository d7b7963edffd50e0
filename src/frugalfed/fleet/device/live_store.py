"""A device's buffer on a live stream: arrivals are scored, then kept or dropped, between rounds too."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.notices import warn
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.live import RowEncoder, UnknownLabel
from frugalfed.data.schema import Schema
from frugalfed.io.table import Table
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import evaluation
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.selection.buffer import Buffer
from frugalfed.selection.default import selector_of
from frugalfed.selection.feed import stored_sums
from frugalfed.selection.stores import Stores

# A live device's accuracy is that of its latest arrivals, each scored before it could be trained on.
WINDOW = 200


class Arrival(NamedTuple):
    """A row of the stream, or None and the `fault` of its line. A row that a late label completes is not `new`."""

    row: Table | None
    new: bool = True
    fault: str = "It cannot be split into the stream's columns."


class _Built(NamedTuple):
    """The run's own network, so that the buffer makes no second one."""

    network: Network

    def build(self, schema: Schema) -> Network:
        return self.network


class LiveStore(Stores):
    """The one store of a live device. Arrivals cannot be had again, so nothing here is ever rolled back."""

    def __init__(self, problem: Learning, encoder: RowEncoder, seed: int) -> None:
        super().__init__()
        data = problem.spec
        stream = problem.stream
        assert stream is not None
        self._problem = problem
        self._encode = encoder
        self._buffer = Buffer(
            selector_of(stream),
            slots=stream.slots,
            features=problem.width,
            classes=data.classes,
            model=_Built(problem.network),
            chunk=stream.chunk,
            name=data.names[0],
            seed=seed,
        )
        self.counts = dict.fromkeys(evaluation.COUNTED, 0)
        self.new_rows = False
        self.warnings: dict[str, str] = {}
        # For each of the latest arrivals: its class group, mark, loss, label and outputs.
        self._scored: deque[tuple[float, ...]] = deque(maxlen=WINDOW)
        self._width = 4 + problem.network.head.outputs
        # The window that the server last had figures of, and how many rows have been scored since.
        self._disclosed = list(self._scored)
        self._undisclosed = 0

    def arrive(self, arrival: Arrival, model: TrainedModel | None, answer: Callable[[Array | None], None]) -> None:
        """`answer` gets the row's inputs before anything is learnt from them."""
        try:
            if arrival.row is None:
                raise InputError(arrival.fault)
            features, cells = self._encode.inputs(arrival.row)
        except InputError as fault:
            answer(None)
            self._skip(fault)
            return
        answer(features)
        try:
            label = self._encode.target(cells)
        except InputError as fault:
            self._skip(fault)
            return
        if label is None:
            self.counts["unlabelled_rows"] += 1
        else:
            self._learn(features, label, model)

    def _learn(self, features: Array, label: float, model: TrainedModel | None) -> None:
        if model is not None:
            labels = np.array([label], np.float32)
            outputs = model.network.outputs(model.parameters, features[None])
            groups, marks = model.task.marked(outputs, labels)
            loss = model.task.losses(outputs, labels)[0]
            if math.isfinite(loss):
                self._scored.append((groups[0], marks[0], loss, label, *outputs[0].tolist()))
                self._undisclosed += 1
        self._buffer.offer(features, label)
        self.counts["arrivals"] += 1
        self.new_rows = True

    def _skip(self, fault: InputError) -> None:
        kind = "unknown_labels" if isinstance(fault, UnknownLabel) else "malformed_rows"
        self.counts[kind] += 1
        if math.log10(self.counts[kind]).is_integer():
            row = sum(self.counts.values())
            so_far = f"{kind.replace('_', ' ')}: {self.counts[kind]:,} so far"
            self.warnings[kind] = f"Skipped row {row:,} ({so_far}). {fault}"
            warn(self.warnings[kind])

    def head_start(self, client: int, round: int, step: float) -> Array | None:
        return self._buffer.head_start(step)

    def serve(self, learner: Learner, model: Array | None, download: Payload | None) -> Payload:
        upload = {}
        if download is not None:
            upload = self._buffer.take_part(learner.visit.round, model, download)
            self.new_rows = False
        features, labels, weights, weight = self._buffer.samples()
        learner.held = learner.held._replace(features=features, labels=labels)
        learner.hold(np.arange(len(labels)), weights, weight)
        return upload

    def window_sums(self, model: TrainedModel, min_count: int | None = None, *, final: bool) -> Payload:
        """With `min_count`, the window moves by at least so many rows, or two evaluations would differ by a few."""
        if min_count and self._undisclosed >= min_count:
            self._disclosed = list(self._scored)
            self._undisclosed = 0
        window = self._table(self._disclosed if min_count else self._scored)
        groups, marks, losses, labels = window[:, :4].T
        sums = {}
        if final and np.isfinite(labels).all():
            sums = model.task.final_sums(window[:, 4:], labels, min_count)
        sums |= model.task.marked_sums(groups.astype(np.int64), marks)
        sums |= stored_sums([self._buffer.samples()[1]], self._problem.spec.classes)
        return sums | {"loss": np.array([losses.sum(), len(losses)])} | self.counts

    def _table(self, rows: Iterable[tuple[float, ...]]) -> Array:
        """Release 0.1 kept no labels or outputs."""
        return np.array([(*row, *[math.nan] * (self._width - len(row))) for row in rows]).reshape(-1, self._width)

    def marks(self) -> Array:
        return self._table(self._scored)[:, 1]

    def snapshot(self) -> State:
        return {
            "buffer": self._buffer.state(),
            "counts": dict(self.counts),
            "scored": self._table(self._scored),
            "told": self._table(self._disclosed),
            "untold": self._undisclosed,
            "news": self.new_rows,
            "notation": self._encode.notation._asdict(),
        }

    def restore(self, snapshot: State) -> None:
        self._buffer.restore(snapshot["buffer"])
        self.counts |= snapshot["counts"]
        self.new_rows = snapshot["news"]
        self._scored.extend(map(tuple, snapshot["scored"]))
        self._disclosed = list(map(tuple, snapshot["told" if "told" in snapshot else "scored"]))
        self._undisclosed = snapshot.get("untold", 0)
        # What the user says now goes over what the stream once showed.
        notation = self._encode.notation
        shown = {name: value for name, value in snapshot.get("notation", {}).items() if getattr(notation, name) is None}
        self._encode.notation = notation._replace(**shown)
