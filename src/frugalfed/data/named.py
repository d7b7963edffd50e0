"""The data sets that are loaded by name."""

import importlib.util
import os
from pathlib import Path

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array
from frugalfed.data import synthetic
from frugalfed.data.dataset import DEFAULT_TEST_SHARE, Dataset, check_test_share, owners, without_empty
from frugalfed.data.images import IMAGE_SETS, read_images
from frugalfed.data.partitions import DEFAULT_CLIENTS, group_rows, partition_rows
from frugalfed.data.schema import Moments, Number, Schema
from frugalfed.data.splits import set_aside

NAMES = ("digits", *IMAGE_SETS, "synthetic", "synthetic-leaf")


def _digits() -> tuple[Array, Array]:
    """Importing scikit-learn takes seconds, so its file is read directly where it is in the usual place."""
    spec = importlib.util.find_spec("sklearn")
    if spec and spec.origin:
        file = Path(spec.origin).with_name("datasets") / "data" / "digits.csv.gz"
        if file.is_file():
            table = np.loadtxt(file, delimiter=",")
            return table[:, :-1], table[:, -1].astype(np.int64)
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def load_dataset(
    name: str,
    *,
    clients: int = DEFAULT_CLIENTS,
    partition: str | None = None,
    test: float | None = None,
    rows: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> Dataset:
    """Load a public data set, divided among clients.

    Args:
        name: `digits`, `mnist`, `fashion-mnist`, `cifar10`, `synthetic` or `synthetic-leaf`.
        clients: How many clients to divide the rows among.
        partition: `iid`, `dirichlet:ALPHA` or `labels:K`. Left out, it is `iid`, and `synthetic` keeps its own clients.
        test: The share that each client sets aside, in place of a set's official test rows.
        rows: The number of rows in a synthetic set.
        data_dir: The folder with the set's files, if they are not to be downloaded.
        seed: Fixes the split.
    """
    given = dict(locals())
    checks.one_of("name", name, NAMES)
    checks.whole("clients", clients)
    checks.whole("seed", seed, 0)
    check_test_share(test)
    if rows is not None:
        checks.whole("rows", rows, most=50_000_000)
        if not name.startswith("synthetic"):
            raise SettingError("rows", f"is the size of the synthetic set; {name} has a fixed size.")
    folder = None if data_dir is None else Path(data_dir).resolve()

    classes = list("0123456789")
    image = None
    official_test = None
    owner = None
    if name.startswith("synthetic"):
        checks.whole("clients", clients, most=1_000_000)
        raw, labels, owner = synthetic.generate(
            clients, rows or max(10_000, 50 * clients), seed, one_rule=name != "synthetic"
        )
    elif name == "digits":
        raw, labels = _digits()
        image = (1, 8, 8)
    else:
        raw, labels, *official_test = read_images(name, folder)
        classes = IMAGE_SETS[name].classes.split()
        image = IMAGE_SETS[name].shape

    if owner is not None and partition is None:
        split = group_rows(owner, clients)
    else:
        split = partition_rows(labels, clients, partition or "iid", seed)
    names, split = without_empty([str(client) for client in range(clients)], split)
    if official_test and test is None:
        test_raw, test_labels = official_test
        test_clients = np.full(len(official_test[1]), -1)
    else:
        split, held = set_aside(names, split, DEFAULT_TEST_SHARE if test is None else test, seed)
        aside = np.concatenate(held)
        test_raw = raw[aside]
        test_labels = labels[aside]
        test_clients = owners(held)

    mean, scale = _pixel_scaling(raw, split) if image else (np.zeros(raw.shape[1]), 1.0)
    prefix = "pixel" if image else "x"
    columns = [Number(f"{prefix}{index}", float(centre), scale) for index, centre in enumerate(mean)]
    return Dataset(
        features=_scaled(raw, mean, scale),
        labels=labels.astype(np.float32),
        names=names,
        rows=split,
        test_features=_scaled(test_raw, mean, scale),
        test_labels=test_labels.astype(np.float32),
        test_clients=test_clients,
        schema=Schema(columns=columns, label=Number("label"), classes=classes, image=image, array_width=raw.shape[1]),
        origin={"type": "load_dataset"} | given | {"data_dir": folder and str(folder)},
    )


def _pixel_scaling(raw: Array, split: list[Array]) -> tuple[Array, float]:
    """Each pixel's mean, and one scale for all: a pixel that is rarely lit must not be blown up."""
    pieces = (rows[start : start + 512] for rows in split for start in range(0, len(rows), 512))
    moments = Moments.merged(Moments.of(raw[piece]) for piece in pieces)
    return moments.mean, float(np.sqrt(np.mean(moments.deviation**2))) or 1.0


def _scaled(raw: Array, mean: Array, scale: float) -> Array:
    features = raw.astype(np.float32, order="C")
    features -= mean.astype(np.float32)
    features /= np.float32(scale)
    return features
