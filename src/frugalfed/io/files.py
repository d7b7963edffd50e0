"""A file's bytes, unpacked within the limit, and their encoding."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import warn

_PACKED: dict[bytes, tuple[str, Callable[..., Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    **{b"BZh%d1AY&SY" % level: ("bzip2", bz2.open) for level in range(1, 10)},
    b"\xfd7zXZ": ("xz", lzma.open),
}
# With more to choose from, detectors take Western files with few accents for other code pages.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def _check_unpacked(path: Path, size: int) -> None:
    if size > limits.MAX_UNPACKED_BYTES:
        limit = limits.MAX_UNPACKED_BYTES / 2**30
        raise InputError(f"{path} holds more than {limit:g} GiB unpacked, which is the limit. Use a part of it.")


def read_bytes(path: Path) -> bytes:
    _check_unpacked(path, path.stat().st_size)
    content = path.read_bytes()
    if content.startswith(b"PK\x03\x04"):
        archive = open_zip(path, content)
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
        return archive.read(members[0]) if len(members) == 1 and not members[0].endswith(".npy") else content
    for name, opener in [kind for mark, kind in _PACKED.items() if content.startswith(mark)]:
        try:
            with opener(io.BytesIO(content)) as file:
                # Counted first, so that refusing a huge file takes no memory.
                while file.read(1 << 22):
                    _check_unpacked(path, file.tell())
                file.seek(0)
                return file.read()
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path} is a damaged or unfinished {name} file: {error}.") from None
    return content


def open_zip(path: Path, content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} needs a password. Unpack it first.")
    return archive


def encoding_of(content: bytes) -> str:
    import chardet

    # The detector allows for a sample that ends in mid-character, which a whole file does not.
    guess = chardet.detect(
        content + b"  ", max_bytes=len(content) + 3, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    return "utf-8" if guess["encoding"] in (None, "ascii") else str(guess["encoding"])


def announce(source: object, encoding: str) -> None:
    """Warn the user if the encoding that was guessed is not UTF-8."""
    if not encoding.lower().startswith("utf-8"):
        warn(
            f"{source} is not in UTF-8, and was read as {encoding}. If its text looks wrong, name its encoding with "
            "--encoding (encoding= in Python), such as gbk or cp1251. With utf-8, a stray byte is pointed out."
        )
