"""The keys, seeds and masks of `masked.py`, and the words that they are added to. `cryptography` does the work."""

from functools import lru_cache
from typing import Any

import numpy as np

from frugalfed.aggregation.base import OWN
from frugalfed.core.extras import optional
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload

# Values are multiples of 2⁻³⁰ in 64-bit words, and each is kept small enough that the cohort's sum fits.
UNIT = 2.0**30
ROOM = 2.0**62
# The bytes of a mask's seed, and of a public key.
SEED = 16
KEY = 32
# In a reply: the masked weight, and the client's own seed sealed for each peer.
WEIGHT = OWN + "w"
SEALED = OWN + "s"
# In a request's extras: the cohort's public keys, and the request's random number.
PEERS = OWN + "peers"
NONCE = OWN + "nonce"
# The kinds of request: for a public key, for a client's word on who uploaded, and for its seeds.
ASK_KEY = OWN + "key"
ASK_TO_AGREE = OWN + "agree"
ASK_TO_OPEN = OWN + "open"


def _x25519() -> Any:
    return optional("cryptography.hazmat.primitives.asymmetric.x25519", "privacy", "Masking")


@lru_cache(4096)
def _private_key(key: bytes) -> Any:
    return _x25519().X25519PrivateKey.from_private_bytes(Secret(key).child("key exchange").key)


def public_key(secret: Secret) -> Array:
    return np.frombuffer(_private_key(secret.key).public_key().public_bytes_raw(), np.uint8)


@lru_cache(2**16)
def agreed(key: bytes, peer: bytes) -> Secret:
    return Secret(_private_key(key).exchange(_x25519().X25519PublicKey.from_public_bytes(peer)))


def can_agree(key: Array) -> bool:
    """A few keys agree on nothing, and would make every peer fail."""
    try:
        return bool(agreed(bytes(KEY), key.tobytes()))
    except ValueError:
        return False


def seed_of(secret: Secret, *purposes: Any) -> Array:
    return np.frombuffer(secret.child(*purposes).key[:SEED], np.uint8)


def mask(seed: Array, size: int) -> Array:
    """AES in counter mode. A seed is used for one request only."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    return np.frombuffer(
        Cipher(algorithms.AES(seed.tobytes()), modes.CTR(bytes(16))).encryptor().update(bytes(8 * size)), "<u8"
    )


def signed(words: Array, place: int, peer: int) -> Array:
    return words if place < peer else -words


def joined(payload: Payload) -> Array:
    return np.concatenate([np.ravel(payload[name]) for name in sorted(payload)])


def split(vector: Array, like: Payload) -> Payload:
    names = sorted(like)
    parts = np.split(vector, np.cumsum([np.size(like[name]) for name in names])[:-1])
    return {name: part.reshape(np.shape(like[name])) for name, part in zip(names, parts, strict=True)}


def is_array(value: Any, shape: tuple[int, ...], dtype: type = np.uint8) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype == dtype
