"""Sums in which nobody sees one client's part: the double masking of Bonawitz et al. (2017), with one key set-up.

Each pair of clients agrees on a key by X25519. For each request, a client adds a mask for each peer, which that peer
subtracts, and a mask of its own. The server then says who uploaded, and those clients confirm the list to each other.
They give their own masks' seeds, and the seeds that they shared with the rest. So the upload of a client that was given
up for lost stays under its own mask. In place of the paper's secret shares, a client's own seed is left with each peer,
sealed under their pair's key.
"""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.aggregation import masks
from frugalfed.aggregation.base import OPENED, Gathering, Update
from frugalfed.aggregation.masked_upload import Upload, refuse
from frugalfed.aggregation.masks import KEY, NONCE, PEERS, SEALED, SEED, UNIT, WEIGHT, is_array
from frugalfed.aggregation.mean import Mean
from frugalfed.core import checks
from frugalfed.core.errors import InputError, NoReplies
from frugalfed.core.messages import Reply, Request
from frugalfed.core.needs import Needs
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State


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
        peers, nonce = _cohort_in(update.request.extras)
        places = np.flatnonzero((peers == masks.public_key(update.secret)).all(axis=1))
        if len(places) != 1 or len(peers) < self.least:
            # The server has an old key of this client's, and asks for the new one.
            return update._replace(payload={}, weight=1.0)
        entries: Payload = {
            name: update.weight * np.asarray(update.change(name), np.float64) for name in update.payload
        }
        entries[WEIGHT] = np.float64(update.weight)
        scaled = masks.joined(entries) * UNIT
        if not abs(scaled).max() < masks.ROOM / len(peers):
            return update._replace(payload={WEIGHT: np.nan}, weight=1.0)
        subject = scaled if update.subject is None else update.subject
        upload = Upload(update.secret, peers, int(places[0]), nonce, subject, self.least)
        update.memory["upload"] = upload
        words, sealed = upload.masked(np.rint(scaled).astype(np.int64).view(np.uint64))
        return update._replace(payload=masks.split(words, entries) | {SEALED: sealed}, weight=1.0)

    def answer(self, request: Request, secret: Secret, memory: State) -> Payload:
        if request.kind == masks.ASK_KEY:
            return {"key": masks.public_key(secret)}
        if request.kind not in (masks.ASK_TO_AGREE, masks.ASK_TO_OPEN):
            refuse(f"there is no step {request.kind[:40]!r}")
        upload = memory.get("upload")
        work = request.payload | request.extras
        if upload is None or not np.array_equal(work.get("nonce", ()), upload.nonce):
            return {}
        if request.kind == masks.ASK_TO_AGREE:
            return upload.agree(work.get("uploaded"), memory.get(OPENED, {}))
        return upload.open(work)

    def gather(self, gathering: Gathering) -> dict[int, Reply]:
        keys = gathering.cache.setdefault("public keys", {})
        if new := [client for client in gathering.clients if client not in keys]:
            for client, reply in gathering.ask(masks.ASK_KEY, new, {}).items():
                if is_array(reply.payload.get("key"), (KEY,)) and masks.can_agree(reply.payload["key"]):
                    keys[client] = reply.payload["key"]
        cohort = [client for client in gathering.clients if client in keys]
        nonce = np.frombuffer(os.urandom(SEED), np.uint8)
        if len(cohort) < self.least:
            raise NoReplies
        replies = dict(gathering.send(cohort, {PEERS: np.array([keys[client] for client in cohort]), NONCE: nonce}))
        for client in [client for client, reply in replies.items() if reply.weight > 0 and not reply.payload]:
            del keys[client], replies[client]
        uploads = _well_formed(
            {place: replies[client].payload for place, client in enumerate(cohort) if client in replies}, len(cohort)
        )
        faulty = {client: reply for client, reply in replies.items() if cohort.index(client) not in uploads}
        for reply in faulty.values():
            reply.payload = {WEIGHT: np.nan}
        if len(uploads) < self.least:
            return faulty
        like = {name: words for name, words in next(iter(uploads.values())).items() if name != SEALED}
        total = sum(masks.joined({name: upload[name] for name in like}) for upload in uploads.values())
        total = _unmasked(total, uploads, cohort, nonce, gathering)
        means = _means(masks.split(total.view(np.int64) / UNIT, like), gathering)
        for place in uploads:
            replies[cohort[place]].payload = means
        return replies


