"""The names of a fleet's parties, and the topics that they talk on."""

import re

from frugalfed.core.errors import SettingError

SERVER = "server"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def is_name(name: object) -> bool:
    """Whether it can be one level of a topic, with no separator or wildcard in it."""
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def check_name(setting: str, name: object) -> None:
    if not is_name(name):
        raise SettingError(
            setting,
            f"must be 1 to 64 letters, digits, dots, dashes and underscores, from a letter or digit, not {name!r}.",
        )


def topic_of(fleet: str, *levels: str) -> str:
    """`all` and `to/NAME` are written by the server, and `from/NAME` by that device."""
    return "/".join(["frugalfed", fleet, *levels])
