"""The states that a language model gave for a run's texts, so that a run which goes on reads no text again."""

import hashlib

import numpy as np

from frugalfed.core.network import TextReader
from frugalfed.core.types import Array, State
from frugalfed.data.dataset import Dataset

_HASH_BYTES = 16


def _hashes(texts: Array) -> list[bytes]:
    return [hashlib.sha256(text.encode(errors="replace")).digest()[:_HASH_BYTES] for text in texts.tolist()]


def _name_of(reader: TextReader) -> str:
    return hashlib.sha256(reader.key.encode()).hexdigest()


class _Recalling(TextReader):
    """A reader that reads only the texts whose states are not known."""

    def __init__(self, reader: TextReader, known: dict[bytes, Array]) -> None:
        self._reader = reader
        self._known = known
        self.width = reader.width
        self.key = reader.key
        self.settings = reader.settings
        self.digest = reader.digest

    def __call__(self, texts: Array) -> Array:
        hashes = _hashes(texts)
        new = [row for row, hashed in enumerate(hashes) if hashed not in self._known]
        if new:
            self._known.update(zip([hashes[row] for row in new], self._reader(texts[new]), strict=True))
        return np.array([self._known[hashed] for hashed in hashes], np.float32).reshape(len(texts), self.width)


class KeptStates:
    """States by the hash of their text. `arrays` is what `arrays_of` gave in an earlier process."""

    def __init__(self, arrays: State | None = None) -> None:
        self._arrays = arrays or {}

    @staticmethod
    def arrays_of(unread: Dataset, read: Dataset, reader: TextReader) -> State:
        # The training rows come last, so that their bits stand where a test row has the same text.
        hashes = b"".join(_hashes(np.concatenate([unread.test_texts, unread.texts])))
        return {
            "reader": _name_of(reader),
            "digest": hashlib.sha256(reader.key.encode() + hashes).hexdigest(),
            "hashes": np.frombuffer(hashes, np.uint8).reshape(-1, _HASH_BYTES),
            "states": np.vstack([rows[:, -reader.width :] for rows in (read.test_features, read.features)]),
        }

    def before(self, reader: TextReader) -> TextReader:
        """The reader, behind those of the states that it gave."""
        if self._arrays.get("reader") != _name_of(reader):
            return reader
        return _Recalling(reader, dict(zip(map(bytes, self._arrays["hashes"]), self._arrays["states"], strict=True)))
