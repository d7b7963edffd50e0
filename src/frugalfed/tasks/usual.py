"""The task of a run that names none."""

from frugalfed.data.schema import Schema
from frugalfed.tasks.base import Task
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.regression import Regression


def usual_task(schema: Schema) -> Task:
    task = Classification() if schema.classes else Regression()
    return task.bound(schema)
