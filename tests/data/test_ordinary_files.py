import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from support import cli

import frugalfed as ff
from frugalfed.io.dates import seconds
from frugalfed.io.sources import Wanted, read_source

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "site": np.repeat(["a", "b"], 30),
        "age": RNG.integers(20, 90, 60) * 1.0,
        "dose": [np.nan, *RNG.normal(size=59).round(2)],
        "ward": RNG.choice(["icu", "general"], 60),
        "ill": RNG.choice(["no", "yes"], 60),
    }
)


def read(source, **options):
    return ff.read_table(source, "ill", "site", **options)


def inputs(table, **options):
    return [column.name for column in ff.read_table(table | {"y": np.sin(range(240))}, "y", **options).schema.columns]


@pytest.mark.parametrize("clients", [1, 10, 60])
@pytest.mark.parametrize(
    ("name", "cells", "used"),
    [
        ("alter", (RNG.integers(50, 70, 20)[:, None] + np.arange(12)).ravel(), True),
        ("nth", np.tile(np.arange(1, 25), 10), True),
        ("jahr", np.arange(1801, 2041), True),
        ("cycle", np.arange(240), True),
        ("n", np.arange(240), False),
        ("case", np.arange(240) + 5001, False),
    ],
)
def test_only_a_row_number_is_left_out_as_one(name, cells, used, clients):
    assert (name in inputs({"x": np.cos(range(240)), name: cells}, clients=clients)) == used


def test_a_count_that_begins_again_at_each_site_is_a_row_number_and_an_age_is_not():
    site, steps = np.arange(240) // 30, np.arange(240) % 30
    assert inputs({"site": site, "n": steps + 1, "alter": 40 + site + steps}, client="site") == ["alter"]


def test_a_declared_type_wins(tmp_path):
    codes = pd.Categorical([None, *RNG.integers(1, 4, 59)])
    enum = pl.Series([str(code) if code == code else None for code in codes], dtype=pl.Enum(["1", "2", "3"]))
    polars = pl.DataFrame(FRAME.to_dict("list")).with_columns(ward=enum)
    polars.write_parquet(tmp_path / "table.parquet")
    wanted = read(FRAME.assign(ward=codes.astype(float)), categorical="ward").fingerprint()
    for source in (FRAME.assign(ward=codes), polars, tmp_path / "table.parquet"):
        assert read(source).fingerprint() == wanted
    assert ff.read_table(FRAME.assign(age=pd.Categorical(FRAME.age)), "age", drop="ill", test=0).classes > 20


@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize("odd", [['"Open'], ['"Open', 'Shut"'], ['"Great" film', '"All of it"'], ['"One', '"Two']])
def test_quotes_that_enclose_nothing_are_text(separator, odd, tmp_path):
    texts = [f"Film {k}, I thought." for k in range(150)]
    texts[20 : 20 + 110 * len(odd) : 110] = odd
    (path := tmp_path / "reviews").write_text("".join(f"{text}{separator}y\n" for text in ["review", *texts]))
    assert read_source(path, Wanted(["y"])).columns["review"].tolist() == texts


def test_quotes_that_enclose_a_cell_still_do(tmp_path):
    texts = ['say "so"', "two\nlines", "a\ttab", "plain"]
    for some in (texts, texts[:1]):
        pd.DataFrame({"review": some, "n": 1}).to_csv(path := tmp_path / "reviews.tsv", sep="\t", index=False)
        assert read_source(path, Wanted(["n"])).columns["review"].tolist() == some


@pytest.mark.parametrize(("separator", "word"), [(",", "word "), ("\t", "a,"), (",", "a|")])
@pytest.mark.parametrize("row", [0, 3])
def test_a_long_cell_among_the_first_rows(separator, word, row, tmp_path):
    frame = FRAME.assign(note="short")
    frame.loc[row, "note"] = word * 110_000
    frame.to_csv(path := tmp_path / "notes.csv", sep=separator, index=False)
    assert read(path, drop="note").fingerprint() == read(FRAME).fingerprint()


@pytest.mark.parametrize("units", [[",years,mg,,"], ["name,years,mg,name,", ",,Avg,,"], ["", ",[a],[mg],,"]])
def test_a_loggers_rows_between_the_names_and_the_data(units, tmp_path):
    header, *rows = FRAME.to_csv(index=False).splitlines()
    (path := tmp_path / "log.dat").write_text("\n".join(['"TOA5","station","CR1000"', header, *units, *rows]))
    pl.DataFrame([line.split(",") for line in [header, *filter(None, units), *rows]], orient="row").write_excel(
        tmp_path / "log.xlsx", include_header=False
    )
    for source in (path, tmp_path / "log.xlsx"):
        assert (
            read(source).fingerprint() == read(FRAME).fingerprint() and "of units or remarks" in read(source).describe()
        )


