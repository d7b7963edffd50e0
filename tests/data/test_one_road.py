"""A simulation's table, a device's file, a live stream and rows to predict give the same encoded rows."""

import csv
import io
import json
from datetime import datetime, timedelta

import numpy as np
import pytest
import xlsxwriter

import frugalfed as ff
from frugalfed.data.encoder import Encoder, notation_of
from frugalfed.data.holders import Site
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.live import RowEncoder, warm_up
from frugalfed.data.merging import merge
from frugalfed.data.options import ReadOptions
from frugalfed.io.cells import Cells, Notation
from frugalfed.io.lines import LineReader, lines_of
from frugalfed.io.sources import read_source

OPTIONS = ReadOptions(label="y", test=0.0)
NAMES, ROWS = ["income", "weight", "share", "visit", "ward", "y"], 40


def drawn(rng):
    """The true values, and the inputs and targets that they must give, worked out here."""
    income, weight = rng.uniform(500, 90_000, ROWS).round(2), rng.uniform(3, 120, ROWS).round(1)
    share, days = rng.integers(1, 99, ROWS), rng.integers(0, 700, ROWS)
    ward, label = rng.integers(3, size=ROWS), rng.integers(2, size=ROWS)
    weight[rng.choice(ROWS, 4)] = np.nan
    scaled = [np.nan_to_num((own - np.nanmean(own)) / np.nanstd(own)) for own in (income, weight, share, days)]
    inputs = np.column_stack([*scaled[:2], np.isnan(weight), *scaled[2:], np.eye(3)[ward]])
    visits = [datetime(2023, 1, 1) + timedelta(int(day)) for day in days]
    wards, labels = np.array(["café", "icu", "post op"])[ward], np.array(["no", "yes"])[label]
    return list(zip(income, weight, share, visits, wards, labels, strict=True)), inputs, label


def as_csv(rows, rng):
    """In one of the ways that people save it."""
    separator, european = rng.choice(list(",;\t|")), rng.random() < 0.5
    marks = str.maketrans(",.", ".,") if european else {}
    grouped, unit, percent = rng.choice(["", ","]), rng.choice(["", " kg", "kg"]), rng.choice(["", "%", " %"])
    day = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"])
    missing, ending = rng.choice(["", "NA", "?", "n/a"]), rng.choice(["\n", "\r\n"])
    quoting = csv.QUOTE_ALL if rng.random() < 0.3 else csv.QUOTE_MINIMAL
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow([name.upper() for name in NAMES] if rng.random() < 0.3 else NAMES)
    for income, weight, share, visit, ward, label in rows:
        kilos = missing if np.isnan(weight) else f"{weight:.1f}{unit}".translate(marks)
        shown = f"{income:{grouped}.2f}".translate(marks), kilos, f"{share}{percent}", visit.strftime(day)
        writer.writerow([*shown, ward.title() if rng.random() < 0.2 else ward, label])
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "cp1252"]))


def write_workbook(path, rows, rng):
    with xlsxwriter.Workbook(path, {"date_1904": bool(rng.random() < 0.3)}) as book:
        sheet, top = book.add_worksheet(), rng.choice([0, 2])
        displays = (
            rng.choice(["General", "#,##0.00", "$#,##0"]),
            '0.0 "kg"',
            "0%",
            rng.choice(["dd/mm/yyyy", "mmm d, yy"]),
        )
        forms = [book.add_format({"num_format": str(display)}) for display in displays]
        sheet.write(0, 0, "Visits")
        sheet.write_row(top, 0, NAMES)
        for number, (income, weight, share, visit, *words) in enumerate(rows, top + 1):
            for place, cell in enumerate([income, None if np.isnan(weight) else weight, share / 100, visit]):
                sheet.write(number, place, cell, forms[place])
            sheet.write_row(number, 4, [str(word) for word in words])


def live_rows(content):
    return list(LineReader(OPTIONS.wanted).tables(lines_of(io.BytesIO(content))))


def summarise_rows(rows, options):
    return warm_up(rows, options, Site("a"))[1]


def by_simulation(path):
    return ff.read_table(path, "y", clients=1, test=0.0)


def by_device(path):
    table = LabelledTable(read_source(path, OPTIONS.wanted), OPTIONS, Site("a"), 0)
    return table.dataset(merge(table.summaries(), OPTIONS, "")[0], [])


def by_stream(rows, options=OPTIONS):
    schema = merge([summarise_rows(rows, options)], options, "")[0]
    encoder = RowEncoder(schema, options, notation_of(schema))

    def encode(row):
        features, cells = encoder.inputs(row)
        return features, encoder.target(cells)

    return encode


def by_predict(path, schema):
    table = read_source(path, OPTIONS.wanted, gaps=True)
    return Encoder(schema).inputs(Cells(table, training=notation_of(schema)), np.arange(len(table)))[0]


