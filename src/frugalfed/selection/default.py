"""The selector of a stream that names none."""

import copy
from dataclasses import replace
from typing import TypeVar

from frugalfed.core.selector import Selector
from frugalfed.data.streams import Stream
from frugalfed.selection.fresh import Fresh

Streamed = TypeVar("Streamed")


def selector_of(stream: Stream) -> Selector:
    return stream.selector or Fresh()


def with_default(problem: Streamed, selector: Selector) -> Streamed:
    """The problem with `selector` as its stream's default. It is unchanged if it has no stream, or names a selector."""
    stream = getattr(problem, "stream", None)
    if stream is None or stream.selector is not None:
        return problem
    problem = copy.copy(problem)
    vars(problem)["stream"] = replace(stream, selector=selector)
    return problem


def average_of(stream: Stream | None, least: int = 1) -> int:
    """The rounds that the served model is averaged over; 1 for the last model itself."""
    return 1 if stream is None else stream.average or max(selector_of(stream).average, least)
