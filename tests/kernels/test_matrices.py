import numpy as np
import pytest

from frugalfed.kernels.matrices import add_outer, product


@pytest.mark.parametrize("count", [1, 4, 11])
@pytest.mark.parametrize("units", [1, 8, 10])
@pytest.mark.parametrize("width", [3, 128, 203])
def test_blocks_and_their_remainders_equal_numpy(count, units, width):
    rng = np.random.default_rng(0)
    rows, weights = (
        rng.normal(size=(count, width)).astype(np.float32),
        rng.normal(size=(units, width)).astype(np.float32),
    )
    out = np.empty((count, units), np.float32)
    product(rows, weights, out)
    np.testing.assert_allclose(out, rows @ weights.T, atol=1e-4)
    expected = weights + out.T @ rows
    add_outer(weights, out, rows, np.empty(0, np.int64))
    np.testing.assert_allclose(weights, expected, atol=1e-3)
