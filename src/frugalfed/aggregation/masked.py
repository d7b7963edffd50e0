"""Sums in which nobody sees one client's part: the double masking of Bonawitz et al. (2017), with one key set-up.

Each pair of clients agrees on a key by X25519. For each request, a client adds a mask for each peer, which that peer
subtracts, and a mask of its own. The server then says who uploaded. Those clients give their own masks' seeds, and the
seeds that they shared with the rest. So the upload of a client that was given up for lost stays under its own mask.
In place of the paper's secret shares, a client's own seed is left with each peer, sealed under their pair's key.
"""

import os
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from frugalfed.aggregation.base import OWN, Gathering, Update
from frugalfed.aggregation.mean import Mean
from frugalfed.core import checks
from frugalfed.core.errors import InputError, NoReplies
from frugalfed.core.extras import optional
from frugalfed.core.messages import Reply, Request
from frugalfed.core.needs import Needs
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State

# Values are multiples of 2⁻³⁰ in 64-bit words, and each is kept small enough that the cohort's sum fits.
_UNIT = 2.0**30
_ROOM = 2.0**62
# The bytes of a mask's seed, and of a public key.
_SEED = 16
_KEY = 32
# In a reply: the masked weight, and the client's own seed sealed for each peer.
_WEIGHT = OWN + "w"
_SEALED = OWN + "s"
# In a request's extras: the cohort's public keys, and the request's random number.
_PEERS = OWN + "peers"
_NONCE = OWN + "nonce"


def _x25519() -> Any:
    return optional("cryptography.hazmat.primitives.asymmetric.x25519", "privacy", "Masking")


@lru_cache(4096)
def _private_key(key: bytes) -> Any:
    return _x25519().X25519PrivateKey.from_private_bytes(Secret(key).child("key exchange").key)


def _public_key(secret: Secret) -> Array:
    return np.frombuffer(_private_key(secret.key).public_key().public_bytes_raw(), np.uint8)


@lru_cache(2**16)
def _agreed(key: bytes, peer: bytes) -> Secret:
    return Secret(_private_key(key).exchange(_x25519().X25519PublicKey.from_public_bytes(peer)))


def _seed(secret: Secret, *purposes: Any) -> Array:
    return np.frombuffer(secret.child(*purposes).key[:_SEED], np.uint8)


def _mask(seed: Array, size: int) -> Array:
    """AES in counter mode. A seed is used for one request only."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    return np.frombuffer(
        Cipher(algorithms.AES(seed.tobytes()), modes.CTR(bytes(16))).encryptor().update(bytes(8 * size)), "<u8"
    )


def _signed(mask: Array, place: int, peer: int) -> Array:
    return mask if place < peer else -mask


def _joined(payload: Payload) -> Array:
    return np.concatenate([np.ravel(payload[name]) for name in sorted(payload)])


def _split(vector: Array, like: Payload) -> Payload:
    names = sorted(like)
    parts = np.split(vector, np.cumsum([np.size(like[name]) for name in names])[:-1])
    return {name: part.reshape(np.shape(like[name])) for name, part in zip(names, parts, strict=True)}


@dataclass(frozen=True, kw_only=True)
class Masked(Mean):
    """The weighted mean, from sums in which neither the server nor the broker sees one client's reply or weight.

    docs/privacy.md says whom one must still trust. Where a method asks for each reply, it gets the mean.

    Args:
        least: The fewest clients whose sum may be opened. A round with fewer is skipped.
    """

    least: int = 3

    def __post_init__(self) -> None:
        checks.whole("least", self.least, 3)

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(least_cohort=self.least, only_sums=True)

    def contribute(self, update: Update) -> Update:
        if _PEERS not in update.request.extras:
            raise InputError("The server asked for a reply without masks, in a run that promised them.")
        peers = update.request.extras[_PEERS]
        nonce = update.request.extras[_NONCE]
        secret = update.secret
        places = np.flatnonzero((peers == _public_key(secret)).all(axis=1))
        if len(places) != 1 or len(peers) < self.least:
            # The server has an old key of this client's, and asks for the new one.
            return update._replace(payload={}, weight=1.0)
        entries: Payload = {
            name: update.weight * np.asarray(update.change(name), np.float64) for name in update.payload
        }
        entries[_WEIGHT] = np.float64(update.weight)
        scaled = _joined(entries) * _UNIT
        if not abs(scaled).max() < _ROOM / len(peers):
            return update._replace(payload={_WEIGHT: np.nan}, weight=1.0)
        place = int(places[0])
        own_seed = _seed(secret, "own mask", nonce)
        words = np.rint(scaled).astype(np.int64).view(np.uint64) + _mask(own_seed, scaled.size)
        sealed = []
        pairs = {
            peer: _agreed(secret.key, key.tobytes()).child(nonce) for peer, key in enumerate(peers) if peer != place
        }
        for peer, pair in pairs.items():
            words += _signed(_mask(_seed(pair, "mask"), words.size), place, peer)
            sealed.append(own_seed ^ _seed(pair, "seal", place))
        update.memory.update(nonce=nonce, own=own_seed, pairs=pairs, uploaded=None)
        return update._replace(payload=_split(words, entries) | {_SEALED: np.array(sealed)}, weight=1.0)

    def answer(self, request: Request, secret: Secret, memory: State) -> Payload:
        """A client believes one list of who uploaded, so that it never gives away both of a peer's masks."""
        if request.kind == OWN + "key":
            return {"key": _public_key(secret)}
        work = request.payload
        pairs = memory.get("pairs")
        if not pairs or not np.array_equal(work["nonce"], memory["nonce"]):
            return {}
        if memory["uploaded"] is None:
            memory["uploaded"] = work["uploaded"]
        uploaded = memory["uploaded"]
        if uploaded.sum() < self.least or uploaded.sum() != 1 + uploaded[list(pairs)].sum():
            return {}
        if "sealed" in work:
            seals = [_seed(pairs[peer], "seal", peer) * uploaded[peer] for peer in work["silent"].tolist()]
            return {"seeds": work["sealed"] ^ np.array(seals)}
        return {
            "seeds": np.array(
                [memory["own"], *(_seed(pair, "mask") for peer, pair in pairs.items() if not uploaded[peer])]
            )
        }

    def gather(self, gathering: Gathering) -> dict[int, Reply]:
        keys = gathering.cache.setdefault("public keys", {})
        if new := [client for client in gathering.clients if client not in keys]:
            for client, reply in gathering.ask(OWN + "key", new, {}).items():
                if _is(reply.payload.get("key"), (_KEY,)) and _can_agree(reply.payload["key"]):
                    keys[client] = reply.payload["key"]
        cohort = [client for client in gathering.clients if client in keys]
        nonce = np.frombuffer(os.urandom(_SEED), np.uint8)
        if len(cohort) < self.least:
            raise NoReplies
        replies = dict(gathering.send(cohort, {_PEERS: np.array([keys[client] for client in cohort]), _NONCE: nonce}))
        for client in [client for client, reply in replies.items() if reply.weight > 0 and not reply.payload]:
            del keys[client], replies[client]
        uploads = _well_formed(
            {place: replies[client].payload for place, client in enumerate(cohort) if client in replies}, len(cohort)
        )
        faulty = {client: reply for client, reply in replies.items() if cohort.index(client) not in uploads}
        for reply in faulty.values():
            reply.payload = {_WEIGHT: np.nan}
        if len(uploads) < self.least:
            return faulty
        like = {name: words for name, words in next(iter(uploads.values())).items() if name != _SEALED}
        total = sum(_joined({name: upload[name] for name in like}) for upload in uploads.values())
        total = _unmasked(total, uploads, cohort, nonce, gathering)
        means = _means(_split(total.view(np.int64) / _UNIT, like), gathering)
        for place in uploads:
            replies[cohort[place]].payload = means
        return replies


