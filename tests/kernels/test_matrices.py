import numba
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from frugalfed.kernels.matrices import add_product, product
from frugalfed.kernels.vectors import add_scaled, dot, exponentiate

added = numba.njit(lambda *arguments: add_product(*arguments, np.empty(0, np.int64)))


@numba.njit
def products(rows, weights):
    out = np.empty((len(rows), len(weights)), np.float32)
    product(rows, weights, out)
    return out


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("count", [1, 2, 4, 9, 11])
@pytest.mark.parametrize("units", [1, 8, 10])
@pytest.mark.parametrize("width", [3, 128, 203])
def test_tiles_and_their_edges_equal_numpy(count, units, width):
    rows, weights = normal(count, width), normal(units, width)
    np.testing.assert_allclose(out := products(rows, weights), rows @ weights.T, atol=1e-4)
    for target, transposed, right in ((weights, True, rows), (rows, False, weights)):
        room = np.vstack([target, target[:1]])
        added(room[:-1], out, transposed, right)
        np.testing.assert_allclose(room[:-1], target + (out.T if transposed else out) @ right, atol=2e-3)
        assert np.array_equal(room[-1], target[0])


@numba.njit
def _vector_loops(a, b, out):
    add_scaled(out, a, 0.5, b)
    return dot(a, b)


@pytest.mark.parametrize("size", [0, 1, 15, 16, 64, 203])
def test_vector_loops_stop_at_their_length(size):
    a, b, out = normal(size), normal(size + 70), np.full(size + 70, 7, np.float32)
    b[size:] = np.nan
    assert _vector_loops(a, b, out) == pytest.approx(a @ b[:size], abs=1e-4)
    assert out == pytest.approx(np.append(a + b[:size] / 2, [7] * 70), abs=1e-6)


def test_exponentials_have_a_floats_precision_and_keep_nan():
    compiled = numba.njit(lambda matrix: exponentiate(matrix, 0))
    for width in (2, 10, 16, 77):
        logits = 8 * normal(2, width)
        top, mass = compiled(shares := logits.copy())
        assert top + np.log(mass) == pytest.approx(logsumexp(logits[0].astype(float)), abs=5e-7)
        assert shares[0] / mass == pytest.approx(softmax(logits[0].astype(float)), rel=5e-6, abs=1e-25)
        assert np.array_equal(shares[1], logits[1])
        for bad in (np.nan, np.inf):
            logits[0, -1] = bad
            assert np.isnan(compiled(logits.copy())[1])
