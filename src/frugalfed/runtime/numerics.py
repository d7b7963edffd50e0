"""The conditions under which a process computes the same bits as any other."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

from frugalfed.problems.base import Problem


@contextmanager
def repeatable(problem: Problem) -> Iterator[None]:
    """One BLAS and one PyTorch thread, since their number changes results. Overflow is found by looking."""
    if problem.compiled:
        # Its BLAS must be loaded before its threads can be limited.
        import scipy.linalg  # noqa: F401
    with np.errstate(all="ignore"), problem.running(), threadpool_limits(1, "blas"):
        yield
