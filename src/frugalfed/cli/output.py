"""What the commands print, and their exit statuses."""

import functools
import json
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import typer

from frugalfed.cli.options.catalogue import OPTIONS
from frugalfed.core.errors import Error, RunFailed, RunWarning, SettingError
from frugalfed.core.notices import log

if TYPE_CHECKING:
    from frugalfed.api.result import Result

# Exit statuses.
FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
_SPELLINGS = {
    **{
        name: "--" + name.replace("_", "-")
        for name in (*OPTIONS, "set", "seeds", "target", "carry", "host", "port", "devices")
    },
    **{name: f"--set data.{name}" for name in ("decimal", "dates", "sheet", "keep")},
    "slots": "--buffer",
    "unit": "--privacy-unit",
}


def say(message: object) -> None:
    # Users' text must not reach the terminal as control codes.
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(message)), file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def _in_flags(error: object) -> str:
    """An error's message, with settings under their options' names."""
    text = str(error)
    if isinstance(error, SettingError):
        text = f"{_SPELLINGS.get(error.setting, error.setting)} {error.complaint}"
    return re.sub(r"`(\w+)`", lambda found: _SPELLINGS.get(found[1], found[0]), text)


def speaking(command: Callable[..., None]) -> Callable[..., None]:
    """Send notices to standard error, and turn an error into one message and an exit status."""

    @functools.wraps(command)
    def spoken(**arguments: Any) -> None:
        handler = _Notices()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", RunWarning)
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {_in_flags(message)}")
                command(**arguments)
        except BrokenPipeError:
            raise
        except (Error, OSError, MemoryError) as error:
            message = _in_flags(error) if isinstance(error, Error) else str(error)
            say(f"Error: {message or 'out of memory.'}")
            raise typer.Exit(FAILED if isinstance(error, RunFailed | MemoryError) else BAD_INPUT) from None
        except KeyboardInterrupt:
            say("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        finally:
            log.removeHandler(handler)
            log.setLevel(level)

    return spoken


@contextmanager
def working() -> Iterator[None]:
    """Whatever a user's own code prints goes to standard error, so that standard output is only the result."""
    with redirect_stdout(sys.stderr):
        yield


def print_json(value: Any) -> None:
    from frugalfed.storage.folder import to_json

    print(json.dumps(json.loads(to_json(value))))


def finish(result: "Result", as_json: bool, folder: object = None) -> None:
    summary = result.summary
    if as_json:
        print_json(summary)
    else:
        print(result)
    if summary["status"] == "interrupted":
        say(
            f"Interrupted. Go on with `frugalfed resume {shlex.quote(str(folder))}`."
            if folder
            else "Interrupted. With --out, a run can be resumed."
        )
        raise typer.Exit(INTERRUPTED)
    if folder:
        say(f"Saved in {folder}.")
    if summary["status"] != "finished" or summary["skipped_rounds"] == summary["rounds"] > 0:
        raise typer.Exit(FAILED)
