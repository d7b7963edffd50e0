"""A black box's parameters, as every party knows them."""

from typing import NamedTuple

from frugalfed.core.types import Array


class Space(NamedTuple):
    """Each field has an entry for each parameter. A method's x times `scale` is in the user's units, as these are.

    Attributes:
        low: The lower bounds, which may be infinite.
        high: The upper bounds.
        scale: The typical sizes.
        integer: Which take only whole numbers.
        log: Which matter by their ratios.
        choice: Which are choices. Such a parameter is the whole number that gives an option's place.
    """

    low: Array
    high: Array
    scale: Array
    integer: Array
    log: Array
    choice: Array
