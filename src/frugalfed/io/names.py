"""How column names, categories, labels and client names are compared and ordered."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache

MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>"])
# These extra words are missing values only among numbers. Elsewhere they are ordinary categories.
MISSING_AMONG_NUMBERS = MISSING | {"none", "-", "--", "–", "—", ".", "missing", "nil"}
_WHOLE_NUMBER = re.compile(r"^(?:\+|(-))?(\d+)(?:[.,]0{1,2}|[.,]0{4,})?$")
_TRAILING_ZEROS = re.compile(r"^(-?\d+\.\d*[1-9])0+$")
_FULL_STOP = re.compile(r"([^\W\d_])\.$")


@lru_cache(2**17)
def plain_name(name: object) -> str:
    """A column's name without what varies between savings: case, spaces, and kinds of separator."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name)).casefold()).strip()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts client2 before client10.

    Stored models depend on this order. The natsort library orders accents differently, so it cannot replace this.
    """
    parts = re.split("([0-9]{1,100})", name)
    return [int(part) if place % 2 else part.casefold() for place, part in enumerate(parts)], name


def in_order(names: Collection[str]) -> list[str]:
    """The order of clients and of classes, on every backend."""
    try:
        return sorted(sorted(names), key=float)
    except ValueError:
        return sorted(names, key=natural_order)


def trimmed(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def spelling(cell: str) -> str:
    """A cell as it is shown to the user, with `3.0` as `3`."""
    return _WHOLE_NUMBER.sub(r"\1\2", trimmed(cell))


def _plain(cell: str) -> str:
    return _FULL_STOP.sub(r"\1", unicodedata.normalize("NFKC", spelling(cell)))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def category_key(cell: str) -> str:
    """What a category stands for, or "" if it is missing. `Yes` and `yes.` are one, as are `0.50` and `0.5`."""
    text = "" if is_missing(cell) else _TRAILING_ZEROS.sub(r"\1", _plain(cell))
    # Single letters are grades or alleles, whose case counts.
    return text.lower() if len(text) > 1 else text


def name_key(cell: str) -> str:
    """What a label or a client's name stands for. `1.1` is not `1.10`, and a code such as `aB3x` keeps its case."""
    text = _plain(cell)
    code = any(map(str.isdigit, text)) and not (text.isupper() or text.istitle() or text == text.capitalize())
    return text if code or len(text) == 1 else text.lower()


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each `name_key`, in order, to its commonest spelling. `counts` has the rows of each spelling."""
    names: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        names.setdefault(name_key(name), name)
    return {key: names[key] for key in in_order(names)}
