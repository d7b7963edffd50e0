"""A device's buffer on a live stream: arrivals are scored, then kept or dropped, between rounds too."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from frugalfed.core.notices import log
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.lines import Row
from frugalfed.data.live_rows import Malformed, RowEncoder, UnknownLabel
from frugalfed.data.reading import Reading
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import scoring
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.selection.buffer import Buffer
from frugalfed.selection.default import selector_of

# A live device's accuracy is that of its latest arrivals, each scored before it could be trained on.
WINDOW = 200


class LiveStore:
    """It stands in for the simulator's `Feed`. Arrivals cannot be had again, so nothing here is ever rolled back."""

    def __init__(self, problem: Learning, reading: Reading, seed: int) -> None:
        data, stream = problem.data, problem.stream
        assert stream is not None
        self._problem, self._encode = problem, RowEncoder(data.schema, reading)
        self._buffer = Buffer(
            selector_of(stream),
            slots=stream.slots,
            features=data.schema.width,
            classes=data.classes,
            model=problem.model,
            chunk=stream.chunk,
            name=data.names[0],
            seed=seed,
        )
        self.states: dict[int, State] = {}
        self.counts = dict.fromkeys(("arrivals", "malformed_rows", "unknown_labels"), 0)
        self.news = False
        # Each one's class group, mark and loss.
        self._scored: deque[tuple[int, float, float]] = deque(maxlen=WINDOW)

    def arrive(self, row: Row | None, model: TrainedModel | None) -> None:
        try:
            if row is None:
                raise Malformed("it cannot be split into the stream's columns")
            features, label = self._encode(row)
        except Malformed as fault:
            self._skip(fault)
            return
        if model is not None:
            head, labels = model.network.head, np.array([label], np.float32)
            outputs = model.network.outputs(model.parameters, features[None])
            groups, marks = scoring.marked(head, model.schema, outputs, labels)
            if math.isfinite(loss := head.losses(outputs, labels)[0]):
                self._scored.append((groups[0], marks[0], loss))
        self._buffer.offer(features, label)
        self.counts["arrivals"] += 1
        self.news = True

    def _skip(self, fault: Malformed) -> None:
        kind = "unknown_labels" if isinstance(fault, UnknownLabel) else "malformed_rows"
        self.counts[kind] += 1
        if math.log10(self.counts[kind]).is_integer():
            row, so_far = sum(self.counts.values()), f"{kind.replace('_', ' ')}: {self.counts[kind]:,} so far"
            log.warning("Skipped row %s: %s (%s).", f"{row:,}", fault, so_far)

    def serve(self, learner: Learner, model: Array | None, download: Payload | None) -> Payload:
        upload = {}
        if download is not None:
            upload, self.news = self._buffer.take_part(learner.visit.round, model, download), False
        features, labels, weights, weight = self._buffer.samples()
        learner.data = replace(learner.data, features=features, labels=labels)
        learner.hold(np.arange(len(labels)), weights, weight)
        return upload

    def tally(self) -> tuple[Payload, float]:
        data, labels = self._problem.data, self._buffer.samples()[1]
        groups, marks, losses = np.array(self._scored, np.float64).reshape(-1, 3).T
        size = len(scoring.class_groups(self._problem.network.head, data.schema))
        tally: Payload = {
            "by_class": scoring.tally(groups.astype(np.int64), marks, size),
            "max_stored_samples": len(labels),
            "stored": np.bincount(labels.astype(np.int64), minlength=data.classes)
            if data.classes
            else np.array([len(labels)]),
        }
        return tally | self.counts | ({"loss": float(losses.mean())} if len(losses) else {}), float(len(losses))

    def snapshot(self) -> State:
        scored = np.array(self._scored, np.float64).reshape(-1, 3)
        return {"buffer": self._buffer.state(), "counts": dict(self.counts), "scored": scored, "news": self.news}

    def restore(self, snapshot: State) -> None:
        self._buffer.restore(snapshot["buffer"])
        self.counts, self.news = snapshot["counts"], snapshot["news"]
        self._scored.extend(map(tuple, snapshot["scored"]))

    def working(self, client: int) -> State:
        return {}

    def adopt(self, client: int, state: State) -> None:
        return

    def settle(self, keep: bool, but: Collection[int] = ()) -> None:
        return
