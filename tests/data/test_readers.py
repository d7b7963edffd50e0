import datetime
import gzip
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from support import cli_json, shared

import frugalfed as ff
from frugalfed.core import limits

RNG = np.random.default_rng(0)
DAYS = [datetime.date(2023, 1, 1) + datetime.timedelta(int(day)) for day in RNG.integers(365, size=40)]
FRAME = pl.DataFrame(
    {
        "site": np.repeat(["Köln", "Nice"], 20),
        "dose mg": [None, *RNG.normal(900, 800, 39).round(2)],
        "age": RNG.integers(20, 90, 40),
        "ward": RNG.choice(["café", "east wing", "None"], 40),
        "seen": DAYS,
        "ill": RNG.choice(["yes", "no"], 40),
    }
)
CLEAN = FRAME.write_csv()


def read(source, **options):
    return ff.read_table(source, **{"label": "ill", "client": "site"} | options)


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def with_doses(spell, **options):
    return FRAME.with_columns(pl.col("dose mg").map_elements(spell, pl.String)).write_csv(**options)


def workbook(frame=FRAME, notes=False, **options):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        if notes:
            book.add_worksheet("Notes").write(0, 0, "Exported on Monday")
        frame.write_excel(book, "Data", **options)
    return content.getvalue()


def parquet():
    FRAME.write_parquet(content := io.BytesIO())
    return content.getvalue()


HEADER, _, BODY = CLEAN.partition("\n")
VARIANTS = {
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": FRAME.write_csv(separator="\t"),
    "semicolons and decimal commas": FRAME.write_csv(separator=";", decimal_comma=True),
    "quoted decimal commas": FRAME.write_csv(decimal_comma=True),
    "a declared separator": "sep=|\n" + FRAME.write_csv(separator="|"),
    "thousands": with_doses(lambda dose: f"{dose:,.2f}"),
    "thousands with points": with_doses(lambda dose: f"{dose:,.2f}".translate({44: 46, 46: 44}), separator=";"),
    "a unit": with_doses(lambda dose: f"{dose} mg".replace("-", "−")),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "a title": "Patients, spring\nExported,2023\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\nNice", "\n\n,,,,,\n  \nNice", 1) + "\n\n",
    "a repeated header": CLEAN.replace("\nNice", f"\n{HEADER}\nNice", 1),
    "a total": CLEAN + "Total,1,2,,,\n",
    "another case": HEADER.upper().replace(",", " , ") + "\n" + BODY.replace(",yes", ", YES ", 3),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a row number": pd.read_csv(io.StringIO(CLEAN), keep_default_na=False).to_csv(),
    "parquet": parquet(),
    "xlsx": workbook(),
    "xlsx below notes": workbook(notes=True, position="C4"),
    **{f"missing as {word}": FRAME.write_csv(null_value=word) for word in ("?", "NA", "n/a", "NaN", "-")},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{
        f"dates as {form}": FRAME.write_csv(date_format=form, quote_style="always")
        for form in (
            "%d/%m/%Y",
            "%-m/%-d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d-%b-%Y",
            "%B %-d, %Y",
            "%F 02:00+02:00",
            "%D 12:00 AM",
        )
    },
}


@pytest.fixture(scope="module")
def expected():
    return read(FRAME)


def test_the_clean_table_is_encoded_as_worked_out():
    data = read(FRAME, test=0)
    doses, wards = FRAME["dose mg"].to_numpy(), FRAME["ward"].to_numpy()

    def standard(values):
        return np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))

    columns = [standard(doses), np.isnan(doses), standard(FRAME["age"].to_numpy())]
    columns += [wards == ward for ward in ("café", "east wing", "None")]
    columns.append(standard(np.array([day.toordinal() for day in DAYS])))
    np.testing.assert_allclose(data.features, np.column_stack(columns), atol=1e-6)
    assert data.labels.tolist() == (FRAME["ill"] == "yes").to_list()
    assert data.names == ["Köln", "Nice"]


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_data(name, expected, tmp_path):
    assert read(saved(tmp_path, VARIANTS[name])).fingerprint() == expected.fingerprint()


def test_frames_and_folders_give_the_same_data(expected, tmp_path):
    assert (
        read(pd.read_csv(io.StringIO(CLEAN), na_values="", keep_default_na=False)).fingerprint()
        == expected.fingerprint()
    )
    assert read(FRAME.to_dicts()).fingerprint() == expected.fingerprint()
    FRAME[:20].drop("site").write_csv(tmp_path / "Köln.csv")
    saved(tmp_path, workbook(FRAME[20:].select("ill", "seen", "ward", "age", "dose mg")), "Nice.xlsx")
    saved(tmp_path, "Notes for people", "README.txt")
    assert read(tmp_path, client=None).fingerprint() == expected.fingerprint()


