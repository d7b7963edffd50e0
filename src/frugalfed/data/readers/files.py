"""Bytes and text from a file: unpacked within the limit, and decoded however it was saved."""

import codecs
import gzip
import io
import zipfile
import zlib
from pathlib import Path

from frugalfed.core import limits
from frugalfed.core.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _check_unpacked(path: Path, size: int) -> None:
    if size > limits.MAX_UNPACKED_BYTES:
        limit = limits.MAX_UNPACKED_BYTES / 2**30
        raise InputError(f"{path} holds more than {limit:g} GiB unpacked, which is the limit. Use a part of it.")


def read_bytes(path: Path) -> bytes:
    _check_unpacked(path, path.stat().st_size)
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        # Counted first, so that refusing a huge file takes no memory.
        with gzip.open(io.BytesIO(content)) as file:
            size = 0
            while piece := file.read(1 << 22):
                size += len(piece)
                _check_unpacked(path, size)
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or unfinished gzip file: {error}.") from None


def open_zip(path: Path, content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    return archive


def _is_valid(content: bytes, encoding: str) -> bool:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for start in range(0, len(content), 1 << 22):
            decoder.decode(content[start : start + (1 << 22)])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def encoding_of(path: Path, content: bytes) -> str:
    head = content[:4096]
    candidates = [encoding for mark, encoding in _MARKS if content.startswith(mark)]
    if not candidates and head.count(0) > len(head) / 4:
        candidates = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in candidates[:1] or ["utf-8-sig", "cp1252"]:
        if _is_valid(content, encoding) and "\0" not in head.decode(encoding, errors="ignore")[:200]:
            return encoding
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
