"""The NumPy twins have the compiled routines' bits."""

import numpy as np
import pytest

from frugalfed.kernels import compiled, plain

KEYS = [0, 77, -(2**63), 2**63 - 1, -123456789012345]


@pytest.mark.parametrize("key", KEYS)
def test_draws_and_replay(key):
    rng = np.random.default_rng(0)
    x, amounts = (
        rng.normal(size=2500).astype("f4"),
        (rng.normal(size=70) * 10.0 ** rng.integers(-8, 3, 70)).astype("f4"),
    )
    for name, arguments in [
        ("replay", (x, key, 2**32 - 9, amounts)),
        ("direction", (key, 3, 130, True, 99, 0.01)),
        ("batch_picks", (key, 5, 2**40, 1000, 32)),
        ("batch_picks", (key, 5, 1, 4, 32)),
        ("noise_key", (key, 2, 3)),
        ("uniforms", (key, np.array([0, 5, 2**33]))),
    ]:
        assert np.array_equal(getattr(plain, name)(*arguments), getattr(compiled, name)(*arguments)), name
