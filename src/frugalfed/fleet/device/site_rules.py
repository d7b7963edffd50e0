"""What a device's owner allows. A server can narrow it, and never widen it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.masked import Masked
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.data.holders import Site
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.io.names import plain_name
from frugalfed.privacy.account import Account


@dataclass(frozen=True, kw_only=True)
class SiteRules:
    """What a device's owner allows, from the arguments of `join`. `reading` has those that `read_table` takes too."""

    name: str
    reading: dict[str, Any] = field(default_factory=dict)
    columns: Sequence[str] | None = None
    max_epsilon: float | None = None
    require_masking: bool = False
    trust_server: bool = False

    def __post_init__(self) -> None:
        ReadOptions(**self.reading)
        checks.flag("require_masking", self.require_masking)
        checks.flag("trust_server", self.trust_server)
        if self.max_epsilon is not None:
            checks.positive("max_epsilon", self.max_epsilon)

    def check_aggregator(self, aggregator: Aggregator) -> None:
        if self.require_masking and not isinstance(aggregator, Masked):
            raise InputError("The run does not mask updates, and `require_masking` is set.")

    def check_unit(self, account: Account | None, group: str | None) -> None:
        """Refuse a run whose ε is not about what the owner means. `group` is the column that the server names."""
        if account is None:
            return
        own_group = self.reading.get("group")
        if account.unit == "group" and not (own_group or group):
            raise SettingError("group", "is needed for privacy by group: name the column that says whose a row is.")
        if account.unit == "row" and own_group:
            raise InputError("The run hides single rows, and this device has set `group`. It needs privacy by group.")
        if self.max_epsilon is None:
            return
        if account.unit == "group" and not own_group:
            raise SettingError(
                "group", "must be set on this device too, so that `max_epsilon` is about its own groups."
            )
        if account.unit == "client" and not self.trust_server:
            raise InputError(
                "The run has privacy by client, where this device adds no noise, and `max_epsilon` is set. "
                "To leave the noise to the server, set `trust_server`."
            )

    @property
    def site(self) -> Site:
        options = ReadOptions(**self.reading)
        columns = None
        if self.columns is not None:
            columns = [*ReadOptions(keep=self.columns).keep, *filter(None, [options.label])]
        return Site(self.name, columns, [*options.keep, *options.categorical], options, self.max_epsilon is not None)

    def check_label(self, label: Any) -> None:
        if isinstance(label, str) and plain_name(label) in map(plain_name, ReadOptions(**self.reading).drop):
            raise InputError(f"The run's label is the column {label!r}, which this device drops.")

    def check_schema(self, schema: Schema) -> None:
        """The schema comes from the server, and may name columns that this device never offered."""
        dropped = set(map(plain_name, ReadOptions(**self.reading).drop))
        allowed = self.site.columns
        for name in (*(column.name for column in schema.columns), *schema.text):
            if plain_name(name) in dropped or not (allowed is None or plain_name(name) in map(plain_name, allowed)):
                raise InputError(f"The run's model uses the column {name!r}, which this device does not allow.")