def _is(value: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype == np.uint8


def _can_agree(key: Array) -> bool:
    """A few keys agree on nothing, and would make every peer fail."""
    try:
        return bool(_agreed(bytes(_KEY), key.tobytes()))
    except ValueError:
        return False


def _well_formed(uploads: dict[int, Payload], cohort: int) -> dict[int, Payload]:
    """Those with the commonest entries and shapes."""
    layouts = {
        place: tuple(sorted((name, np.shape(value)) for name, value in upload.items()))
        for place, upload in uploads.items()
        if _is(upload.get(_SEALED), (cohort - 1, _SEED)) and _WEIGHT in upload
        if all(name == _SEALED or getattr(value, "dtype", None) == np.uint64 for name, value in upload.items())
    }
    usual = [layout for layout, _ in Counter(layouts.values()).most_common(1)]
    return {place: uploads[place] for place, layout in layouts.items() if layout in usual}


def _unmasked(total: Any, uploads: dict[int, Payload], cohort: list[int], nonce: Array, gathering: Gathering) -> Array:
    uploaded = np.isin(np.arange(len(cohort)), list(uploads))
    work = {"nonce": nonce, "uploaded": uploaded}
    lost = np.flatnonzero(~uploaded).tolist()
    replies = gathering.ask(OWN + "open", [cohort[place] for place in uploads], work)
    seeds = {place: replies[cohort[place]].payload.get("seeds") for place in uploads if cohort[place] in replies}
    disclosed: dict[int, Any] = {place: sent for place, sent in seeds.items() if _is(sent, (1 + len(lost), _SEED))}
    for place, (own_seed, *shared) in disclosed.items():
        total = total - _mask(own_seed, total.size)
        for peer, seed in zip(lost, shared, strict=True):
            total -= _signed(_mask(seed, total.size), place, peer)
    if silent := [place for place in uploads if place not in disclosed]:
        # Nobody else has the seed that a silent client shared with a lost one.
        if lost or not disclosed:
            raise NoReplies
        helper = min(disclosed)
        sealed = np.array([uploads[place][_SEALED][helper - (helper > place)] for place in silent])
        reply = gathering.ask(OWN + "open", [cohort[helper]], work | {"silent": np.array(silent), "sealed": sealed})
        if not reply or not _is(opened := reply[cohort[helper]].payload.get("seeds"), sealed.shape):
            raise NoReplies
        total = total - sum(_mask(seed, total.size) for seed in np.asarray(opened))
    return total


def _means(sums: Payload, gathering: Gathering) -> Payload:
    weight = sums.pop(_WEIGHT)
    means = {}
    if not weight > 0:
        raise NoReplies
    for name, total in sums.items():
        like = gathering.expect.get(name, gathering.sent.get(name))
        mean = gathering.sent.get(name, 0) + total / weight
        means[name] = mean if mean.ndim else float(mean)
        if isinstance(like, np.ndarray) and like.dtype.kind == "f":
            means[name] = np.asarray(mean, like.dtype)
    return means
