"""Small pilot runs for the C core, and the programs that its tests need."""

import csv
import io
import subprocess

import numpy as np

import frugalfed as ff

COMPILER = {"cc": "gcc"}
EMULATOR = {"arm-none-eabi-gcc": "gcc-arm-none-eabi and picolibc-arm-none-eabi", "qemu-system-arm": "qemu-system-arm"}
STREAM = ff.Stream(slots=5)


def pumps(rows=200, seed=0):
    """A table with a blank, a missing code, categories, and a column near 1.7e9."""
    rng = np.random.default_rng(seed)
    heat = rng.normal(60, 10, rows).round(1)
    kind = rng.choice(["Axial", "screw, long", "3"], rows)
    wear = (heat - 60) / 10 + (kind == "3")
    return {
        "heat": heat,
        "shake": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(3, 1, rows).round(2)),
        "flow": np.where(rng.random(rows) < 0.2, -9, rng.integers(1, 9, rows)),
        "stamp": 1.7e9 + rng.integers(0, 20, rows),
        "kind": kind,
        "state": np.array(["fine", "=worn", 'a "bad" one'])[np.digitize(wear, [0, 1])],
        "life": (500 - 100 * wear).round(),
    }


def pilot(label="state", model=None, rounds=5, **options):
    other = "life" if label == "state" else "state"
    reading = {"drop": [other], "keep": ["stamp"], "missing": ["flow=-9"], "clients": 2} | options.pop("reading", {})
    return ff.run(ff.Learning(ff.read_table(pumps(), label, **reading), model), ff.FedAvg(), rounds, **options)


def as_csv(table, **dialect):
    text = io.StringIO()
    rows = zip(*table.values(), strict=True)
    csv.writer(text, **dialect).writerows([table, *([("" if cell != cell else cell) for cell in row] for row in rows)])
    return text.getvalue()


def raw_rows(model, table):
    """The rows and labels as the core takes them."""
    columns = [
        [column.categories.index(cell.lower()) for cell in table[column.name]]
        if hasattr(column, "categories")
        else table[column.name]
        for column in model.schema.columns
    ]
    labels = table[model.schema.label.name]
    return np.array(columns, float).T, [model.classes.index(label) for label in labels] if model.classes else labels


def run_in(folder, *command, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_same_predictions(printed, expected):
    got, wanted = (list(csv.reader(io.StringIO(text))) for text in (printed, expected))
    assert got[0] == wanted[0] and len(got) == len(wanted) > 1
    first = int(len(got[0]) > 1)
    numbers = [np.array([row[first:] for row in rows[1:]], float) for rows in (got, wanted)]
    np.testing.assert_allclose(*numbers, rtol=0 if first else 1e-4, atol=1e-4)
    if first:
        top_two = np.sort(numbers[1])[:, -2:]
        clear = top_two[:, 1] - top_two[:, 0] > 1e-4
        assert np.array_equal(*(np.array([row[0] for row in rows[1:]])[clear] for rows in (got, wanted)))
