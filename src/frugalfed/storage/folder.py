"""A run's folder: its settings, history, checkpoints and result. docs/formats.md gives the format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from frugalfed.core.errors import InputError, RunFailed
from frugalfed.core.notices import counted, some_of, warn
from frugalfed.core.secrets import KEY_BYTES, Secret
from frugalfed.core.types import Metrics, State
from frugalfed.storage.arrays import Damaged, pack, patiently, unpack, write_atomically
from frugalfed.storage.evaluations import as_csv
from frugalfed.storage.orders import FINISH, REMOVE, STATUS
from frugalfed.storage.outcome import Solution

FORMAT = 1
RUN = "run.json"
HISTORY = "history.jsonl"
SUMMARY = "summary.json"
MODEL = "model.safetensors"
EVALUATIONS = "evaluations.csv"
START = "start.safetensors"
INPUTS = "inputs.safetensors"
COMPARISON = "comparison.json"
LOCK = ".lock"
# The owner's key for privacy noise and masks.
KEY = "secret.key"
# A served run has this too, written before its description.
MEMBERSHIP = "fleet.msgpack"
# A device's log of what it sent, and what it has spent of its privacy.
SENT = "sent.jsonl"
SENT_EARLIER = "sent-earlier.jsonl"
SPENT = "spent.json"
OWN_FIGURES = "own-figures.json"
# For files that may hold rows, or show who took part.
OWNER_ONLY = 0o600
# Seconds to wait for the lock, which `is_held` takes for a moment.
_LOCK_PATIENCE = 0.3
# What a run that never began may leave behind. A folder with nothing else counts as empty.
_LEFTOVERS = (
    LOCK,
    SENT,
    SENT_EARLIER,
    KEY,
    SPENT,
    MEMBERSHIP,
    STATUS,
    *(f".{name}.partial" for name in (RUN, MEMBERSHIP, STATUS)),
)


def to_json(value: Any) -> bytes:
    """NaN and infinity become null, so that any JSON reader accepts it."""
    return msgspec.json.encode(value, enc_hook=lambda number: number.tolist())


class RunFolder:
    """Reads and writes the files of one run. Only one process at a time may write."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._unwritten: list[bytes] = []

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK, timeout=_LOCK_PATIENCE)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is writing {self.path}. Wait for it, or use another folder.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def is_held(self) -> bool:
        """Whether some process is writing the folder."""
        try:
            with FileLock(self.path / LOCK, timeout=0):
                return False
        except (Timeout, PermissionError):
            return True

    def has_no_rounds_left(self) -> bool:
        """Whether its run never began, or has ended and was not taken up again."""
        if not (self.path / RUN).exists():
            return True
        ended: Metrics = self.summary() if (self.path / SUMMARY).exists() else {"status": "interrupted"}
        last_round = max((int(path.stem.partition("-")[2]) for path in self._checkpoints()), default=0)
        return ended["status"] != "interrupted" and ended["rounds"] >= last_round

    def check_free(self) -> None:
        names = [path.name for path in self.path.iterdir()] if self.path.is_dir() else []
        in_use = any(name not in _LEFTOVERS and not name.startswith((FINISH, REMOVE)) for name in names)
        if in_use or self.path.is_file():
            hint = f" To go on with that run, use `frugalfed resume {self.path}`." if (self.path / RUN).exists() else ""
            raise InputError(
                f"{self.path} is already in use, and nothing is overwritten. Choose a new or empty folder.{hint}"
            )

    @contextmanager
    def claimed(self) -> Iterator[dict[str, Any] | None]:
        """Hold a new or empty folder, or a run's. Yields that run's description, if there is one."""
        if not (self.path / RUN).exists():
            self.check_free()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self.path}: {error.strerror}.") from error
        with self._locked():
            yield self.description() if (self.path / RUN).exists() else None

    @contextmanager
    def creating(self, description: dict[str, Any], secret: Secret | None = None) -> Iterator[None]:
        self.check_free()
        with self.claimed():
            self.check_free()
            if secret:
                (self.path / KEY).unlink(missing_ok=True)
                self.secret(secret)
            self.save_description(description)
            try:
                yield
            except InputError:
                # A run that was refused before it began must not block the corrected one.
                if not self._checkpoints():
                    (self.path / RUN).unlink()
                    (self.path / START).unlink(missing_ok=True)
                    (self.path / INPUTS).unlink(missing_ok=True)
                raise

    @contextmanager
    def reopening(self) -> Iterator[dict[str, Any]]:
        self.description()
        with self._locked():
            yield self.description()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            mend = "run the same command again"
            if (self.path / RUN).exists() and not (self.path / SENT).exists():
                mend = f"go on from its last checkpoint with `frugalfed resume {self.path}`"
            raise RunFailed(f"Could not write to {self.path}: {error.strerror}. Once there is room, {mend}.") from error

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=dict[str, Any])
        except (FileNotFoundError, NotADirectoryError):
            if name == RUN and (inner := sorted(path.parent.name for path in self.path.glob(f"*/{RUN}"))):
                raise InputError(f"{self.path} holds several runs. Name the folder of one: {some_of(inner)}.") from None
            if name == RUN:
                raise InputError(f"{self.path} is not a run folder: it has no {RUN}. Make one with --out.") from None
            raise self._unfinished() from None
        except msgspec.DecodeError as error:
            raise InputError(f"{self.path / name} is damaged: {error}.") from None

    def _unfinished(self) -> InputError:
        return InputError(f"The run in {self.path} has not ended. Finish it with `frugalfed resume {self.path}`.")

    def description(self, name: str = RUN) -> dict[str, Any]:
        description = self._read_json(name)
        if description.get("format") != FORMAT:
            raise InputError(
                f"{self.path} is in run format {description.get('format')}, and this version reads {FORMAT}. Upgrade "
                "frugalfed."
            )
        # Release 0.1 had no choice in these, and did not name them.
        return {"aggregator": {"type": "Mean"}, "calls": [None, 1], "privacy": None} | description

    def save_description(self, description: dict[str, Any]) -> None:
        self.write(RUN, msgspec.json.format(to_json({"format": FORMAT} | description)))

    def write(self, name: str, content: bytes, mode: int = 0o666) -> None:
        with self._writing():
            write_atomically(self.path / name, content, mode)

    def secret(self, new: Secret | None = None) -> Secret:
        """The folder's key. If it has none, `new` becomes it."""
        if new and not (self.path / KEY).exists():
            with self._writing():
                write_atomically(self.path / KEY, new.key, OWNER_ONLY)
        if not (self.path / KEY).exists() or len(key := (self.path / KEY).read_bytes()) != KEY_BYTES:
            raise InputError(
                f"{self.path / KEY} is missing or damaged. With new noise, the run would spend its budget twice."
            )
        return Secret(key)

    def append(self, name: str, content: bytes) -> None:
        with self._writing(), (self.path / name).open("ab") as file:
            file.write(content)

    def append_history(self, record: Metrics) -> None:
        """The record reaches the disk with the next checkpoint, so that the two agree."""
        self._unwritten.append(to_json(record) + b"\n")

    def history(self) -> list[Metrics]:
        """Every whole record. A crash may have cut one short."""
        records = []
        for line in (self.path / HISTORY).read_bytes().splitlines() if (self.path / HISTORY).exists() else ():
            with suppress(msgspec.DecodeError, UnicodeError):
                record = msgspec.json.decode(line, type=dict[str, Any])
                if "round" in record:
                    records.append(record)
        return records

    def replace_history(self, records: list[Metrics]) -> None:
        self._unwritten = []
        with self._writing():
            self._save_history(records)

    def _save_history(self, records: list[Metrics]) -> None:
        write_atomically(self.path / HISTORY, b"".join(to_json(record) + b"\n" for record in records))

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoint-*.safetensors"), reverse=True)

    def save_checkpoint(self, snapshot: State) -> None:
        with self._writing():
            with (self.path / HISTORY).open("ab") as file:
                start = file.tell()
                try:
                    file.write(b"".join(self._unwritten))
                    file.flush()
                    os.fsync(file.fileno())
                except OSError:
                    os.truncate(self.path / HISTORY, start)
                    raise
            self._unwritten = []
            try:
                content = pack(snapshot)
            except TypeError as error:
                raise RunFailed(f"Cannot write a checkpoint: {error}.") from error
            write_atomically(
                self.path / f"checkpoint-{snapshot['server']['round']:010d}.safetensors", content, OWNER_ONLY
            )
            for old in self._checkpoints()[2:]:
                patiently(old.unlink)

    def last_checkpoint(self) -> State | None:
        for path in self._checkpoints():
            try:
                return unpack(path)
            except Damaged as damage:
                warn(f"{path} is damaged ({damage}). Going on from before it.")
        return None

    def rewind(self, snapshot: State | None) -> list[Metrics]:
        """Drop whatever was written after `snapshot`, and return the history up to it."""
        round = snapshot["server"]["round"] if snapshot else -1
        records = snapshot["records"] if snapshot else 0
        history = [record for record in self.history()[:records] if record["round"] <= round]
        if len(history) < records:
            warn(f"{self.path / HISTORY} has lost {counted(records - len(history), 'record')}. The rest are kept.")
        with self._writing():
            self._save_history(history)
            for path in self._checkpoints():
                if int(path.stem.partition("-")[2]) > round:
                    patiently(path.unlink)
        return history

    def save_solution(self, result: Solution) -> None:
        arrays: State = {"x": result.x} if result.y is None else {"x": result.x, "y": result.y}
        if result.model is not None:
            network = result.model.network
            arrays |= {"buffers": network.buffers, "frozen": network.frozen() | network.constants()}
        with self._writing():
            write_atomically(self.path / MODEL, pack(arrays | ({"log": result.log} if result.log else {})))
            if result.evaluations:
                write_atomically(self.path / EVALUATIONS, as_csv(result.evaluations))
            self._save_history(result.history)
            write_atomically(self.path / SUMMARY, msgspec.json.format(to_json(result.summary)))

    def summary(self) -> Metrics:
        return self._read_json(SUMMARY)

    def keep_inputs(self, inputs: State) -> None:
        """Keep what was costly to make from the rows. It shows much of them, so it is for the owner alone."""
        if inputs and inputs["digest"] != self.kept_inputs().get("digest"):
            self.write(INPUTS, pack(inputs), OWNER_ONLY)

    def kept_inputs(self) -> State:
        """It is empty if the file is gone or damaged, since all of it can be made again."""
        try:
            return self.arrays(INPUTS)
        except InputError:
            return {}

    def arrays(self, name: str = MODEL) -> State:
        if not (self.path / name).exists():
            raise self._unfinished()
        try:
            return unpack(self.path / name)
        except Damaged as damage:
            mend = f" `frugalfed resume {self.path}` writes it again." if name == MODEL else ""
            raise InputError(f"{self.path / name} is damaged ({damage}).{mend}") from None