@pytest.mark.filterwarnings("ignore:.* is not in UTF-8")
@pytest.mark.parametrize("seed", range(40))
def test_the_same_cells_give_the_same_row_by_every_entrance(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows, inputs, labels = drawn(rng)
    (text := tmp_path / "rows.csv").write_bytes(as_csv(rows, rng))
    write_workbook(book := tmp_path / "rows.xlsx", rows, rng)
    found = {}
    for path in (text, book):
        for entrance in (by_simulation, by_device):
            found[path.name, entrance.__name__] = (data := entrance(path)).features
            assert data.labels.tolist() == labels.tolist()
        found[path.name, "predict"] = by_predict(path, data.schema)
    if b"%" in text.read_bytes():
        found["a sheet for a model of text"] = by_predict(book, by_simulation(text).schema)
        found["text for a model of a sheet"] = by_predict(text, by_simulation(book).schema)
    live = live_rows(text.read_bytes())
    found["stream"], targets = zip(*map(by_stream(live), live), strict=True)
    assert list(targets) == labels.tolist()
    for entrance, features in found.items():
        np.testing.assert_allclose(features, inputs, atol=1e-5, err_msg=str(entrance))


@pytest.mark.filterwarnings("ignore:.* is not in UTF-8")
@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfU ; y\r\n1.5;caf\xc3\xa9\r\n",
        b"# A logger\ru,y\r1.5,caf\xc3\xa9\r",
        b'u\ty\n\n"1.5"\tcaf\xe9',
        b'{"u": 1.5, "y": "Caf\\u00e9", "more": [1]}',
    ],
)
def test_ways_to_write_a_stream(content):
    encode = by_stream(live_rows("u,y\n0,café\n2,tea".encode()))
    assert [encode(row) for row in live_rows(content)] == [(0.5, 0)]


def test_a_stream_remembers_its_notation_and_refuses_a_row_that_is_still_ambiguous():
    rows = live_rows(b"u;day;y\n1,5;13/01/2024;a\n2,5;11/01/2024;b\n2,500;12/01/2024;a")
    assert by_stream(rows[:2])(rows[2])[0].tolist() == [1, 0]
    with pytest.raises(ff.InputError, match="'12/01/2024' in column 'day' is ambiguous"):
        by_stream(live_rows(b"u,day,y\n1,2024-01-13,a\n2,2024-01-11,b"))(live_rows(b"u,day,y\n1,12/01/2024,a")[0])


def test_a_broken_line_is_one_malformed_row():
    for content in (b'1, "y": "a"}\n{"u": 2, "y": "b"}', b"u,y\n" + b"1" * 10**7 + b",a\n2,b\n"):
        broken, sound = live_rows(content)
        assert broken is None and sound.columns["y"] == "b"


def lines(**columns):
    return live_rows(
        "\n".join(
            json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
        ).encode()
    )


def test_the_warm_up_names_a_sentinel_and_drops_a_stray_row():
    values, labels = [*np.sin(range(30))], ["a", "b"] * 15
    with pytest.warns(ff.RunWarning, match="One value of column 'u'"):
        summarise_rows(lines(u=[*values, -9999], y=[*labels, "a"]), OPTIONS)
    summary = summarise_rows(lines(u=[*values, "oops"], y=[*labels, "a"]), OPTIONS)
    assert (summary.rows, summary.inputs.means) == (30, [pytest.approx(np.mean(values))])


@pytest.mark.parametrize("clock", [np.arange(30) * 0.25 + 1.7e9, np.datetime64("2026-01-01T00:00") + np.arange(30)])
def test_a_column_that_only_counts_upward_is_left_out_of_a_stream(clock):
    rows = lines(at=clock.astype(str), u=np.sin(range(30)), y=["a", "b"] * 15)
    with pytest.warns(ff.RunWarning, match="'at' only counts upward"):
        assert by_stream(rows)(rows[0])[0].size == 1
    assert by_stream(rows, ReadOptions(label="y", keep="at"))(rows[0])[0].size == 2


def test_devices_with_a_leaf_file_of_many_classes_classify(tmp_path):
    users = {
        str(user): {"x": np.sin(range(user, user + 248)).reshape(-1, 2).tolist(), "y": [*range(62)] * 2}
        for user in range(12)
    }
    (path := tmp_path / "leaf.json").write_text(json.dumps({"user_data": users}))
    tables = [LabelledTable(read_source(path, OPTIONS.wanted), ReadOptions(), Site(name), 0) for name in users]
    schema = merge([summary for table in tables for summary in table.summaries()], ReadOptions(), "")[0]
    assert len(schema.classes) == 62 and schema == ff.read_table(path).schema


@pytest.mark.parametrize("cell", ["1.250", "-3e2", " 7 ", "", "nan", "1_0", "inf", "x", "1,5", "٣"])
def test_a_plain_live_rows_short_cut_gives_what_the_whole_road_does(cell):
    schema = ff.read_table({"u": [0.5, np.nan, 2.5, 9] * 5, "v": [1.5, 2, 4, 3] * 5, "y": ["a", "b"] * 10}, "y").schema
    (row,) = LineReader(OPTIONS.wanted).tables(["v;u;y", f"2.5;{cell};a"])
    encoder, quick = Encoder(schema), Encoder(schema).plain_row(row)
    assert (quick is None) == (cell in ("", "nan", "1_0", "inf", "x", "1,5"))
    if quick is not None:
        assert quick.tolist() == encoder.inputs(Cells(row, Notation(".")), np.arange(1))[0][0].tolist()
