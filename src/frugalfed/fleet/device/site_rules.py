"""What a device's owner allows. A server can narrow it, and never widen it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.masked import Masked
from frugalfed.core import checks
from frugalfed.core.errors import InputError
from frugalfed.data.labelled import Site
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.io.names import plain_name


@dataclass(frozen=True, kw_only=True)
class SiteRules:
    """What a device's owner allows, from the arguments of `join`. `reading` has those that `read_table` takes too."""

    name: str
    reading: dict[str, Any] = field(default_factory=dict)
    columns: Sequence[str] | None = None
    max_epsilon: float | None = None
    require_masking: bool = False

    def __post_init__(self) -> None:
        ReadOptions(**self.reading)
        checks.flag("require_masking", self.require_masking)
        if self.max_epsilon is not None:
            checks.positive("max_epsilon", self.max_epsilon)

    def check_aggregator(self, aggregator: Aggregator) -> None:
        if self.require_masking and not isinstance(aggregator, Masked):
            raise InputError("The run does not mask updates, and `require_masking` is set.")

    @property
    def site(self) -> Site:
        options = ReadOptions(**self.reading)
        columns = None
        if self.columns is not None:
            columns = [*ReadOptions(keep=self.columns).keep, *filter(None, [options.label])]
        return Site(self.name, columns, [*options.keep, *options.categorical])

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
