"""Errors that a user can cause, and the signals that end a round early."""

from typing import Any


class Error(Exception):
    """The base of every error that a user can cause."""


class InputError(Error, ValueError):
    """A file, value or combination that cannot be used."""


class SettingError(InputError):
    """One setting has a bad value. The command line shows it under its option's name."""

    def __init__(self, setting: str, complaint: str) -> None:
        super().__init__(setting, complaint)
        self.setting = setting
        self.complaint = complaint

    def __str__(self) -> str:
        return f"{self.setting} {self.complaint}"


class RunFailed(Error):
    """A run could not go on. `result` holds it as of the last whole round."""

    result: Any = None


class EvaluationFailed(Error):
    """Raise this in an objective to give up one call, and with it one difference."""


class Nonconforming(Error, AssertionError):
    """A method or selector failed a conformance check."""


class RunWarning(UserWarning):
    """Something about a run or its data deserves a look."""


class Stop(Exception):
    """A budget ran out or the user interrupted; the round in progress is dropped."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class NoReplies(Exception):
    """No client gave a usable reply, so the round is skipped."""


class BelowQuorum(Exception):
    """Too few devices replied in time, so the round is tried again. `spent` is what the exchange had got by then."""

    def __init__(self, spent: Any = None) -> None:
        super().__init__()
        self.spent = spent


class Diverged(Exception):
    """The numbers blew up. `mend` is set when the method's own step is not to blame."""

    def __init__(self, cause: str, mend: str | None = None) -> None:
        super().__init__(cause)
        self.mend = mend
