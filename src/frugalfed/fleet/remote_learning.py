"""A learning problem whose rows are on devices."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Offers
from frugalfed.data.dataset import DataSpec
from frugalfed.data.labels import checked_labels
from frugalfed.data.options import NUMERIC_TASKS, ReadOptions
from frugalfed.data.streams import Stream
from frugalfed.models.builtin import Model, offers_of
from frugalfed.problems.learning import Learning, check_model_and_stream, implied_task, picks_method
from frugalfed.problems.objectives import OBJECTIVES
from frugalfed.tasks.base import Task
from frugalfed.tasks.named_losses import checked_loss

# Unless its owner says otherwise, a device tells nothing that fewer of its rows share.
MIN_COUNT = 5
# The arguments of a learning problem that are not among its `settings`.
GIVEN_APART = ("data", "model", "stream", "task", "loss")


@dataclass(frozen=True, kw_only=True, eq=False)
class RemoteLearning(ReadOptions):
    """`Learning` for `serve`. The settings of `read_table` tell devices how to read their rows.

    Args:
        label: The name of the column to predict.
        client: With this column, each device uses only the rows that have its name there.
        time: The column that orders a device's rows. The latest ones become its test rows.
        test: The share of its rows that a device with a file sets aside for testing.
        task: `classify`, `regress`, `count`, `survival`, or a `Task` of your own. Left out, the label's values decide.
        drop: Columns to leave out.
        keep: Columns to use although they look like identifiers. A device does that only if its owner says so too.
        categorical: Columns whose numbers are codes.
        decimal: The decimal mark, `.` or `,`, where a file does not show it.
        dates: `day-first` or `month-first`, where a file does not show it.
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file, such as `cp1251`.
        min_count: A device tells nothing that fewer of its rows share. This raises its own limit, and cannot lower it.
        text: Columns of free text, for a pretrained model to read.
        encode: With False, numbers reach the model as they are, and are not standardised.
        positive: The label to detect, or several that count as one.
        missing: Codes that stand for a missing value, each as `COLUMN=VALUE`.
        test_client: The device that only tests, on all its rows. The others train on all of theirs.
        group: The column that says which rows belong together, such as one patient's.
        event: For survival, the column that says whether the time in `label` ended with the event.
        split: With `random`, the test rows are random ones in spite of a time column.
        edition: The edition of the rules for reading a table. Leave it out; a stored run keeps its own.
        model: Such as `MLP()`. Left out, it is `Linear()`.
        loss: As in `Learning`. If it is a function, each device needs its own copy.
        stream: With one, a device trains only on what its selector keeps.
        labels: The classes, which are otherwise those that the first devices have seen.
        warm_up: The first rows of a live stream, which its device summarises.
        objective: `plain`, `tune-l2` or `worst-class`.
        settings: That problem's own arguments, such as `weighting`.
    """

    task: Any = None
    model: Model | None = None
    loss: Any = None
    stream: Stream | None = None
    labels: Sequence[Any] = ()
    warm_up: int = 100
    objective: str = "plain"
    settings: Mapping[str, Any] | Sequence[tuple[str, Any]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", checked_loss(self.loss))
        checked = ReadOptions(**self._reading())
        for field in fields(ReadOptions):
            if not (field.name == "task" and self.own_task):
                object.__setattr__(self, field.name, getattr(checked, field.name))
        check_model_and_stream(self.model, self.stream)
        if self.test_share is None:
            raise SettingError("test", "must be a share on the server, which holds no rows. Give a file to a device.")
        for name in ("label", "client"):
            if not isinstance(getattr(self, name), str | None):
                raise SettingError(name, "must be a column's name on the server.")
        checks.whole("warm_up", self.warm_up, 2, 10**6)
        checks.one_of("objective", self.objective, OBJECTIVES)
        if self.loss and (self.objective != "plain" or self.own_task):
            raise SettingError("loss", "cannot go with another `objective`, or with a `task` of your own.")
        known = set(inspect.signature(OBJECTIVES[self.objective]).parameters) - set(GIVEN_APART)
        for name in dict(self.settings):
            checks.one_of("settings", name, sorted(known))
        object.__setattr__(self, "labels", checked_labels(self.labels, checked.task))
        object.__setattr__(self, "settings", sorted(dict(self.settings).items()))

    @property
    def offers(self) -> Offers:
        return offers_of(self.model, OBJECTIVES[self.objective].offers)

    @property
    def picks_method(self) -> bool:
        return picks_method(self.model, self.loss)

    @property
    def own_task(self) -> Task | None:
        return self.task if isinstance(self.task, Task) else None

    @property
    def knows_classes(self) -> bool:
        """Whether no device need tell the names of its classes."""
        return bool(self.labels) or self._reading()["task"] in NUMERIC_TASKS

    def _reading(self) -> dict[str, Any]:
        reading = {field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        return reading | {
            "task": self.task.reads if self.own_task else self.task or implied_task(self.model, self.loss)
        }

    def read_options(self, **local: Any) -> ReadOptions:
        """The server's settings, with a device's `local` ones over them."""
        local_options = ReadOptions(**local)
        reading = self._reading()
        if self.labels:
            reading["task"] = "classify"
        reading |= local
        reading["drop"] = [*self.drop, *local_options.drop]
        reading["missing"] = list(dict.fromkeys([*self.missing, *local_options.missing]))
        reading["min_count"] = max(self.min_count or 1, local_options.min_count or MIN_COUNT)
        return ReadOptions(**reading)

    def problem(self, data: DataSpec) -> Learning:
        """The problem on one party's `data`."""
        kind = OBJECTIVES[self.objective]
        loss = {"loss": self.loss} if self.loss else {}
        return kind(data, self.model, stream=self.stream, task=self.own_task, **dict(self.settings) | loss)
