import numba
import numpy as np
import pytest
from scipy import stats
from support import threefry

from frugalfed.core.seeds import key_of
from frugalfed.kernels import random
from frugalfed.kernels.threefry import word_pair

NOTHING_AHEAD = np.empty(0, np.int64)
fill_normals = numba.njit(lambda *arguments: random.fill_normals(*arguments))
fill_signs = numba.njit(lambda *arguments: random.fill_signs(*arguments))
subkey = numba.njit(lambda *arguments: random.subkey(*arguments))
fill_batch = numba.njit(lambda *arguments: random.fill_batch(*arguments))
KNOWN_ANSWERS = [
    ((0, 0), (0, 0), {20: (0x6B200159, 0x99BA4EFE), 13: (0x9D1C5EC6, 0x8BD50731)}),
    ((2**32 - 1,) * 2, (2**32 - 1,) * 2, {20: (0x1CB996FC, 0xBB002BE7), 13: (0xFD36D048, 0x2D17272C)}),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), {20: (0xC4923A9C, 0x483DF7A0), 13: (0xBA3E4725, 0xF27D669E)}),
]


@pytest.mark.parametrize(("key", "counter", "answers"), KNOWN_ANSWERS)
def test_threefry_gives_the_known_answers_of_random123(key, counter, answers):
    key = int(np.array(key, "<u4").view("<i8")[0])
    assert {rounds: threefry(key, *counter, rounds) for rounds in answers} == answers
    joined = numba.njit(lambda key, first, second: word_pair(key, first, second))(key, *counter)
    assert divmod(joined % 2**64, 2**32)[::-1] == answers[20]


def test_normals_are_box_muller_of_the_generators_words():
    normals = np.empty(128 * 200, np.float32)
    fill_normals(-7, normals, NOTHING_AHEAD)
    words = (
        np.array([threefry(-7, i, 0, 13) for i in range(32 * 200)], np.uint32).reshape(200, 32, 2).transpose(0, 2, 1)
    )
    length = np.sqrt(-2 * np.log(((words & 0xFFFF) + 0.5) / 2**16))
    angle = ((words.astype(np.int32) >> 17) + 0.5) * np.pi / 2**15
    expected = np.hstack([length * np.cos(angle) * (1 - 2.0 * (words >> 16 & 1)), length * np.sin(angle)])
    np.testing.assert_allclose(normals, expected.ravel(), atol=7e-4)
    assert normals.all()


def test_signs_are_the_generators_bits():
    signs = np.empty(64 * 70, np.float32)
    fill_signs(-7, signs)
    bits = [word >> bit & 1 for counter in range(70) for word in threefry(-7, counter, 0) for bit in range(32)]
    assert np.array_equal(signs, 1 - 2 * np.array(bits))


def test_normals_are_normal():
    normals = np.empty(1 << 18, np.float32)
    fill_normals(1, normals, NOTHING_AHEAD)
    assert stats.kstest(normals, "norm").pvalue > 0.01
    assert stats.kurtosis(normals) == pytest.approx(0, abs=0.04)
    # Neighbours, and the four that share a counter, are unrelated in value and in size.
    for values in (normals, np.abs(normals)):
        assert all(abs(np.corrcoef(values[gap:], values[:-gap])[0, 1]) < 0.008 for gap in (1, 2, 32, 64, 96, 128))


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("size", [1, 3, 70])
def test_directions_have_the_radius_and_no_favourite_side(size, signs):
    drawn = np.array([random.direction(5, 2, number, signs, size, 0.5) for number in range(6000)])
    np.testing.assert_allclose(np.linalg.norm(drawn, axis=1), 0.5)
    unit = drawn * np.sqrt(size) / 0.5
    np.testing.assert_allclose(unit.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(unit.T @ unit / len(unit), np.eye(size), atol=0.08)
    assert np.allclose(np.abs(unit), 1) == (signs or size == 1)


def test_a_coordinate_on_the_sphere_in_three_dimensions_is_uniform():
    heights = [random.direction(0, 0, number, False, 3, 1.0)[2] for number in range(5000)]
    assert stats.kstest(heights, "uniform", (-1, 2)).pvalue > 0.01


def test_every_part_of_an_address_changes_the_stream():
    keys = [key_of(seed, name) for seed in (1, 11) for name in ("1", "11")]
    streams = {subkey(key, r, p, n) for key in keys for r in (0, 1) for p in (1, 2) for n in (0, 1, 1 << 40)}
    assert len(streams) == 48


def test_batches_are_uniform_or_else_everything():
    picks = np.empty(6, np.int64)
    counts = np.zeros(7)
    for number in range(2000):
        fill_batch(3, 0, number, 7, picks)
        counts += np.bincount(picks, minlength=7)
    assert stats.chisquare(counts).pvalue > 0.01
    fill_batch(3, 0, 0, 6, picks)
    assert picks.tolist() == list(range(6))