def test_one_stray_word_in_the_first_row_is_not_a_unit(tmp_path):
    FRAME.assign(age=["old", *FRAME.age[1:]]).to_csv(path := tmp_path / "table.csv", index=False)
    with pytest.raises(ff.InputError, match="row 2: column 'age'"):
        read(path)


@pytest.mark.parametrize(("column", "options"), [("site", {}), ("age", {"time": "age"})])
def test_one_blank_site_or_time_costs_one_row(column, options):
    frame = FRAME.copy()
    frame.loc[4, column] = None
    data = read(frame, **options)
    assert data.fingerprint() == read(FRAME.drop(4), **options).fingerprint() and "Left out 1 row" in data.describe()


WRITERS = {
    "old.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "new.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "plain.sav": pyreadstat.write_sav,
    "packed.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "five.xpt": lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=5),
    "eight.xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_of_stata_spss_and_sas(name, tmp_path, monkeypatch):
    frame = FRAME.assign(seen=[datetime.datetime(2024, 1, 1 + k % 28) for k in range(60)])
    WRITERS[name](frame, path := tmp_path / name)
    assert read(path).fingerprint() == read(frame).fingerprint()
    (tmp_path / "cut").write_bytes(path.read_bytes()[:150])
    with pytest.raises(ff.InputError, match="cannot be read as a S"):
        read(tmp_path / "cut")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ff.InputError, match=r"Reading the S\w+ file .* needs the extra 'stats'"):
        read(path)


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels_make_categories(write, tmp_path):
    coded = FRAME.assign(ward=np.where(FRAME.ward == "icu", 1, 2))
    labels = {"ward": {1: "icu", 2: "general"}, "age": {int(FRAME.age[0]): "refused"}}
    write(coded, path := tmp_path / "trial", variable_value_labels=labels)
    assert read(path).fingerprint() == read(FRAME).fingerprint() and "=refused" in read(path).describe()


def test_a_year_of_four_digits_keeps_its_century():
    assert seconds("0001-01-01", False) == (datetime.datetime(1, 1, 1) - datetime.datetime(1970, 1, 1)).total_seconds()
    assert seconds("01/02/03", True) == seconds("2003-02-01", False)
    seen = ["0001-01-01", *(f"2024-01-{1 + k % 28:02}" for k in range(59))]
    assert "has the date '0001-01-01'" in read(FRAME.assign(seen=seen)).describe()


def test_text_in_another_encoding_names_the_option_and_a_stray_byte_is_found(tmp_path):
    text = FRAME.to_csv(index=False).replace("icu", "реанимация")
    (path := tmp_path / "table.csv").write_bytes(text.encode("cp1251"))
    with pytest.warns(ff.RunWarning, match="--encoding"):
        read(path)
    path.write_bytes(text.encode().replace(b"general", b"gen\xe9ral", 1))
    assert "has no byte 0xe9, which follows" in cli("train", path, "--label", "ill", "--encoding", "utf-8").stderr


@pytest.mark.slow
def test_a_fork_of_a_process_that_used_polars_itself_does_not_hang(tmp_path):
    program = f"""
import multiprocessing, signal, frugalfed as ff, polars as pl
pl.DataFrame({{"a": range(9999), "y": 1}}).group_by("a").len().write_parquet(path := {str(tmp_path / "a")!r})
def child():
    signal.alarm(60)
    ff.read_table(path, "len")
multiprocessing.get_context("fork").Process(target=child).start()
"""
    assert "spawn" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


@pytest.mark.slow
def test_a_stream_keeps_what_its_rows_have_shown(tmp_path):
    days = [f"2024-{month:02}-{day:02}" for month in range(1, 13) for day in (3, 25)]
    table = {"day": days, "load": np.arange(24) * 0.7 + 1, "y": np.arange(24) + np.sin(range(24))}
    ff.run(ff.Learning(ff.read_table(table, "y", task="regress", clients=1)), ff.FedAvg(step_size=0.1), 3, out=tmp_path)
    (path := tmp_path / "new.csv").write_text("day;load\n25/03/2024;1,5\n01/02/2024;1,250\n03/04/2024;2\n")
    command = [sys.executable, "-m", "frugalfed", "predict", tmp_path, "-"]
    streamed = subprocess.run(command, input=path.read_text(), capture_output=True, text=True).stdout.split()
    assert list(map(float, streamed[1:])) == pytest.approx(ff.load(tmp_path).predict(path).tolist(), rel=1e-5)