def _cohort_in(extras: Payload) -> tuple[Array, Array]:
    if PEERS not in extras:
        raise InputError("The server asked for a reply without masks, in a run that promised them.")
    peers = extras[PEERS]
    if not (is_array(peers, (np.size(peers) // KEY, KEY)) and is_array(extras.get(NONCE), (SEED,))):
        refuse("its keys or its random number have the wrong size")
    if len(np.unique(peers, axis=0)) < len(peers) or not all(map(masks.can_agree, peers)):
        refuse("one of its keys is there twice, or is no key")
    return peers, extras[NONCE]


def _well_formed(uploads: dict[int, Payload], cohort: int) -> dict[int, Payload]:
    """Those with the commonest entries and shapes."""
    layouts = {
        place: tuple(sorted((name, np.shape(value)) for name, value in upload.items()))
        for place, upload in uploads.items()
        if is_array(upload.get(SEALED), (cohort - 1, SEED)) and WEIGHT in upload
        if all(name == SEALED or getattr(value, "dtype", None) == np.uint64 for name, value in upload.items())
    }
    usual = [layout for layout, _ in Counter(layouts.values()).most_common(1)]
    return {place: uploads[place] for place, layout in layouts.items() if layout in usual}


def _requests_to_open(uploaded: Array, cohort: list[int], nonce: Array, gathering: Gathering) -> dict[int, Payload]:
    """For each client that agrees on who uploaded, a request with what its peers said to it."""
    asked = [cohort[place] for place in np.flatnonzero(uploaded)]
    replies = gathering.ask(masks.ASK_TO_AGREE, asked, {"nonce": nonce, "uploaded": uploaded})
    words = np.zeros((len(cohort), len(cohort), SEED), np.uint8)
    agreeing = [client for client, reply in replies.items() if is_array(reply.payload.get("words"), words.shape[1:])]
    for client in agreeing:
        words[cohort.index(client)] = replies[client].payload["words"]
    # A client that answers and does not agree has seen this sum before, and its peers may not have.
    if len(agreeing) < len(replies):
        raise NoReplies
    return {client: {"nonce": nonce, "words": words[:, cohort.index(client)].copy()} for client in agreeing}


def _unmasked(total: Any, uploads: dict[int, Payload], cohort: list[int], nonce: Array, gathering: Gathering) -> Array:
    uploaded = np.isin(np.arange(len(cohort)), list(uploads))
    lost = np.flatnonzero(~uploaded).tolist()
    requests = _requests_to_open(uploaded, cohort, nonce, gathering)
    replies = gathering.ask_each(masks.ASK_TO_OPEN, requests)
    seeds = {place: replies[cohort[place]].payload.get("seeds") for place in uploads if cohort[place] in replies}
    disclosed: dict[int, Any] = {place: sent for place, sent in seeds.items() if is_array(sent, (1 + len(lost), SEED))}
    for place, (own_seed, *shared) in disclosed.items():
        total = total - masks.mask(own_seed, total.size)
        for peer, seed in zip(lost, shared, strict=True):
            total -= masks.signed(masks.mask(seed, total.size), place, peer)
    if silent := [place for place in uploads if place not in disclosed]:
        # Nobody else has the seed that a silent client shared with a lost one.
        if lost or not disclosed:
            raise NoReplies
        place = min(disclosed)
        helper = cohort[place]
        sealed = np.array([uploads[peer][SEALED][place - (place > peer)] for peer in silent])
        work = requests[helper] | {"silent": np.array(silent, np.int64), "sealed": sealed}
        reply = gathering.ask_each(masks.ASK_TO_OPEN, {helper: work})
        if not reply or not is_array(opened := reply[helper].payload.get("seeds"), sealed.shape):
            raise NoReplies
        total = total - sum(masks.mask(seed, total.size) for seed in np.asarray(opened))
    return total


def _means(sums: Payload, gathering: Gathering) -> Payload:
    weight = sums.pop(WEIGHT)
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
