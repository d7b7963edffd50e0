"""Whatever happens to the cache's files, a kernel never gets code that was compiled for other arguments."""

from pathlib import Path

import numpy as np
import pytest

from frugalfed.kernels import compiling

FLOATS = np.array([1.5])
INTEGERS = np.array([[3]], np.int8)


def doubled_first(values):
    return 2 * values.flat[0]


def in_a_new_process(*arguments):
    """The results, and how many of them came from cached code."""
    kernel = compiling.kernel(doubled_first)
    return [kernel(values) for values in arguments], sum(kernel.stats.cache_hits.values())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "_FOLDER", tmp_path)


def test_damage_and_then_a_failed_write_leave_nothing_wrong(tmp_path, monkeypatch):
    def full(path, target):
        raise OSError("no space left")

    in_a_new_process(FLOATS)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        assert in_a_new_process(INTEGERS, FLOATS) == ([6, 3], 0)
    assert list(tmp_path.iterdir()) == [file]
    assert in_a_new_process(INTEGERS, FLOATS) == ([6, 3], 0)
    assert in_a_new_process(FLOATS, INTEGERS) == ([3, 6], 2)


def test_code_under_another_s_name_is_not_used(tmp_path):
    in_a_new_process(FLOATS, INTEGERS)
    first, second = tmp_path.iterdir()
    first.write_bytes(second.read_bytes())
    assert in_a_new_process(FLOATS, INTEGERS) == ([3, 6], 1)
