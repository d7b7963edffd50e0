"""Where the MQTT broker is, and how to prove who we are."""

import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.fleet.mqtt.invitation import Invitation
from frugalfed.fleet.topics import check_name, topic_of

PASSWORD_VARIABLE = "FRUGALFED_PASSWORD"
_FILES = ("password_file", "ca_file", "cert_file", "key_file", "invite")
File = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Broker:
    """An MQTT 5 broker, and how to log in to it. A party logs in under its own name.

    Args:
        address: `mqtts://HOST:PORT` with TLS, or `mqtt://HOST:PORT` in plain text.
        fleet: Runs that share a broker each need their own.
        password_file: Holds the password, which may be in FRUGALFED_PASSWORD instead.
        ca_file: The authority that signed the broker's certificate. Left out, the system's authorities are used.
        cert_file: A certificate to log in with, in place of a password.
        key_file: That certificate's key.
        insecure: Allows plain text to another machine.
        client_id: For a broker whose policy wants a certain one. Left out, it is random.
        invite: An invitation, which has the password and the authority. `Broker.invited(FILE)` takes all from it.
    """

    address: str
    fleet: str = field(default="default", kw_only=True)
    password_file: File = field(default=None, kw_only=True)
    ca_file: File = field(default=None, kw_only=True)
    cert_file: File = field(default=None, kw_only=True)
    key_file: File = field(default=None, kw_only=True)
    insecure: bool = field(default=False, kw_only=True)
    client_id: str | None = field(default=None, kw_only=True)
    invite: File = field(default=None, kw_only=True)

    @classmethod
    def invited(cls, invite: str | os.PathLike[str], **options: Any) -> "Broker":
        """From the file `invite`. `options` are other arguments of `Broker`."""
        return cls(options.pop("address", None) or Invitation.read(invite).broker, invite=invite, **options)

    def name_of(self, name: str | None) -> str | None:
        """A party's name, which must be its invitation's if it has one."""
        invited = Invitation.read(self.invite).name if self.invite else name
        if name not in (None, invited):
            raise SettingError("invite", f"is for {invited!r}, and not for {name!r}.")
        return invited

    def __post_init__(self) -> None:
        check_name("fleet", self.fleet)
        checks.flag("insecure", self.insecure)
        for setting in _FILES:
            if (file := getattr(self, setting)) is not None:
                if not Path(file).is_file():
                    # What was given is not shown, since it may be the password itself.
                    shown = "no file" if setting == "password_file" else f"{str(file)!r}, which is not a file"
                    raise SettingError(setting, f"names {shown}.")
                object.__setattr__(self, setting, str(Path(file).absolute()))
        if self.key_file and not self.cert_file:
            raise SettingError("key_file", "needs its certificate too, in `cert_file`.")
        host, _, tls = self.location
        if not tls and (self.ca_file or self.cert_file or self.invite):
            raise SettingError("broker", "must start with mqtts:// for certificates to be used.")
        if not (tls or self.insecure or is_loopback(host)):
            raise SettingError(
                "broker",
                f"would be reached in plain text, and {host} is not this machine. Use mqtts://, or give `insecure` on "
                "a network that you trust.",
            )

    @property
    def location(self) -> tuple[str, int, bool]:
        """The host, the port, and whether to use TLS. Without a scheme, a certificate or port 8883 means TLS."""
        address = str(self.address)
        if "@" in address:
            raise SettingError("broker", f"must hold no name or password. Use `password_file` or {PASSWORD_VARIABLE}.")
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            if parts.scheme not in ("", "mqtt", "mqtts") or not parts.hostname or parts.path.strip("/") or parts.query:
                raise ValueError
            tls = (
                parts.scheme == "mqtts" if parts.scheme else bool(self.ca_file or self.cert_file or parts.port == 8883)
            )
            return parts.hostname, parts.port or (8883 if tls else 1883), tls
        except ValueError:
            raise SettingError(
                "broker", f"must be like mqtts://HOST:8883 or mqtt://localhost:1883, not {address!r}."
            ) from None

    def password(self) -> bytes | None:
        if self.invite and not self.password_file:
            return Invitation.read(self.invite).password.encode()
        if self.password_file:
            return Path(self.password_file).read_bytes().removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
        return os.environ.get(PASSWORD_VARIABLE, "").encode() or None

    def tls_context(self) -> ssl.SSLContext:
        try:
            authority = Invitation.read(self.invite).authority if self.invite else None
            context = ssl.create_default_context(cafile=self.ca_file, cadata=authority)
            if self.cert_file:
                # An empty passphrase fails at once, where none would wait at a prompt.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise InputError(
                f"The certificates cannot be used ({error.strerror}). `ca_file`, `cert_file` and `key_file` must be in "
                "PEM form, and the key must be the certificate's, with no passphrase."
            ) from error
        return context

    def topic(self, *levels: str) -> str:
        """The fleet's topic with these last `levels`."""
        return topic_of(self.fleet, *levels)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
