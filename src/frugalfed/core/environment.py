"""Set environment variables for a while, for libraries that can be told in no other way."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def variables_set(**values: str) -> Iterator[None]:
    """Only these are put back. `mock.patch.dict` would empty the whole environment under the other threads."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
