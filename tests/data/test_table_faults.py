"""Tables that were once misread in silence, refused for the wrong reason, or far too costly."""

import bz2
import csv
import io
import json
import multiprocessing
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from support import cli, sha

import frugalfed as ff
from frugalfed.data import encoder
from frugalfed.data.sparse import SparseRows

X = np.random.default_rng(0).uniform(0, 10, 60).round(2)
LINES = [f"{'pq'[row % 2]},{x},{'ab'[int(x > 5)]}" for row, x in enumerate(X)]
CLEAN = "ward,x,y\n" + "\n".join(LINES) + "\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))


@pytest.fixture
def read(tmp_path):
    def read(content, name="table", **options):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ff.read_table(path, **{"label": "y", "test": 0.0} | options)

    return read


ARFF = "% Pumps\n@relation p\n@attribute ward {p,q}\n@attribute 'x' numeric\n@attribute y {a,b}\n@data\n"
R_TABLE = '"ward" "x" "y"\n' + "".join(f'"{row}" {line.replace(",", " ")}\n' for row, line in enumerate(LINES, 1))
SAVINGS = {
    "arff": ARFF + "\n".join(LINES),
    "arff with last commas": ARFF + "\n" + ",\n".join(LINES) + ",\n",
    "R's write.table": R_TABLE,
    "pandas with its index": FRAME.to_csv(),
    "JSON lines": FRAME.to_json(orient="records", lines=True),
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split")},
    **{f"total {word!r}": f"{CLEAN}{word},{X.sum():.2f},\n" for word in ("Total", "Gesamt", "合計", "")},
    "total and a footnote": f"{CLEAN}Total,{X.sum():.2f},\n,,\nSource: survey,,\n",
    "a very long cell": CLEAN.replace("p,", "p" + " " * 200_000 + ",", 1),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_another_saving_gives_the_clean_files_rows(read, name):
    assert read(SAVINGS[name]).fingerprint() == read(CLEAN).fingerprint()


def test_a_totals_row_of_a_regression_is_left_out_with_a_notice(read):
    clean = "x,y\n" + "".join(f"{x},{3 * x:.2f}\n" for x in X)
    data = read(f"{clean}{X.sum():.2f},{3 * X.sum():.2f}\n")
    assert data.fingerprint() == read(clean).fingerprint() and "row 62: it is a total" in data.describe()


@pytest.mark.parametrize("rows", [(9, 40), (9,)])
def test_stray_quotes_are_refused_with_their_row(read, rows):
    with pytest.raises(ff.InputError, match=r"row 11: .*stray quote"):
        read("ward,x,y\n" + "\n".join('"' * (row in rows) + line for row, line in enumerate(LINES)))


def test_names_are_text_and_a_merge_of_spellings_is_announced(read):
    names = ["1.1", "1.10", "aB3x", "Ab3X", "North", "north"]
    text = "site,x,y\n" + "".join(f"{names[row % 6]},{x},{names[row // 30]}\n" for row, x in enumerate(X))
    data = read(text, client="site")
    assert sorted(data.names) == sorted(names[:5]) and data.schema.classes == ["1.1", "1.10"]
    assert "'North = north'" in data.describe()


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "болен"), ("gbk", "生病")])
def test_another_code_page_gets_a_notice_and_can_be_named(read, encoding, word, tmp_path):
    content = CLEAN.replace(",a", f",{word}").encode(encoding)
    with pytest.warns(ff.RunWarning, match="not in UTF-8, and was read as Windows-1252"):
        read(content)
    assert word in read(content, encoding=encoding).schema.classes
    options = ("--encoding", encoding)
    cli("train", tmp_path / "table", "--label", "y", "--method", "fedavg", "--out", tmp_path / "run", *options)
    assert word in cli("predict", tmp_path / "run", tmp_path / "table", *options).stdout


@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.slow
def test_one_accent_at_the_very_end_shows_the_encoding(read, rows):
    with pytest.warns(ff.RunWarning, match="Windows-1252"):
        assert "café" in read((CLEAN + ("\n".join(LINES) + "\n") * rows + "p,1,café").encode("cp1252")).schema.classes


@pytest.mark.filterwarnings("error::frugalfed.RunWarning")
@pytest.mark.parametrize("word", ["a", "é", "É", "Ã", "ß€", "生病", "\x1b"])
def test_utf_8_is_read_with_no_notice(read, word):
    assert word in read(f"{CLEAN}p,1,{word}").schema.classes


def test_utf_16_is_read_whole(read):
    with pytest.warns(ff.RunWarning, match="(?i)utf-16"):
        assert read(CLEAN.encode("utf-16")).fingerprint() == read(CLEAN).fingerprint()


def test_masked_values_are_missing_and_byte_strings_are_text():
    labels, gaps = np.where(X > 5, "é".encode(), b"a"), X < 2
    masked = ff.read_table({"x": np.ma.array(np.where(gaps, -9999, X), mask=gaps), "y": labels}, "y")
    assert (
        masked.fingerprint()
        == ff.read_table({"x": np.where(gaps, np.nan, X), "y": np.where(X > 5, "é", "a")}, "y").fingerprint()
    )


