"""How names and single cells are compared and ordered."""

import re
import unicodedata
from collections.abc import Collection, Mapping

MISSING = ["", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>"]
# These are words of their own among categories.
MISSING_AMONG_NUMBERS = ["none", "-", "--", "–", "—", ".", "missing", "nil"]
WHOLE_NUMBER = r"^(?:\+|(-))?(\d+)(?:[.,]0{1,2}|[.,]0{4,})?$"
TRAILING_ZEROS = r"^(-?\d+\.\d*[1-9])0+$"


def plain_name(name: object) -> str:
    """A column's name without what varies between savings: case, spaces, and kinds of separator."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name)).casefold()).strip()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts client2 before client10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(parts)], name


def in_order(names: Collection[str]) -> list[str]:
    """The order of clients and of classes, on every backend."""
    try:
        return sorted(sorted(names), key=float)
    except ValueError:
        return sorted(names, key=natural_order)


def spelling(cell: str) -> str | None:
    """`cells.spellings` for one cell, where Polars is not loaded."""
    text = " ".join(unicodedata.normalize("NFC", cell).split())
    return None if text.lower() in MISSING else re.sub(WHOLE_NUMBER, r"\1\2", text)


def category_key(cell: str) -> str | None:
    """`cells.category_keys` for one cell."""
    if (text := spelling(cell)) is None:
        return None
    text = re.sub(TRAILING_ZEROS, r"\1", re.sub(r"([^\W\d_])\.$", r"\1", unicodedata.normalize("NFKC", text)))
    return text.lower() if len(text) > 1 else text


def commonest_spellings(counts: Mapping[tuple[str, str], int]) -> dict[str, str]:
    """From the counts of (key, spelling): each key, in order, with its commonest spelling."""
    names: dict[str, str] = {}
    for key, name in sorted(counts, key=lambda pair: (-counts[pair], pair)):
        names.setdefault(key, name)
    return {key: names[key] for key in in_order(names)}
