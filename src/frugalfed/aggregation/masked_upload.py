"""A client's side of one masked sum: its upload, and the seeds that it may give away afterwards."""

import hmac
from typing import Any, NoReturn

import numpy as np

from frugalfed.aggregation import masks
from frugalfed.aggregation.masks import SEED, is_array, seed_of
from frugalfed.core.errors import InputError
from frugalfed.core.notices import log
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State

# How many of the sums that it has helped to open a device remembers.
_REMEMBERED = 512


def refuse(why: str) -> NoReturn:
    raise InputError(f"The server's request does not keep to the protocol of masks: {why}.")


class Upload:
    """One reply under masks.

    Args:
        secret: The client's own key.
        peers: The cohort's public keys, of which the client's is at `place`.
        place: The client's place in the cohort.
        nonce: The request's random number.
        subject: Tells what is summed from anything else that this client may be asked for.
        least: The fewest clients whose sum may be opened.
    """

    def __init__(self, secret: Secret, peers: Array, place: int, nonce: Array, subject: Array, least: int) -> None:
        self.nonce = nonce
        self._peers = peers
        self._place = place
        self._least = least
        self._subject = secret.child("subject", subject).key.hex()[:24]
        self._own_seed = seed_of(secret, "own mask", nonce)
        self._pairs = {
            peer: masks.agreed(secret.key, key.tobytes()).child(nonce)
            for peer, key in enumerate(peers)
            if peer != place
        }
        self._uploaded: Array | None = None

    def masked(self, words: Array) -> tuple[Array, Array]:
        """The words under all their masks, and the client's own seed sealed for each peer."""
        words = words + masks.mask(self._own_seed, words.size)
        sealed = []
        for peer, pair in self._pairs.items():
            words += masks.signed(masks.mask(seed_of(pair, "mask"), words.size), self._place, peer)
            sealed.append(self._own_seed ^ seed_of(pair, "seal", self._place))
        return words, np.array(sealed)

    def _word(self, speaker: int, peer: int) -> Array:
        """What shows, within a pair, that `speaker` was told this cohort and this list."""
        return seed_of(self._pairs[peer], "agree", speaker, self._peers, self._uploaded)

    def agree(self, uploaded: Any, opened: State) -> Payload:
        """Believe the first list of who uploaded, and say so to each peer. `opened` has the lists of earlier sums."""
        if not is_array(uploaded, (len(self._peers),), np.bool_):
            refuse("its list of who uploaded does not fit the cohort")
        if self._uploaded is None and uploaded[self._place] and uploaded.sum() >= self._least:
            members = int.from_bytes(Secret(b"").child(np.unique(self._peers[uploaded], axis=0)).key[:7])
            if opened.setdefault(self._subject, members) == members:
                self._uploaded = uploaded
            else:
                log.warning(
                    "This device will not help to open the same sum over other devices, which would expose one."
                )
            for subject in list(opened)[:-_REMEMBERED]:
                del opened[subject]
        if self._uploaded is None:
            return {}
        words = [self._word(self._place, peer) if peer in self._pairs else None for peer in range(len(self._peers))]
        return {"words": np.array([np.zeros(SEED, np.uint8) if word is None else word for word in words])}

    def open(self, work: Payload) -> Payload:
        """The seeds, once enough peers have shown that they were told the same list.

        So the server can never get both a client's own seed and all the seeds that it shares.
        """
        uploaded = self._uploaded
        if uploaded is None:
            return {}
        words = work.get("words")
        if not is_array(words, (len(self._peers), SEED)):
            refuse("it does not bring the peers' word on who uploaded")
        assert words is not None
        agreeing = sum(
            hmac.compare_digest(words[peer].tobytes(), self._word(peer, peer).tobytes())
            for peer in self._pairs
            if uploaded[peer]
        )
        if 1 + agreeing < self._least:
            return {}
        if "sealed" in work:
            return {"seeds": self._unsealed(work.get("silent"), work["sealed"], uploaded)}
        shared = [seed_of(pair, "mask") for peer, pair in self._pairs.items() if not uploaded[peer]]
        return {"seeds": np.array([self._own_seed, *shared])}

    def _unsealed(self, silent: Any, sealed: Any, uploaded: Array) -> Array:
        count = np.size(silent)
        if not (count and is_array(silent, (count,), np.int64) and is_array(sealed, (count, SEED))):
            refuse("its sealed seeds do not fit its list of silent clients")
        if not all(peer in self._pairs and uploaded[peer] for peer in silent.tolist()):
            refuse("it asks for the seed of a client that did not upload")
        return sealed ^ np.array([seed_of(self._pairs[peer], "seal", peer) for peer in silent.tolist()])
