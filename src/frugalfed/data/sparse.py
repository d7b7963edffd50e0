"""Inputs that are mostly zeros, as columns with many categories make them."""

from typing import Any

import numpy as np

from frugalfed.core.types import Array


class SparseRows(np.lib.mixins.NDArrayOperatorsMixin):
    """A SciPy sparse `matrix` that acts as a float32 array. Indexing it gives dense rows."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.shape = matrix.shape
        self.dtype = matrix.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        part = self.matrix[key]
        return part.toarray() if hasattr(part, "toarray") else part

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.matrix.toarray(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        dense = [np.asarray(operand) if isinstance(operand, SparseRows) else operand for operand in inputs]
        return getattr(ufunc, method)(*dense, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
