"""A run as a board sees it, or else what it needs that the C core lacks."""

import zlib
from collections.abc import Callable
from typing import cast

import numpy as np

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.method import Method
from frugalfed.core.types import State
from frugalfed.data.schema import Schema
from frugalfed.data.streams import Stream
from frugalfed.data.summaries import Column, ColumnSummaries, LabelSummary, TableSummary
from frugalfed.fleet.boards import frames
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.signature import beyond_the_core, signature_of
from frugalfed.problems.learning import Learning
from frugalfed.runtime.parts import Parts
from frugalfed.selection.default import average_of, selector_of
from frugalfed.selection.fresh import Fresh


def lack_of_the_core(
    method: Method | str, stream: Stream | None, aggregator: Aggregator, *, private: bool
) -> str | None:
    """Why no board can join a run with these parts, if none can."""
    needs = None
    if private:
        needs = "differential privacy"
    elif aggregator.changes_replies:
        needs = f"the aggregator {type(aggregator).__name__}"
    elif type(method) is not FedRZOScalar or method.direction != "rank-one":
        return "a board needs a server whose method is `fedrzo-scalar`, with rank-one directions"
    elif method.directions > frames.MOST_DIRECTIONS or not _fits_a_frame(method):
        needs = f"more than {frames.MOST_DIRECTIONS} directions, or more than {frames.MOST_SCALARS} scalars a round"
    elif stream is None:
        needs = "whole tables, since the server has no `buffer`"
    elif type(selector_of(stream)) is not Fresh or average_of(stream) > 1:
        needs = "another selector than `fresh`, or an averaged model"
    return needs and f"the run needs {needs}, which the C core lacks"


def _fits_a_frame(method: FedRZOScalar) -> bool:
    steps = method.local_steps
    return not callable(steps) and np.max(steps) * method.directions <= frames.MOST_SCALARS


def summary_of_a_board(schema: Schema) -> TableSummary:
    """A board has the schema built in, so it tells only the names, as a live device that comes late does."""
    columns = [Column(column.name) for column in schema.columns]
    inputs = ColumnSummaries(columns, [0] * len(columns), [0] * len(columns), [0] * len(columns))
    label = LabelSummary(Column(schema.label.name), moments=(0, 0, 0))
    return TableSummary(rows=0, inputs=inputs, label=label, live=True)


class BoardRun:
    """A run that has begun, and whose parts the core has. `state` gives the method's present state."""

    def __init__(self, parts: Parts, state: Callable[[], State]) -> None:
        problem = cast(Learning, parts.problem)
        self._method = cast(FedRZOScalar, parts.method)
        self._problem = problem
        self.schema = problem.spec.schema
        self.state = state

    @property
    def directions(self) -> int:
        return self._method.directions

    def misfit(self, signature: int) -> str | None:
        network = self._problem.network
        if type(self._problem) is not Learning:
            return "the run needs another objective than `plain`, which the C core lacks"
        if lacking := beyond_the_core(network, self.schema):
            return f"the run needs {lacking}, which the C core lacks"
        if signature != signature_of(cast(DenseNetwork, network), self.schema):
            return "its columns, classes or layers are not the run's. Serve with `start_from` the run that was exported"
        return None

    def setup(self) -> bytes:
        assert self._problem.stream is not None
        selector = cast(Fresh, selector_of(self._problem.stream))
        settings = (self._method.radius, self._problem.network.l2, selector.noise, selector.ageing, selector.crowding)
        return frames.SETUP.pack(self.state()["key"], self.directions, *settings)

    def tag(self) -> int:
        """What a board that has the setup calls this run."""
        return zlib.crc32(self.setup()) | 1
