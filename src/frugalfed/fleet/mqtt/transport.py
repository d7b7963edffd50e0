"""A fleet's messages through an MQTT broker."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from frugalfed.fleet.mqtt.broker import Broker
from frugalfed.fleet.mqtt.connection import Connection
from frugalfed.fleet.mqtt.invitation import revoked_in
from frugalfed.fleet.transport import Link, Party, Transport


class MqttTransport(Transport):
    """Gives each party its own connection to the broker."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.fleet = broker.fleet

    def link(self, party: Party) -> Link:
        return Connection(self._broker, party)

    def name_of(self, name: str | None) -> str | None:
        return self._broker.name_of(name)

    def revoked(self) -> list[str]:
        """`fleet revoke` lists them in the broker's folder, which a server sees if its invitation is still there."""
        invite = self._broker.invite
        return revoked_in(Path(invite).parent) if invite else []

    def settings(self) -> dict[str, Any]:
        return asdict(self._broker)


def transport_of(broker: Broker | Transport | str) -> Transport:
    """From the argument `broker` of `serve` and `join`."""
    if isinstance(broker, Transport):
        return broker
    return MqttTransport(broker if isinstance(broker, Broker) else Broker(broker))
