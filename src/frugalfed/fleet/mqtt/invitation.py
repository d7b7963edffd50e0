"""One party's way into a fleet, as a file: the broker, its authority, and the party's name and password."""

import json
import os
import tomllib
from pathlib import Path

import msgspec

from frugalfed.core.errors import SettingError

# In the broker's folder, an empty file for each invitation that was withdrawn.
REVOKED_SUFFIX = ".revoked"


def revoked_in(folder: Path) -> list[str]:
    return [path.stem for path in folder.glob(f"*{REVOKED_SUFFIX}")]


class Invitation(msgspec.Struct):
    name: str
    broker: str
    password: str
    authority: str

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Invitation":
        try:
            return msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), cls)
        except OSError as error:
            raise SettingError("invite", f"cannot be read from {path}: {error.strerror}.") from None
        except (ValueError, msgspec.ValidationError):
            # The parser's own message may quote the password.
            raise SettingError("invite", f"names {path}, which is not an invitation from `frugalfed fleet`.") from None

    def text(self) -> str:
        lines = [f"{key} = {json.dumps(value)}" for key, value in msgspec.structs.asdict(self).items()]
        return "\n".join(
            ["# An invitation to a frugalfed fleet. It holds a password: give it to this party alone.", *lines, ""]
        )
