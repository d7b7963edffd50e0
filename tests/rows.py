"""A table of columns as a file, as a live stream, and joined with other sites' tables."""

import numpy as np


def written(path, table):
    lines = [",".join(table), *(",".join(map(str, row)) for row in zip(*table.values(), strict=True))]
    path.write_text("\n".join(lines) + "\n")
    return path


def live(table):
    return (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))


def pooled(sites):
    tables = list(sites.values())
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return columns | {"site": np.repeat(list(sites), [len(next(iter(table.values()))) for table in tables])}
