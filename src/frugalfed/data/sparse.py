"""Inputs that are mostly zeros, as columns with many categories make them."""

from typing import Any

import numpy as np

from frugalfed.core.types import Array


class SparseRows(np.lib.mixins.NDArrayOperatorsMixin):
    """Holds a SciPy `matrix` by rows, and acts as the float32 array that it stands for. Indexing gives dense rows."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        found = self.matrix[key]
        return found.toarray() if hasattr(found, "toarray") else found

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.matrix.toarray(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(
            *(np.asarray(own) if isinstance(own, SparseRows) else own for own in inputs), **options
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
