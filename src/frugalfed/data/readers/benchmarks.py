"""The formats that benchmark data comes in: LEAF's JSON and LIBSVM's text."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.data.readers.arrays import from_matrix, with_column
from frugalfed.data.table import Table, check_size

_LIBSVM_LINE = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?([ \t]+(\d+|qid):[-+.\deE]+)+\s*(#.*)?")


class _User(msgspec.Struct):
    x: list[Any]
    y: list[float | str]


class _Leaf(msgspec.Struct):
    user_data: dict[str, _User]


def read_leaf(path: Path, text: str) -> Table:
    try:
        # The standard library's reader, because its writer puts NaN in such files.
        users = dict(sorted(msgspec.convert(json.loads(text), _Leaf).user_data.items()))
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not LEAF JSON, which has x and y for each user under 'user_data': {error}."
        ) from None
    for name, user in users.items():
        if len(user.x) != len(user.y):
            raise InputError(f"{path}: user {name!r} has {len(user.x)} rows of x and {len(user.y)} of y.")
    try:
        features = np.array([row for user in users.values() for row in user.x], np.float64)
    except (ValueError, TypeError):
        raise InputError(
            f"{path}: every x must be numbers, all of one length. Text and image files are not read."
        ) from None
    table = with_column(
        from_matrix(features, str(path)), "label", [label for user in users.values() for label in user.y]
    )
    table = with_column(table, "client", [name for name, user in users.items() for _ in user.y])
    if empty := [name for name, user in users.items() if not user.y]:
        table.notes.append(f"Left out for having no rows: client {', '.join(map(repr, empty))}.")
    return replace(table, whole_classes=True)


def looks_like_libsvm(head: str) -> bool:
    return any(_LIBSVM_LINE.fullmatch(line.strip()) for line in [line for line in head.splitlines() if ":" in line][:3])


def read_libsvm(path: Path, text: str) -> Table:
    from sklearn.datasets import load_svmlight_file

    try:
        # Index k is always column xk, so that two files agree whichever indices each happens to use.
        sparse, labels = load_svmlight_file(io.BytesIO("\n".join(text.splitlines()).encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid LIBSVM text: {error}") from None
    check_size(str(path), *sparse.shape)
    table = from_matrix(sparse.toarray(), str(path))
    if not sparse[:, 0].nnz:
        table = replace(table, frame=table.frame.drop("x0"))
    return replace(with_column(table, "label", labels), whole_classes=True, sparse=True, array_width=None)
