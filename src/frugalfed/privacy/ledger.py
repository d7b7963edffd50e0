"""A device's own record of the privacy that it has spent, which does not rest on the server's word."""

import hashlib
from collections.abc import Callable

import msgspec

from frugalfed.core.errors import InputError
from frugalfed.privacy.account import LARGEST_DELTA, RULES, UPDATES, Account, Release, epsilon_of

# Gets what is released, how many draws of noise are in it, and bytes that tell this question from any other.
Charge = Callable[[str, int, bytes], None]


def no_charge(what: str, count: int, question: bytes) -> None:
    """For a server or a simulation, whose own loop keeps to the account."""


class _RunEntry(msgspec.Struct):
    """What one run was allowed. `answered` has, for each release, what each different question was charged."""

    releases: tuple[Release, ...]
    answered: dict[str, dict[str, int]] = {}
    rules: int = 1

    @property
    def spent(self) -> list[Release]:
        """A release counts in full once any of it has left. Release 0.2 did not note every kind that left."""
        if self.rules < RULES:
            return list(self.releases) if self.answered else []
        return [release for release in self.releases if self.answered.get(release.what)]


class Ledger:
    """A run is accepted if its whole plan fits the limit. It is charged as its releases leave, and never past the plan.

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
        entry = self._runs.get(run, _RunEntry(account.releases, rules=RULES))
        if entry.releases != account.releases or (run in self._runs and entry.rules != account.rules):
            raise InputError("The server has changed the run's privacy account since this device accepted it.")
        if self._max_epsilon is not None:
            if entry.rules != account.rules:
                raise InputError("The run has the weaker privacy of release 0.2, and `max_epsilon` is set.")
            self._check_limit(self._max_epsilon, run, account)
        entry.rules = account.rules
        self._run = run
        self._entry = entry

    def _check_limit(self, limit: float, run: str, account: Account) -> None:
        earlier = [release for name, entry in self._runs.items() if name != run for release in entry.spent]
        delta = min(account.delta, LARGEST_DELTA)
        total = epsilon_of([*account.releases, *earlier], delta)
        if not total <= limit:
            with_earlier = " with its earlier runs" if earlier else ""
            raise InputError(
                f"The run would bring this device to ε = {total:.3g} at δ = {delta:g}{with_earlier}, "
                f"and `max_epsilon` is {limit:g}."
            )

    def charge(self, what: str, count: int, question: bytes) -> None:
        """Call it before the answer leaves. A question that was answered before gets the same answer, and is free."""
        name = hashlib.sha256(question).hexdigest()[:24]
        answered = self._entry.answered.get(what, {})
        if name in answered:
            return
        allowed = sum(release.count for release in self._entry.releases if release.what == what)
        if sum(answered.values()) + count > allowed:
            hint = "" if what == UPDATES else " If this device's rows have changed since it joined, put them back."
            raise InputError(f"The server asks for more {what} than the run's privacy account pays for.{hint}")
        self._entry.answered[what] = answered | {name: count}
        self._runs[self._run] = self._entry
        self._save(msgspec.json.encode(self._runs))
