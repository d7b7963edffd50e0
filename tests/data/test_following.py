"""A followed file gives each line once, through rotations and restarts."""

import os
import random

import pytest

import frugalfed as ff
from frugalfed.io import following
from frugalfed.io.following import FollowedFile


class Log:
    """A file, its writer and a reader that starts anew for each look. Each change has a later time."""

    def __init__(self, folder):
        self.path = folder / "log.csv"
        self.place = following.Place()
        self.clock = 10**18
        self.write("u,y\n")

    def write(self, text, path=None):
        with (path or self.path).open("a", newline="") as file:
            file.write(text)
        self.clock += 10**9
        os.utime(path or self.path, ns=(self.clock, self.clock))

    def lines(self, most=100):
        reader = FollowedFile(self.path, waits=False)
        reader.place = self.place
        rows = []
        for _, line in zip(range(most), reader, strict=False):
            # As a device does, it notes its place after each row.
            if line.strip() not in (b"u,y", b""):
                rows.append(line.decode().strip())
                self.place = reader.place
        return rows

    def rotate(self, style):
        """As logrotate does with numbers, with dates, and with `copytruncate`."""
        folder = self.path.parent
        if style == "dated":
            self.path.rename(folder / f"log-{self.clock}.csv")
        else:
            for number in range(len(list(folder.iterdir())) - 1, 0, -1):
                (folder / f"log.csv.{number}").rename(folder / f"log.csv.{number + 1}")
            if style == "copied":
                self.write(self.path.read_text(), folder / "log.csv.1")
                os.truncate(self.path, 0)
            else:
                self.path.rename(folder / "log.csv.1")
        self.write("u,y\n")


@pytest.mark.parametrize("style", ["numbered", "dated", "copied"])
@pytest.mark.parametrize("seed", range(5))
def test_each_line_comes_once_whatever_happens_between_two_looks(style, seed, tmp_path):
    rng = random.Random(seed)
    log = Log(tmp_path)
    log.write("0,a\n")
    written = ["0,a"]
    seen = log.lines()
    for number in range(1, 200):
        if rng.random() < 0.1:
            log.rotate(style)
        written.append(f"{number},a")
        log.write(written[-1] + rng.choice(["\n", "\r\n"]) * (style != "copied") + "\n" * (style == "copied"))
        if rng.random() < 0.15:
            seen += log.lines(rng.randint(2, 20))
    assert seen + log.lines(1000) == written


def test_half_a_line_waits_until_it_is_whole_or_its_file_is_rotated(tmp_path):
    log = Log(tmp_path)
    log.write("1,a\n2,")
    assert log.lines() == ["1,a"]
    log.write("bb\n3,c")
    assert log.lines() == ["2,bb"]
    log.rotate("numbered")
    log.write("4,d\n")
    assert log.lines() == ["3,c", "4,d"]


def test_the_old_file_is_read_until_its_writer_has_gone_on_to_the_new_one(tmp_path):
    log = Log(tmp_path)
    log.write("1,a\n")
    assert log.lines() == ["1,a"]
    old = log.path.rename(tmp_path / "log.csv.1")
    log.path.touch()
    log.write("2,b\n", old)
    assert log.lines() == ["2,b"]
    log.write("3,c\n", old)
    log.write("4,d\n")
    assert log.lines() == ["3,c", "4,d"]


def test_a_neighbour_is_not_taken_for_a_rotated_file(tmp_path):
    log = Log(tmp_path)
    log.write("1,a\n")
    assert log.lines() == ["1,a"]
    log.rotate("numbered")
    log.write("u,y\n9,z\n", tmp_path / "log-2.csv")
    log.write("2,b\n")
    assert log.lines() == ["2,b"]


def test_a_file_that_is_saved_anew_with_more_rows_gives_only_those(tmp_path):
    log = Log(tmp_path)
    log.write("1,a\n")
    assert log.lines() == ["1,a"]
    log.write("u,y\n1,a\n2,b\n", tmp_path / "new")
    (tmp_path / "new").replace(log.path)
    assert log.lines() == ["2,b"]


def test_a_file_that_has_gone_is_pointed_out(tmp_path):
    log = Log(tmp_path)
    log.write("1,a\n")
    log.lines()
    log.path.write_text("")
    log.write("u,y\n5,e\n")
    with pytest.warns(ff.RunWarning, match="may have been missed"):
        assert log.lines() == ["5,e"]


def test_an_overlong_line_is_one_bad_line(tmp_path):
    log = Log(tmp_path)
    log.write("1,a\n" + "9" * (2**23 + 5) + ",b\n2,c\n")
    assert log.lines() == ["1,a", "\x00", "2,c"]


def test_the_file_is_not_held_open_between_reads(tmp_path):
    psutil = pytest.importorskip("psutil")
    reader = FollowedFile(Log(tmp_path).path)
    assert next(reader) == b"u,y\n"
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


@pytest.mark.parametrize(
    ("own", "rotated", "other"),
    [
        ("pump1.csv", "pump1.csv.1", "pump12.csv.1"),
        ("pump.1.csv", "pump.1.csv.1", "pump.2.csv.1"),
        ("pump1.csv", "pump1-20260101.csv", "pump12-20260101.csv"),
    ],
)
def test_another_sensors_file_is_not_taken_for_a_rotation(own, rotated, other, tmp_path):
    log = Log(tmp_path)
    log.path = log.path.rename(tmp_path / own)
    log.write("1,a\n")
    assert log.lines() == ["1,a"]
    log.path.rename(tmp_path / rotated)
    log.write("u,y\n9,other\n", tmp_path / other)
    log.write("u,y\n2,a\n")
    assert log.lines() == ["2,a"]
