"""The broker's folder: its configuration, its passwords, and an invitation for each party."""

import base64
import getpass
import hashlib
import logging
import os
import re
import secrets
import signal
from collections.abc import Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from string import Template

from filelock import FileLock

from frugalfed.core import checks
from frugalfed.core.errors import Error, InputError, SettingError
from frugalfed.core.notices import log
from frugalfed.fleet import messages
from frugalfed.fleet.mqtt.broker import Broker, is_loopback
from frugalfed.fleet.mqtt.connection import Connection
from frugalfed.fleet.mqtt.invitation import REVOKED_SUFFIX, Invitation
from frugalfed.fleet.setup.certificates import certificates, hosts_in
from frugalfed.fleet.topics import SERVER, check_name
from frugalfed.fleet.transport import Party
from frugalfed.storage.arrays import write_atomically
from frugalfed.storage.folder import OWNER_ONLY

_PASSWORDS = "passwords"
_ADDRESS = "address"
# Mosquitto's own number. A password of 192 random bits needs no more.
_ITERATIONS = 101
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*|[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*")


def _entry(name: str, password: str) -> str:
    """A line of Mosquitto's password file."""
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"{name}:$7${_ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def _check_new(names: Sequence[str], taken: Sequence[str], setting: str) -> None:
    seen = {name.lower() for name in (*taken, SERVER)}
    for name in names:
        check_name(setting, name)
        if name.lower() in seen:
            raise SettingError(setting, f"cannot have {name!r}: that name is taken, and no secret is overwritten.")
        seen.add(name.lower())


def _check_address(host: str, port: int) -> None:
    checks.whole("port", port, most=65535)
    if not _HOST.fullmatch(host) or host in ("0.0.0.0", "::"):
        raise SettingError("host", f"must be the name or address that devices reach the broker at, not {host!r}.")


def _address(host: str, port: int) -> bytes:
    return f"mqtts://{f'[{host}]' if ':' in host else host}:{port}\n".encode()


def _listener(hosts: Sequence[str], port: int) -> str:
    """Mosquitto's setting, which keeps a broker to loopback unless a host needs more."""
    return f"{port} {hosts[-1]}" if all(map(is_loopback, hosts)) else str(port)


class BrokerFolder:
    """The folder that `fleet init` makes, and that `fleet add`, `revoke` and `renew` change."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def create(self, host: str, port: int, devices: Sequence[str]) -> None:
        _check_address(host, port)
        _check_new(devices, [], "devices")
        if self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise InputError(
                f"{self.path} is already in use, and no secret is overwritten. Choose a new or empty folder."
            )
        templates = resources.files(__package__)
        configuration = (templates / "mosquitto.conf").read_text()
        listener = _listener([host], port)
        files = certificates([host]) | {
            "mosquitto.conf": Template(configuration).substitute(listener=listener, user=getpass.getuser()).encode(),
            "access-list": (templates / "access-list").read_bytes(),
            _ADDRESS: _address(host, port),
        }
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)
        for name, content in files.items():
            write_atomically(self.path / name, content, OWNER_ONLY)
        self._save([self._invite(name) for name in (SERVER, *devices)])

    def _invite(self, name: str, password: str | None = None) -> str:
        """Write an invitation, and return its line of the password file."""
        address = (self.path / _ADDRESS).read_text()
        authority = (self.path / "ca.crt").read_text()
        invitation = Invitation(name, address.strip(), password or secrets.token_hex(24), authority)
        write_atomically(self.path / f"{name}.toml", invitation.text().encode(), OWNER_ONLY)
        return _entry(name, invitation.password)

    def _save(self, entries: list[str]) -> None:
        write_atomically(self.path / _PASSWORDS, "".join(f"{entry}\n" for entry in entries).encode(), OWNER_ONLY)

    def _locked(self) -> FileLock:
        if not (self.path / _ADDRESS).is_file():
            raise InputError(f"{self.path} is not a fleet's folder. Make one with `frugalfed fleet init`.")
        return FileLock(self.path / ".lock", mode=OWNER_ONLY)

    def _entries(self) -> dict[str, str]:
        return {line.partition(":")[0]: line for line in (self.path / _PASSWORDS).read_text().splitlines()}

    def add(self, name: str) -> Path:
        with self._locked():
            entries = self._entries()
            _check_new([name], [*entries, *(file.stem for file in self.path.glob("*.toml"))], "NAME")
            self._save([*entries.values(), self._invite(name)])
            (self.path / f"{name}{REVOKED_SUFFIX}").unlink(missing_ok=True)
        self._reload()
        return self.path / f"{name}.toml"

    def revoke(self, name: str) -> None:
        with self._locked():
            entries = self._entries()
            checks.one_of("NAME", name, [party for party in entries if party != SERVER])
            announced = self._broker_process() is not None and self._announce_revoked(name)
            write_atomically(self.path / f"{name}{REVOKED_SUFFIX}", b"", OWNER_ONLY)
            self._save([entry for party, entry in entries.items() if party != name])
            (self.path / f"{name}.toml").unlink(missing_ok=True)
        self._reload()
        log.log(
            logging.INFO if announced else logging.WARNING,
            "A server that uses the invitation in this folder will go on without it. For any other, check with "
            "`frugalfed fleet status RUN`, and use `frugalfed fleet remove RUN %s`.",
            name,
        )

    def renew(self, host: str | None, port: int | None) -> bool:
        """Make new certificates and a new password for the server. Returns whether the broker's address has changed."""
        with self._locked():
            old_host, old_port, _ = Broker((self.path / _ADDRESS).read_text().strip()).location
            host = old_host if host is None else host
            port = old_port if port is None else port
            _check_address(host, port)
            # The earlier names stay in the certificate, for the invitations that are out.
            hosts = list(dict.fromkeys([host, *hosts_in((self.path / "broker.crt").read_bytes())]))
            files = certificates(hosts, (self.path / "ca.key").read_bytes()) | {_ADDRESS: _address(host, port)}
            moved = (host, port) != (old_host, old_port)
            if moved:
                configuration = (self.path / "mosquitto.conf").read_text()
                listener = f"listener {_listener(hosts, port)}"
                files["mosquitto.conf"] = re.sub(r"(?m)^listener .*", listener, configuration, count=1).encode()
            entries = self._entries()
            kept = [
                Invitation.read(path)
                for name in entries.keys() - {SERVER}
                if (path := self.path / f"{name}.toml").exists()
            ]
            for name, content in files.items():
                write_atomically(self.path / name, content, OWNER_ONLY)
            for invitation in kept:
                self._invite(invitation.name, invitation.password)
            self._save(list((entries | {SERVER: self._invite(SERVER)}).values()))
        self._reload()
        return moved

    def _announce_revoked(self, name: str) -> bool:
        """Mosquitto sends no will for a party that it throws out, so the server would wait for it."""
        try:
            broker = Broker.invited(self.path / f"{name}.toml")
            connection = Connection(broker, Party(name, [broker.topic("to", name)]))
            with connection.opened():
                connection.publish(broker.topic("from", name), messages.encode(messages.Gone(0, messages.REVOKED)))
        except Error:
            return False
        return True

    def _broker_process(self) -> int | None:
        """Only if that process is a Mosquitto in this folder, since a number in an old file may be anybody's now."""
        with suppress(OSError, ValueError):
            process = Path("/proc", str(int((self.path / "mosquitto.pid").read_text())))
            if (process / "comm").read_text().strip() == "mosquitto" and (process / "cwd").samefile(self.path):
                return int(process.name)
        return None

    def _reload(self) -> None:
        if process := self._broker_process():
            os.kill(process, signal.SIGHUP)
            log.info("The broker has been reloaded.")
        else:
            log.warning("If the broker is running, this takes effect once you reload it, with SIGHUP or a restart.")
