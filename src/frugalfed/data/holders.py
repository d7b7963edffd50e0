"""Who holds a table: a simulation that divides it among clients, or one site with its owner's rules."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from frugalfed.core.errors import SettingError
from frugalfed.data.options import ReadOptions
from frugalfed.io.table import Table


class Pooled(NamedTuple):
    """The settings for dividing rows that have no client column."""

    clients: int | None = None
    partition: str | None = None


class Site(NamedTuple):
    """The one client whose rows a device wants, and what the device's owner allows.

    Attributes:
        name: The client's name.
        columns: The only columns that may be used, if the owner named any.
        keep: Columns that may be disclosed even if they look like identifiers. The server cannot add to these.
        own: The settings for reading that the owner gave.
        strict: Whether the owner has set a limit on ε, so that nothing may leave outside the account.
    """

    name: str
    columns: Sequence[str] | None = None
    keep: Sequence[str] = ()
    own: ReadOptions = ReadOptions()
    strict: bool = False


def within_rules(options: ReadOptions, site: Site, table: Table, allowed: set[str]) -> ReadOptions:
    """A column that the server names must not shape what leaves a site, unless the owner allows it or named it too."""
    usable = allowed - set(table.lookup(site.own.drop))
    for role in ("event", "group", "time"):
        name = getattr(options, role)
        if not name or getattr(site.own, role) or table.column(role, name) in usable:
            continue
        if role != "time":
            raise SettingError(role, f"is {name!r}, which this device does not allow. To allow it, set it here too.")
        options = replace(options, split="random")
    return options