def test_arrays_npz_leaf_and_libsvm_agree(tmp_path):
    x, y, owner = RNG.normal(size=(30, 3)).round(3), np.arange(30) % 3, np.arange(30) // 15
    wanted = ff.read_table(x, y, owner)
    np.savez(tmp_path / "a.npz", X=x, y=y, client=owner)
    users = {str(c): {"x": x[owner == c].tolist(), "y": (1.0 * y[owner == c]).tolist()} for c in (0, 1)}
    lines = [f"{label} " + " ".join(f"{i}:{v}" for i, v in enumerate(row, 1)) for row, label in zip(x, y, strict=True)]
    for data in (
        ff.read_table(tmp_path / "a.npz"),
        ff.read_table(saved(tmp_path, json.dumps({"user_data": users}), "a.json")),
        ff.read_table(saved(tmp_path, "\r\n".join(lines), "a"), client=owner),
    ):
        assert data.fingerprint() == wanted.fingerprint()


def test_a_workbook_keeps_every_digit(tmp_path):
    tiny = FRAME.with_columns(pl.col("dose mg") * 2.0**-50)
    np.testing.assert_allclose(read(saved(tmp_path, workbook(tiny))).features, read(FRAME).features, atol=1e-6)


def test_clients_with_no_row_one_row_and_fifty(tmp_path):
    for name, rows in (("none", 0), ("one", 1), ("fifty", 50)):
        pl.DataFrame({"a": RNG.normal(size=rows), "y": np.arange(rows) % 2}).write_csv(tmp_path / f"{name}.csv")
    data = ff.read_table(tmp_path, "y")
    assert data.names == ["fifty", "one"] and "no rows: 'none.csv'" in data.describe()
    assert ff.run(ff.Learning(data), ff.FedAvg(step_size=0.1, batch_size=32), 1).summary["gradient_calls"] == 20


def changed(row, column, cell):
    rows = [line.split(",") for line in CLEAN.splitlines()]
    rows[row - 1][FRAME.columns.index(column)] = cell
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed(7, "age", "forty"), "row 7: column 'age' holds numbers, but this cell is 'forty'"),
        ("A title\n\n" + changed(7, "age", "4O"), "row 9: column 'age'"),
        (workbook(pl.read_csv(changed(7, "age", "old").encode()), position="A3"), "row 9: column 'age'"),
        (changed(3, "age", "inf"), "row 3: column 'age' is 'inf'"),
        (changed(5, "seen", "2023-02-30"), "row 5: column 'seen' holds dates"),
        (changed(4, "ward", "a,b"), "row 4 has 7 cells"),
        (changed(4, "ward", '"open'), "row 4: a quote opens"),
        (CLEAN.replace("Nice", ""), "row 22 has no client"),
        (CLEAN[:-22], "row 41 has"),
        (CLEAN.replace("age", "ward", 1), "more than one column named 'ward'"),
        (CLEAN.replace("ill", "il", 1), "Did you mean 'il'"),
        ("site,seen,ill\na,01/02/2024,1\na,03/04/2024,0\n", "'01/02/2024'.* is ambiguous"),
        ("site;a;ill\na;1.234;1\na;2.500;0\n", "'1.234'.* is ambiguous"),
        ("", "is empty"),
        (HEADER, "no rows"),
        (gzip.compress(CLEAN.encode())[:-20], "unfinished gzip"),
        (workbook()[:-200], "damaged"),
        (parquet()[:-50], "damaged"),
        (bytes(range(256)) * 4, "not text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_faulty_file_is_refused_with_its_cause(content, message, tmp_path):
    with pytest.raises(ff.InputError, match=message):
        read(saved(tmp_path, content))


def test_options_settle_what_is_ambiguous(tmp_path):
    path = saved(tmp_path, "a;seen;ill\n1.234;01/02/2024;1\n2.500;03/02/2024;0\n")
    a, seen = ff.read_table(path, "ill", decimal=",", dates="day-first", test=0).schema.columns
    assert (a.mean, seen.scale) == (1867, 86400)


@pytest.mark.parametrize(
    ("limit", "value", "content", "message"),
    [
        ("MAX_COLUMNS", 5, CLEAN, "6 columns, and the limit is 5"),
        ("MAX_CATEGORIES", 2, CLEAN, "3 categories, and the limit is 2"),
        ("MAX_UNPACKED_BYTES", 10_000, gzip.compress(CLEAN.encode() * 20), "unpacked"),
        ("MAX_UNPACKED_BYTES", 10_000, workbook(), "unpacked"),
        ("memory_bytes", lambda: 1000, CLEAN, "would take about"),
    ],
    ids=["columns", "categories", "gzip", "xlsx", "memory"],
)
def test_past_a_limit_it_refuses(limit, value, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ff.InputError, match=message):
        read(saved(tmp_path, content))


def test_one_far_cell_in_a_workbook_is_refused_before_it_is_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "ill")
        sheet.write("XFD1048576", 1)
    with pytest.raises(ff.InputError, match="would take about"):
        read(tmp_path / "far.xlsx")


