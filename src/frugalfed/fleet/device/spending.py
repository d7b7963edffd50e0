"""A device's own account of its privacy, which does not rest on the server's word."""

import hashlib

import msgspec

from frugalfed.aggregation.accounting import Account, Release, epsilon_of
from frugalfed.core.errors import InputError
from frugalfed.core.secrets import Secret
from frugalfed.storage.folder import SPENT, RunFolder

# A device reckons its ε at this δ, or at the run's if that is smaller.
_LARGEST_DELTA = 1e-5


class _Charge(msgspec.Struct):
    """What one run was allowed; and by release, how often each different question has been paid for."""

    releases: tuple[Release, ...]
    answered: dict[str, dict[str, int]] = {}


class Spending:
    """A run is charged its whole plan when the device accepts it, and may then ask for no more than that."""

    def __init__(self, folder: RunFolder | None, max_epsilon: float | None) -> None:
        self._folder, self._most, self._runs = folder, max_epsilon, dict[str, _Charge]()
        self.secret = Secret()

    def open(self) -> None:
        if self._folder and (self._folder.path / SPENT).exists():
            try:
                self._runs = msgspec.json.decode((self._folder.path / SPENT).read_bytes(), type=dict[str, _Charge])
            except msgspec.DecodeError as error:
                raise InputError(
                    f"{self._folder.path / SPENT} is damaged, so this device cannot tell what it has spent: {error}."
                ) from None
        self.secret = self._folder.secret(None if self._runs else self.secret) if self._folder else self.secret

    def _save(self) -> None:
        if self._folder:
            self._folder.write(SPENT, msgspec.json.encode(self._runs))

    def accept(self, run: str, account: Account | None) -> None:
        if account is None:
            if self._most is not None:
                raise InputError(f"The run has no differential privacy, and `max_epsilon` is {self._most:g}.")
            return
        if run in self._runs and self._runs[run].releases != account.releases:
            raise InputError("The server has changed the run's privacy account since this device accepted it.")
        runs, delta = {run: _Charge(account.releases)} | self._runs, min(account.delta, _LARGEST_DELTA)
        total = epsilon_of([release for charge in runs.values() for release in charge.releases], delta)
        if self._most is not None and total > self._most:
            earlier = " with its earlier runs" * (len(runs) > 1)
            raise InputError(
                f"The run would bring this device to ε = {total:.3g} at δ = {delta:g}{earlier}, "
                f"and `max_epsilon` is {self._most:g}."
            )
        self._run, self._runs = run, runs
        self._save()

    def charge(self, what: str, count: int, *question: bytes) -> None:
        """Before the answer leaves. A question that was answered before gets the same answer, and costs nothing."""
        charge, asked = self._runs[self._run], hashlib.sha256(b"".join(question)).hexdigest()[:24]
        if asked not in (answered := charge.answered.setdefault(what, {})):
            if sum(answered.values()) + count > sum(own.count for own in charge.releases if own.what == what):
                raise InputError(f"The server asks for more {what} than the run's privacy account pays for.")
            answered[asked] = count
            self._save()
