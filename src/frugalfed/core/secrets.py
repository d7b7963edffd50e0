"""Random numbers that the seed must not give away. They are SHAKE-256 output under a key from the operating system."""

import hashlib
import math
import os
from typing import Any

import numpy as np

from frugalfed.core.types import Array

KEY_BYTES = 32


class Secret:
    """A key. The same key and purposes give the same numbers, so that a value is never released under two noises."""

    def __init__(self, key: bytes | None = None) -> None:
        self.key = os.urandom(KEY_BYTES) if key is None else key

    def child(self, *purposes: Any) -> "Secret":
        digest = hashlib.shake_256(self.key)
        for purpose in purposes:
            part = purpose.tobytes() if isinstance(purpose, np.ndarray) else str(purpose).encode(errors="surrogatepass")
            digest.update(len(part).to_bytes(8, "little") + part)
        return Secret(digest.digest(KEY_BYTES))

    def words(self, count: int) -> Array:
        return np.frombuffer(hashlib.shake_256(b"words" + self.key).digest(8 * count), "<u8")

    def uniforms(self, count: int) -> Array:
        return ((self.words(count) >> np.uint64(12)) + 0.5) / 2.0**52

    def normals(self, shape: tuple[int, ...]) -> Array:
        from scipy.special import ndtri

        return ndtri(self.uniforms(math.prod(shape))).reshape(shape)
