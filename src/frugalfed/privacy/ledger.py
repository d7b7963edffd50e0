"""A device's own record of the privacy that it has spent, which does not rest on the server's word."""

import hashlib
from collections.abc import Callable

import msgspec

from frugalfed.core.errors import InputError
from frugalfed.privacy.account import Account, Release, epsilon_of

# A device reckons its ε at this δ, or at the run's if that is smaller.
_LARGEST_DELTA = 1e-5
# Gets what is released, how many times, and bytes that tell this question from any other.
Charge = Callable[[str, int, bytes], None]


def no_charge(what: str, count: int, question: bytes) -> None:
    """For a server or a simulation, whose own loop keeps to the account."""


class _RunEntry(msgspec.Struct):
    """What one run was allowed. `answered` has, for each release, what each different question was charged."""

    releases: tuple[Release, ...]
    answered: dict[str, dict[str, int]] = {}


class Ledger:
    """A run is charged its whole plan when the device accepts it, and may then ask for no more than that.

    Args:
        max_epsilon: The most that all runs together may spend, or None.
        saved: What `save` last got, if anything. If it cannot be read, this raises `msgspec.DecodeError`.
        save: Keeps the ledger where it outlasts a restart.
    """

    def __init__(self, max_epsilon: float | None, saved: bytes | None, save: Callable[[bytes], None]) -> None:
        self._max_epsilon = max_epsilon
        self._runs = {} if saved is None else msgspec.json.decode(saved, type=dict[str, _RunEntry])
        self._save = save

    def accept(self, run: str, account: Account | None) -> None:
        if account is None:
            if self._max_epsilon is not None:
                raise InputError(f"The run has no differential privacy, and `max_epsilon` is {self._max_epsilon:g}.")
            return
        if run in self._runs and self._runs[run].releases != account.releases:
            raise InputError("The server has changed the run's privacy account since this device accepted it.")
        runs = {run: _RunEntry(account.releases)} | self._runs
        delta = min(account.delta, _LARGEST_DELTA)
        total = epsilon_of([release for entry in runs.values() for release in entry.releases], delta)
        if self._max_epsilon is not None and total > self._max_epsilon:
            earlier = " with its earlier runs" if len(runs) > 1 else ""
            raise InputError(
                f"The run would bring this device to ε = {total:.3g} at δ = {delta:g}{earlier}, "
                f"and `max_epsilon` is {self._max_epsilon:g}."
            )
        self._runs = runs
        self._entry = runs[run]
        self._save(msgspec.json.encode(self._runs))

    def charge(self, what: str, count: int, question: bytes) -> None:
        """Call it before the answer leaves. A question that was answered before gets the same answer, and is free."""
        name = hashlib.sha256(question).hexdigest()[:24]
        answered = self._entry.answered.setdefault(what, {})
        if name in answered:
            return
        allowed = sum(release.count for release in self._entry.releases if release.what == what)
        if sum(answered.values()) + count > allowed:
            raise InputError(f"The server asks for more {what} than the run's privacy account pays for.")
        answered[name] = count
        self._save(msgspec.json.encode(self._runs))
