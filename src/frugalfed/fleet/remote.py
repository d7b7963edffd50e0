"""A learning problem whose rows are on devices."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Offers
from frugalfed.data.dataset import DataSpec
from frugalfed.data.labels import as_labels
from frugalfed.data.options import ReadOptions
from frugalfed.data.streams import Stream
from frugalfed.models.builtin import Model
from frugalfed.problems.learning import Learning, check_model_and_stream
from frugalfed.problems.objectives import OBJECTIVES

# Unless its owner says otherwise, a device tells nothing that fewer of its rows share.
MIN_COUNT = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class RemoteLearning(ReadOptions):
    """`Learning` for `serve`. The settings of `read_table` tell devices how to read their rows.

    Args:
        label: As in `read_table`.
        client: As in `read_table`.
        time: As in `read_table`.
        test: As in `read_table`.
        task: As in `read_table`.
        drop: As in `read_table`.
        keep: As in `read_table`.
        categorical: As in `read_table`.
        decimal: As in `read_table`.
        dates: As in `read_table`.
        sheet: As in `read_table`.
        encoding: As in `read_table`.
        min_count: Raises the devices' own. It cannot lower them.
        text: As in `read_table`.
        encode: As in `read_table`.
        positive: As in `read_table`.
        missing: As in `read_table`.
        test_client: The device that only tests, on all its rows. The others train on all of theirs.
        model: As in `Learning`.
        stream: As in `Learning`.
        labels: The classes, which are otherwise those that the first devices have seen.
        warm_up: The first rows of a live stream, which its device summarises.
        objective: `plain`, `tune-l2` or `worst-class`.
        settings: That problem's own arguments, such as `weighting`.
    """

    model: Model | None = None
    stream: Stream | None = None
    labels: Sequence[Any] = ()
    warm_up: int = 100
    objective: str = "plain"
    settings: Mapping[str, Any] | Sequence[tuple[str, Any]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_model_and_stream(self.model, self.stream)
        if self.test_share is None:
            raise SettingError("test", "must be a share on the server, which holds no rows. Give a file to a device.")
        for name in ("label", "client"):
            if not isinstance(getattr(self, name), str | None):
                raise SettingError(name, "must be a column's name on the server.")
        if isinstance(self.labels, str) or (len(self.labels) and self.task == "regress"):
            raise SettingError("labels", "must be a list of the classes, and cannot go with regression.")
        if len(self.labels) == 1:
            raise SettingError("labels", f"must name at least two classes, not only {self.labels[0]!r}.")
        checks.whole("warm_up", self.warm_up, 2, 10**6)
        checks.one_of("objective", self.objective, OBJECTIVES)
        known = set(inspect.signature(OBJECTIVES[self.objective]).parameters) - {"data", "model", "stream"}
        for name in dict(self.settings):
            checks.one_of("settings", name, sorted(known))
        object.__setattr__(self, "labels", as_labels(self.labels))
        object.__setattr__(self, "settings", sorted(dict(self.settings).items()))

    @property
    def offers(self) -> Offers:
        return OBJECTIVES[self.objective].offers

    def read_options(self, **own: Any) -> ReadOptions:
        """With a device's `own` settings over the server's."""
        shared = {field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        shared |= (
            {"task": "classify" if self.labels else self.task} | own | {"drop": [*self.drop, *ReadOptions(**own).drop]}
        )
        shared["missing"] = list(dict.fromkeys([*self.missing, *ReadOptions(**own).missing]))
        shared["min_count"] = max(self.min_count or 1, own.get("min_count") or MIN_COUNT)
        return ReadOptions(**shared)

    def problem(self, data: DataSpec) -> Learning:
        return OBJECTIVES[self.objective](data, self.model, stream=self.stream, **dict(self.settings))
