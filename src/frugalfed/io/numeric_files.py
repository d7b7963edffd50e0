"""Files of typed columns: NumPy's, Parquet, Arrow and LIBSVM's text."""

import io
import re

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.forks import polars_was_forked
from frugalfed.io.arrays import from_frame, from_matrix, from_named_arrays, with_column
from frugalfed.io.table import Table, check_size

_LIBSVM_LINE = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?([ \t]+(\d+|qid):[-+.\deE]+)+\s*(#.*)?")


def read_numpy(content: bytes, source: str) -> Table:
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{source} cannot be read as plain NumPy arrays: {error}") from None
    return from_matrix(arrays, source) if isinstance(arrays, np.ndarray) else from_named_arrays(arrays, source)


def read_columnar(content: bytes, source: str) -> Table:
    """Parquet, or Arrow's own files, which pandas calls Feather."""
    import polars as pl

    if polars_was_forked():
        raise InputError(
            f"Reading {source} could hang, since Polars' threads do not survive a fork. Read it before forking, or "
            'start processes with multiprocessing.get_context("spawn").'
        )
    try:
        scan_file = pl.scan_parquet if content.startswith(b"PAR1") else pl.scan_ipc
        scan = scan_file(io.BytesIO(content))
        check_size(source, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return from_frame(scan.collect(), source)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{source} is damaged or unfinished: {str(error).splitlines()[0]}") from None


def looks_like_libsvm(head: str) -> bool:
    first = next((line for line in head.splitlines() if line.strip() and not line.startswith("#")), "")
    if not re.match(r"\s*[-+.\d]", first):
        return False
    with_pairs = [line for line in head.splitlines() if ":" in line]
    return any(_LIBSVM_LINE.fullmatch(line.strip()) for line in with_pairs[:3])


def read_libsvm(text: str, source: str) -> Table:
    from sklearn.datasets import load_svmlight_file

    try:
        # Index k is always column xk, so that two files agree whichever indices each happens to use.
        sparse, labels = load_svmlight_file(io.BytesIO("\n".join(text.splitlines()).encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source} is not valid LIBSVM text: {error}") from None
    check_size(source, *sparse.shape)
    table = with_column(from_matrix(sparse.toarray(), source), "label", labels)
    if not sparse[:, 0].nnz:
        del table.columns["x0"]
    return table.saying(whole_classes=True, sparse=True, array_width=None)
