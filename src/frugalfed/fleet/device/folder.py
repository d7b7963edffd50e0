"""A device's folder: a run folder with the latest model in it, and the device's own state beside that."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import msgspec

from frugalfed.core.errors import InputError
from frugalfed.core.notices import warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Metrics, State
from frugalfed.fleet.device.sent_log import SentLog
from frugalfed.privacy.ledger import Ledger
from frugalfed.storage.arrays import Damaged, pack, patiently, unpack
from frugalfed.storage.folder import (
    KEY,
    LOCK,
    OWN_FIGURES,
    OWNER_ONLY,
    RUN,
    SENT,
    SENT_EARLIER,
    SPENT,
    RunFolder,
    to_json,
)
from frugalfed.storage.outcome import Solution

_STATE = "device.safetensors"
# These stay where they are when a new run begins.
_LASTING = (KEY, LOCK, SENT, SENT_EARLIER, SPENT, RUN)


class DeviceFolder:
    """Keeps a device's model, its state, its key, its privacy ledger and a log of what it sent."""

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self.folder = RunFolder(path)
        self._name = name
        self.sent = SentLog(self.folder)
        # Whether the device's rows or its problem have changed since it last ran.
        self.has_changed = False
        # The description of the run that the folder holds, if it holds one.
        self._before: dict[str, Any] | None = None

    @contextmanager
    def occupied(self) -> Iterator[None]:
        with self.folder.claimed() as self._before:
            if self._before and self._before.get("device", {}).get("name") != self._name:
                raise InputError(
                    f"{self.folder.path} is not the folder of device {self._name!r}. Choose a new or empty one."
                )
            yield

    def ledger(self, max_epsilon: float | None) -> Ledger:
        path = self.folder.path / SPENT
        save = partial(self.folder.write, SPENT, mode=OWNER_ONLY)
        try:
            return Ledger(max_epsilon, path.read_bytes() if path.exists() else None, save)
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is damaged, so this device cannot tell what it has spent: {error}.") from None

    def secret(self) -> Secret:
        """The device's key. Once it has spent any privacy, a lost key is not replaced."""
        return self.folder.secret(None if (self.folder.path / SPENT).exists() else Secret())

    def check_run(self, run: str) -> None:
        """A folder with a privacy account takes a new run, since a new folder would forget what was spent."""
        if self._before and self._before["device"]["run"] != run and not (self.folder.path / SPENT).exists():
            raise InputError(
                f"{self.folder.path} belongs to another run than the server's, and nothing is overwritten. Choose a "
                "new or empty folder, or resume that run on the server."
            )

    def _set_aside(self) -> None:
        """Move the last run's files into a folder of their own. The description goes last, in case of a crash."""
        path = self.folder.path
        number = next(number for number in count(1) if not (path / f"earlier-{number}" / RUN).exists())
        earlier = path / f"earlier-{number}"
        earlier.mkdir(exist_ok=True)
        files = [file for file in path.iterdir() if file.is_file() and file.name not in _LASTING]
        for file in files:
            patiently(partial(file.rename, earlier / file.name))
        shutil.copy(path / RUN, earlier / RUN)

    @property
    def run(self) -> str:
        """The run that the folder holds, or nothing."""
        return self._before["device"]["run"] if self._before else ""

    def saved_state(self) -> State | None:
        path = self.folder.path / _STATE
        try:
            return unpack(path) if path.exists() else None
        except Damaged as damage:
            warn(f"{path} is damaged ({damage}), so this device starts with an empty state.")
            return None

    def begin_run(self, run: str, description: dict[str, Any]) -> bool:
        """Write the run's description, and say whether the saved state is of the same run and the same rows."""
        if self._before and self.run != run:
            self._set_aside()
            self._before = None
        before = self._before
        self._before = description | {"device": {"name": self._name, "run": run}}
        self.has_changed = before is not None and before["fingerprint"] != description["fingerprint"]
        if self.has_changed:
            warn("This device's data or problem has changed since it last ran, so it starts with an empty state.")
            patiently(partial((self.folder.path / _STATE).unlink, missing_ok=True))
        self.folder.save_description(self._before)
        return before is not None and not self.has_changed

    def save(self, snapshot: State) -> None:
        self.folder.write(_STATE, pack(snapshot), OWNER_ONLY)

    def save_solution(self, solution: Solution, shareable: Metrics | None) -> None:
        """With a `shareable` summary, the device's exact figures go to a file of their own, which no report reads."""
        if shareable is not None:
            self.folder.write(OWN_FIGURES, to_json(solution.summary), OWNER_ONLY)
            solution = replace(solution, summary=shareable, history=[{"round": shareable["rounds"]}])
        self.folder.save_solution(solution)