def test_a_new_error_cell_is_missing_and_a_hidden_sheet_is_no_rival(read):
    with xlsxwriter.Workbook(plain := io.BytesIO()) as book:
        for sheet in (book.add_worksheet(), hidden := book.add_worksheet()):
            for number, row in enumerate([FRAME.columns, *FRAME.itertuples(index=False)]):
                sheet.write_row(number, 0, row)
            sheet.write_formula(1, 1, "=1/0", None, "#DIV/0!")
        hidden.hide()
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(edited := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"#DIV/0!", b"#SPILL!"))
    assert read(edited.getvalue()).fingerprint() == read(CLEAN.replace(f",{X[0]},", ",,", 1)).fingerprint()


def rows_or_refusal(path):
    try:
        return ff.read_table(path, "y", test=0.0).train_rows
    except ff.InputError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["csv", "excel", "parquet"])
def test_reading_after_a_fork_does_not_hang(kind, tmp_path):
    getattr(pl.read_csv(CLEAN.encode()), f"write_{kind}")(path := tmp_path / "table.xlsx")
    assert rows_or_refusal(path) == 60
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(rows_or_refusal, [path]).get(60)
    assert "spawn" in found if kind == "parquet" else found == 60


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_channels_in_different_units_get_their_own_scales(axes):
    windows = np.random.default_rng(0).normal(size=(300, 3, 8)) * np.array([[2], [1000], [0.01]])
    data = ff.read_table(windows.transpose(axes), np.arange(300) % 2)
    assert data.features.std(axis=0) == pytest.approx(1, abs=0.2) and "3 channels" in data.describe()


@pytest.mark.parametrize("method", [ff.FedRZO(), ff.FedAvg(batch_size=4, local_steps=2)])
@pytest.mark.parametrize("stream", [None, ff.Stream(slots=5, period=4, selector=ff.ODE())])
def test_many_categories_are_held_sparse_and_train_to_the_same_bits(method, stream, monkeypatch):
    rng = np.random.default_rng(0)
    table = {
        "kind": [f"k{kind}" for kind in rng.integers(40, size=600)],
        "x": np.where(rng.random(600) < 0.1, np.nan, np.sin(range(600))),
    }
    dense = ff.read_table(table, labels := rng.integers(2, size=600), clients=2)
    monkeypatch.setattr(encoder, "_MOST_DENSE_CELLS", 100)
    sparse = ff.read_table(table, labels, clients=2)
    assert isinstance(sparse.features, SparseRows) and sparse.features.matrix.nnz == 3 * sparse.train_rows
    assert sparse.fingerprint() == dense.fingerprint() and (sparse.features * 2).sum() == (dense.features * 2).sum()
    one, other = (ff.run(ff.Learning(data, ff.MLP(), stream=stream), method, 6) for data in (dense, sparse))
    assert sha(one) == sha(other) and one.summary["loss"] == pytest.approx(other.summary["loss"])
    assert one.model.probabilities(table) == pytest.approx(other.model.probabilities(table), abs=1e-6)


def test_a_carried_cell_stays_one_harmless_cell(read, tmp_path):
    ff.run(ff.Learning(read(CLEAN)), ff.FedAvg(), 2, out=tmp_path / "run")
    (tmp_path / "new").write_text(json.dumps({"note": "see\r=1+1\x1b[2J", "ward": "p", "x": 3}))
    printed = cli("predict", tmp_path / "run", tmp_path / "new", "--carry", "note").stdout
    assert [row[0] for row in csv.reader(io.StringIO(printed, newline=""))] == ["note", "see\n=1+1\ufffd[2J"]


def test_dotted_dates_follow_the_training_file_whatever_rows_come_with_them():
    days = np.arange(1, 29)
    rows = {"when": [f"01.{day:02}.2024" for day in days], "y": days + 0.5}
    model = ff.run(ff.Learning(ff.read_table(rows, "y", test=0)), ff.FedAvg(), 50).model
    assert model.predict([{"when": "01.09.2024"}]) == pytest.approx(9.5, abs=0.1)


def test_grouped_thousands_follow_the_training_file_where_no_separator_says_otherwise(tmp_path):
    (tmp_path / "a.csv").write_text("p;y\n" + "".join(f"{row}.120;{row},5\n" for row in [*range(1, 30)] * 2))
    (tmp_path / "b.csv").write_text("p\n5.120\n")
    model = ff.run(ff.Learning(ff.read_table(tmp_path / "a.csv", "y", test=0)), ff.FedAvg(), 50).model
    for rows in (tmp_path / "b.csv", [{"p": "5.120"}], [{"p": 5120}]):
        assert model.predict(rows) == pytest.approx(5.5, abs=0.1)


def test_dotted_dates_beside_month_first_ones_have_the_day_first():
    days = np.arange(1, 29)
    rows = {"us": ["01/25/2024", "01/26/2024"] * 14, "when": [f"{day:02}.01.2024" for day in days], "y": days + 0.5}
    model = ff.run(ff.Learning(ff.read_table(rows, "y", test=0)), ff.FedAvg(), 50).model
    assert model.predict([{"us": "01/25/2024", "when": "09.01.2024"}]) == pytest.approx(9.5, abs=0.1)


@pytest.mark.parametrize("level", [1, 9])
def test_clock_times_after_a_tab_are_not_libsvm_and_bzip2_has_levels(tmp_path, level):
    text = "y\tat\n" + "".join(f"{row % 2}\t12:{row:02}\n" for row in range(40))
    (tmp_path / "a.tsv.bz2").write_bytes(bz2.compress(text.encode(), level))
    assert ff.read_table(tmp_path / "a.tsv.bz2", "y", test=0, keep="at").train_rows == 40
