"""Random numbers that follow from the seed."""

import hashlib

import numpy as np


def key_of(*parts: object) -> int:
    """A 64-bit key for a seed and the names that go with it."""
    text = "\x1f".join([str(part) for part in parts]).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little", signed=True)


def generator(*parts: object) -> np.random.Generator:
    """A Philox generator, for the draws that no hot loop makes."""
    return np.random.Generator(np.random.Philox(key_of(*parts) % 2**64))
