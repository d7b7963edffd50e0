"""Notice a fork that leaves Polars without its threads. It is imported with the package, so as to see every fork."""

import os
import sys

_loaded_at_fork: set[str] = set()


def _note_fork() -> None:
    _loaded_at_fork.update(sys.modules.keys() & {"polars"})


def polars_was_forked() -> bool:
    """Whether this process is a fork of one that had loaded Polars."""
    return "polars" in _loaded_at_fork


# Windows has no fork.
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)