def test_an_npz_with_pickles_is_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(ff.InputError, match="plain NumPy arrays"):
        ff.read_table(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("source", "options", "clients", "least"),
    [
        ("formats/heart_scale", "", 10, 0.72),
        ("formats/leaf_synthetic.json.gz", "", 30, 0.6),
        ("heart", "--label column14", None, None),
        (
            "traffic/flows.csv.gz",
            "--label NST_M_Label --client sAddress --time start --buffer 10 --method fedavg",
            48,
            0.85,
        ),
    ],
)
@pytest.mark.slow
def test_real_files_train(source, options, clients, least, tmp_path):
    path = shared(source)
    if path.is_dir():
        for file in path.glob("*.data"):
            (tmp_path / file.name).symlink_to(file)
        path, clients, least = tmp_path, 4, 0.45
    summary = cli_json("train", path, *options.split())
    assert summary["clients"] == clients and summary["accuracy"] > least


@pytest.mark.parametrize("columns", [("a", "b"), ("b", "a")])
def test_one_column_shows_the_decimal_mark_for_all(columns, tmp_path):
    frame = pl.DataFrame({"a": ["950", "1.200", "800", "2.500"], "b": ["1,5", "2,25", "1", "3"], "y": [0, 1, 0, 1]})
    schema = ff.read_table(saved(tmp_path, frame.select(*columns, "y").write_csv(separator="\t")), "y", test=0).schema
    assert {column.name: column.mean for column in schema.columns} == {"a": 1362.5, "b": 1.9375}


def test_a_folders_files_each_have_their_own_decimal_mark(tmp_path):
    saved(tmp_path, "a,b,y\n1.250,0.5,0\n2.125,1,1\n", "points.csv")
    saved(tmp_path, "a;b;y\n1,250;0,5;0\n2,125;1;1\n", "commas.csv")
    assert [column.mean for column in ff.read_table(tmp_path, "y", test=0).schema.columns] == [1.6875, 0.75]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["<5", "unknown", "pending", "refused", *map(str, range(0, 232, 2))], "row 1: .*'<5' \\(4 such"),
        (["0", "3 lb", *(f"{number} kg" for number in range(118))], "row 2: .*'3 lb'"),
    ],
)
def test_several_stray_words_or_another_unit_are_named(cells, message):
    with pytest.raises(ff.InputError, match=message):
        ff.read_table({"a": cells, "y": np.arange(120) % 2}, "y")


def test_months_and_durations_are_numbers():
    days = np.arange(24) % 7
    frame = pd.DataFrame({"m": pd.period_range("2021-01", periods=24, freq="M"), "d": pd.to_timedelta(days, "D")})
    months, spans = ff.read_table(frame, np.arange(24) % 2, test=0).schema.columns
    assert months.date and spans.mean == pytest.approx(86400 * days.mean())


@pytest.mark.parametrize("first", ["// exported", "# exported", "```json"])
def test_json_under_a_remark_is_refused_as_json(tmp_path, first):
    with pytest.raises(ff.InputError, match=r"not valid JSON.*line 1 "):
        ff.read_table(saved(tmp_path, first + '\n{"x": 1, "y": "a"}\n{"x": 2, "y": "b"}\n', "a.jsonl"), label="y")


def test_the_answer_to_beat_is_the_summarys_constant():
    data = ff.read_table({"x": [1, 2, 3, 4], "y": list("aaab")}, label="y", test={"x": [1, 2, 3, 4], "y": list("abbb")})
    assert "always answering 'b' has a test accuracy of 75.0%" in data.describe()
