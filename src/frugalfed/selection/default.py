"""The default selector."""

from frugalfed.core.selector import Selector
from frugalfed.data.streams import Stream
from frugalfed.selection.fresh import Fresh

DEFAULT_SELECTOR = Fresh()


def selector_of(stream: Stream) -> Selector:
    return stream.selector or DEFAULT_SELECTOR


def average_of(stream: Stream | None) -> int:
    """The rounds that the served model is averaged over; 1 for the last model itself."""
    return 1 if stream is None else stream.average or selector_of(stream).average
