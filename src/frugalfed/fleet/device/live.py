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
from frugalfed.fleet.device.stream import Arrival
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import evaluation
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.runtime.clients import Stores
from frugalfed.selection.buffer import Buffer
from frugalfed.selection.default import selector_of
from frugalfed.selection.feed import stored_sums

# A live device's accuracy is that of its latest arrivals, each scored before it could be trained on.
WINDOW = 200


class _Built(NamedTuple):
    """The run's own network, so that the buffer makes no second one."""

    network: Network

    def build(self, schema: Schema) -> Network:
        return self.network


class LiveStore(Stores):
    """It stands in for the simulator's `Feed`. Arrivals cannot be had again, so nothing here is ever rolled back."""

    def __init__(self, problem: Learning, encoder: RowEncoder, seed: int) -> None:
        data, stream = problem.spec, problem.stream
        assert stream is not None
        self._problem, self._encode = problem, encoder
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
        self.states: dict[int, State] = {}
        self.counts = dict.fromkeys(evaluation.COUNTED, 0)
        self.new_rows, self.warnings = False, dict[str, str]()
        # Each one's class group, mark, loss, label and outputs.
        self._scored: deque[tuple[float, ...]] = deque(maxlen=WINDOW)
        self._width = 4 + problem.network.head.outputs
        self._told, self._untold = list(self._scored), 0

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
            head, labels = model.network.head, np.array([label], np.float32)
            outputs = model.network.outputs(model.parameters, features[None])
            groups, marks = evaluation.marked(model, outputs, labels)
            if math.isfinite(loss := head.losses(outputs, labels)[0]):
                self._scored.append((groups[0], marks[0], loss, label, *outputs[0].tolist()))
                self._untold += 1
        self._buffer.offer(features, label)
        self.counts["arrivals"] += 1
        self.new_rows = True

    def _skip(self, fault: InputError) -> None:
        kind = "unknown_labels" if isinstance(fault, UnknownLabel) else "malformed_rows"
        self.counts[kind] += 1
        if math.log10(self.counts[kind]).is_integer():
            row, so_far = sum(self.counts.values()), f"{kind.replace('_', ' ')}: {self.counts[kind]:,} so far"
            self.warnings[kind] = f"Skipped row {row:,} ({so_far}). {fault}"
            warn(self.warnings[kind])

    def head_start(self, client: int, round: int, step: float) -> Array | None:
        return self._buffer.head_start(step)

    def serve(self, learner: Learner, model: Array | None, download: Payload | None) -> Payload:
        upload = {}
        if download is not None:
            upload, self.new_rows = self._buffer.take_part(learner.visit.round, model, download), False
        features, labels, weights, weight = self._buffer.samples()
        learner.held = learner.held._replace(features=features, labels=labels)
        learner.hold(np.arange(len(labels)), weights, weight)
        return upload

    def sums(self, model: TrainedModel, min_count: int | None = None, *, final: bool) -> Payload:
        """With `min_count`, the window moves by at least so many rows, or two evaluations would differ by a few."""
        if min_count and self._untold >= min_count:
            self._told, self._untold = list(self._scored), 0
        window = self._table(self._told if min_count else self._scored)
        groups, marks, losses, labels = window[:, :4].T
        held = stored_sums([self._buffer.samples()[1]], self._problem.spec.classes)
        loss = {"loss": np.array([losses.sum(), len(losses)])}
        judged = (
            evaluation.final_sums(model, window[:, 4:], labels, min_count)
            if final and np.isfinite(labels).all()
            else {}
        )
        return judged | evaluation.scored(model, groups.astype(np.int64), marks) | held | loss | self.counts

    def _table(self, rows: Iterable[tuple[float, ...]]) -> Array:
        """Release 0.1 kept no labels or outputs."""
        return np.array([(*row, *[math.nan] * (self._width - len(row))) for row in rows]).reshape(-1, self._width)

    def marks(self) -> Array:
        return self._table(self._scored)[:, 1]

    def snapshot(self) -> State:
        scored = self._table(self._scored)
        held = {"buffer": self._buffer.state(), "counts": dict(self.counts), "scored": scored}
        held |= {"told": self._table(self._told), "untold": self._untold}
        return held | {"news": self.new_rows, "notation": self._encode.notation._asdict()}

    def restore(self, snapshot: State) -> None:
        self._buffer.restore(snapshot["buffer"])
        self.counts, self.new_rows = self.counts | snapshot["counts"], snapshot["news"]
        self._scored.extend(map(tuple, snapshot["scored"]))
        self._told, self._untold = (
            list(map(tuple, (snapshot["told"] if "told" in snapshot else snapshot["scored"]))),
            snapshot.get("untold", 0),
        )
        # What the user says now goes over what the stream once showed.
        unknown = {
            name: own
            for name, own in snapshot.get("notation", {}).items()
            if getattr(self._encode.notation, name) is None
        }
        self._encode.notation = self._encode.notation._replace(**unknown)
