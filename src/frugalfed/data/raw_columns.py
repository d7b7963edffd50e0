"""Some encoded rows, as columns by name and in the user's units."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.units import as_given
from frugalfed.io.names import category_key, plain_name


class Categories(np.ndarray[Any, Any]):
    """A column of categories, each as its key. It is equal to any spelling of one, so "Acme" finds "acme"."""

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == np.vectorize(lambda cell: category_key(str(cell)), [object])(np.asarray(other))

    def __ne__(self, other: object) -> Any:
        return ~(self == other)


class RawColumns(Mapping[str, Array]):
    """Decodes a column when it is first asked for. A blank number is its column's mean, and a blank category is "".

    Attributes:
        used: The columns that have been asked for, each with its place among the inputs.
    """

    def __init__(self, schema: Schema, features: Array) -> None:
        self._blocks = {column.name: (column, block) for column, block in schema.blocks()}
        self._features = features
        self._decoded: dict[str, Array] = {}
        self.used: list[tuple[Number | Category, slice]] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def __contains__(self, name: object) -> bool:
        return self._found(str(name)) is not None

    def _found(self, name: str) -> str | None:
        """Sites may spell a column's name in different ways."""
        if name in self._blocks:
            return name
        return next((known for known in self._blocks if plain_name(known) == plain_name(name)), None)

    def __getitem__(self, name: str) -> Array:
        if name not in self._decoded:
            found = self._found(str(name))
            if found is None:
                raise SettingError(
                    "model",
                    f"reads the column {name!r}, but the inputs are {some_of(list(self._blocks), 20)}. If it was left "
                    "out as an identifier, name it in `keep`.",
                )
            column, block = self._blocks[found]
            self.used.append((column, block))
            self._decoded[name] = _decoded(column, self._features[:, block])
        # The caller may change its array.
        return self._decoded[name].copy()


def _decoded(column: Number | Category, inputs: Array) -> Array:
    if isinstance(column, Number):
        return as_given(inputs[:, 0], column)
    if column.buckets:
        raise SettingError("model", f"cannot read the column {column.name!r}, since a private run hashes categories.")
    places = np.where(inputs.any(axis=1), inputs.argmax(axis=1), -1)
    return np.array([*column.categories, ""])[places].view(Categories)
