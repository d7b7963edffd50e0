"""Faults that show only over several rounds."""

from frugalfed.core.errors import RunFailed
from frugalfed.core.messages import Usage
from frugalfed.core.types import State

FAILURES_IN_A_ROW = 100


class ClientFaults:
    """Tells a client that keeps failing from one that failed by chance, and a broken client from a broken model."""

    def __init__(self) -> None:
        # By client name: its failed calls since its last good one.
        self._failures: dict[str, int] = {}
        # The last client to send NaN alone, if no sound reply has come since.
        self._suspect: int | None = None

    def count_calls(self, name: str, usage: Usage, round: int) -> None:
        """End the run if a client's calls have failed too often in a row."""
        if usage.failed_calls < usage.function_calls + usage.gradient_calls:
            self._failures.pop(name, None)
        elif usage.failed_calls:
            self._failures[name] = self._failures.get(name, 0) + usage.failed_calls
            if self._failures[name] >= FAILURES_IN_A_ROW:
                raise RunFailed(
                    f"Client {name!r} failed its last {self._failures.pop(name)} calls, up to round {round + 1}. "
                    "If the objective cannot be evaluated in some region, keep out of it with bounds."
                )

    def blames_the_model(self, client: int) -> bool:
        """One client's NaN, with no sound reply beside it, may be its own fault until a second client sends one too."""
        earlier = self._suspect
        self._suspect = client
        return earlier not in (None, client)

    def clear_suspicion(self) -> None:
        self._suspect = None

    def snapshot(self) -> State:
        return {"failures": dict(self._failures), "suspect": self._suspect}

    def restore(self, snapshot: State) -> None:
        self._failures = snapshot["failures"]
        self._suspect = snapshot.get("suspect")
