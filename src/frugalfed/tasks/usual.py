"""The task of a run that names none."""

from frugalfed.data.schema import Schema
from frugalfed.tasks.base import Task
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.counts import Counts
from frugalfed.tasks.regression import Regression
from frugalfed.tasks.survival import Survival

_NAMED: dict[str | None, Task] = {"count": Counts(), "survival": Survival()}


def usual_task(schema: Schema) -> Task:
    plain = Classification() if schema.classes else Regression()
    task = _NAMED.get(schema.task, plain)
    return task.bound(schema)
