"""One party's connection to the broker, which outlasts cuts, busy spells and the broker's restarts.

paho would send all that is unacknowledged at once on reconnecting, and hide why it cannot. So each connection gets a
new paho client, and the outbox is ours.
"""

import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from frugalfed.core.errors import InputError
from frugalfed.core.extras import optional
from frugalfed.core.notices import log
from frugalfed.fleet.mqtt.broker import PASSWORD_VARIABLE, Broker
from frugalfed.fleet.mqtt.pieces import LARGEST_PIECE, SMALLEST_PIECE, Inbox, Outbox
from frugalfed.fleet.transport import Link, Party

# Seconds to wait for a broker or a network that is still starting.
PATIENCE = 10.0
# Seconds of silence before the broker takes a party for dead.
KEEPALIVE = 30
# The same for a party whose own code may hold the GIL for long, so that it cannot ping. TCP's keep-alive stands in.
_NO_PINGS = 2**16 - 1
# Seconds after a cut for which the broker keeps a party's messages.
_SESSION = 120
# Seconds after a cut before the broker sends the party's will.
_WILL_DELAY = 3
# A message whose last piece came this many seconds ago is still on its way.
_RECEIVING = 10.0
# HiveMQ allows no more unacknowledged messages than this.
_IN_FLIGHT = 10
# MQTT's codes for unavailable, busy, shutting down, over a rate and over a quota.
_PASSING = (0x88, 0x89, 0x8B, 0x96, 0x97, 0x9F)
# Its codes for an error that the broker does not explain, which is worth another try once it has let the party in.
_UNEXPLAINED = (0x80, 0x83)
_TAKEN_OVER = 0x8E
# After so many acknowledged messages, pieces that were made smaller are tried at twice the size.
_GROW_AFTER = 100


def _tune(opened: socket.socket) -> None:
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # TCP_KEEPALIVE is macOS's name for TCP_KEEPIDLE.
    options = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": KEEPALIVE, "TCP_KEEPALIVE": KEEPALIVE, "TCP_KEEPINTVL": 10}
    for option, value in options.items():
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


class Connection(Link):
    """A party's link to an MQTT broker. The party's callbacks run on paho's thread."""

    def __init__(self, broker: Broker, party: Party) -> None:
        super().__init__()
        self._mqtt = optional("paho.mqtt.client", "mqtt", "A fleet of devices")
        self._broker = broker
        self._party = party
        # A random id, since the broker would cut off whoever had the same one.
        self._id = broker.client_id or f"frugalfed-{secrets.token_hex(6)}"
        self._password = broker.password()
        _, _, uses_tls = broker.location
        self._tls = broker.tls_context() if uses_tls else None
        self._client: Any = None
        self._ready = threading.Event()
        self._closing = threading.Event()
        self._ever_ready = False
        self._inbox = Inbox(2**32)
        self._outbox = Outbox()
        self._sending = threading.Lock()
        # The most bytes in one MQTT message, and the most messages that may be unacknowledged.
        self._piece = LARGEST_PIECE
        self._largest_piece = LARGEST_PIECE
        self._window = _IN_FLIGHT
        # Acknowledgements since the pieces last changed size, and how many it takes for them to grow.
        self._acknowledged = 0
        self._grow_after = _GROW_AFTER
        self._takeovers = 0
        self._paused = False
        self._last_acknowledged = 0.0
        # Why the broker was last out of reach, and the seconds until the next try.
        self._obstacle = ""
        self._retry = 0.1
        # The message that was first in flight when a connection last ended.
        self._stuck = object()

    def _properties(self, packet: str, **values: int) -> Any:
        properties = self._mqtt.Properties(getattr(self._mqtt.PacketTypes, packet))
        for name, value in values.items():
            setattr(properties, name, value)
        return properties

    def _connect(self) -> None:
        mqtt = self._mqtt
        party = self._party
        host, port, _ = self._broker.location
        client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, self._id, protocol=mqtt.MQTTv5, reconnect_on_failure=False
        )
        # `fleet renew` may have changed it.
        with suppress(InputError, OSError):
            self._password = self._broker.password()
        client.username_pw_set(party.name, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        if party.will:
            delay = self._properties("WILLMESSAGE", WillDelayInterval=_WILL_DELAY)
            client.will_set(*party.will, qos=1, properties=delay)
        client.on_socket_open = lambda _, __, opened: _tune(opened)
        for event in ("on_message", "on_connect", "on_subscribe", "on_publish", "on_disconnect"):
            setattr(client, event, self._guarded(getattr(self, f"_{event}")))
        # Without a large maximum, a broker queues what a busy party has not read, and drops it past a thousand.
        wishes = self._properties("CONNECT", SessionExpiryInterval=_SESSION, ReceiveMaximum=2**16 - 1)
        self._client = client
        self._ended = False
        keepalive = _NO_PINGS if party.may_block else KEEPALIVE
        client.connect(host, port, keepalive, clean_start=not self._ever_ready, properties=wishes)
        if self._closing.is_set():
            client.disconnect()
        else:
            client.loop_start()

    def _guarded(self, callback: Callable[..., None]) -> Callable[..., None]:
        """An error would end paho's thread unseen, so it is kept for `check` to raise."""

        def guarded(client: Any, userdata: Any, *arguments: Any) -> None:
            try:
                if client is self._client:
                    callback(*arguments)
            except Exception as error:
                self._failure = self._failure or error

        return guarded

    def _on_message(self, message: Any) -> None:
        topic = message.topic
        whole = self._inbox.whole(topic, message.payload)
        if whole is not None:
            self._party.heard(topic, whole)

    def _is_passing(self, reason: Any) -> bool:
        return reason.value in _PASSING or (self._ever_ready and reason.value in _UNEXPLAINED)

    def _on_connect(self, flags: Any, reason: Any, properties: Any) -> None:
        if self._is_passing(reason):
            self._hindered(f"it answers {str(reason)!r}")
        elif reason.is_failure:
            raise InputError(
                f"The broker refused {self._party.name!r}: {reason}. "
                + (
                    "The invitation was revoked, or is for another broker, or the broker has not been reloaded."
                    if self._broker.invite
                    else f"It must know that name, with the password in `password_file` or {PASSWORD_VARIABLE}, or "
                    "with the certificate in `cert_file`."
                )
            )
        else:
            # A topic and MQTT's own header are under 200 bytes.
            allowed = getattr(properties, "MaximumPacketSize", 2**28) - 200
            self._largest_piece = max(min(LARGEST_PIECE, allowed), SMALLEST_PIECE)
            self._piece = min(self._piece, self._largest_piece)
            keepalive = getattr(properties, "ServerKeepAlive", _NO_PINGS)
            if self._party.may_block and 0 < keepalive < _NO_PINGS and not self._ever_ready:
                log.warning(
                    "The broker wants a sign of life every %d s, so it will take this device for dead if a call holds "
                    "Python's lock for longer. Raise the broker's limit, which is `max_keepalive` in Mosquitto.",
                    keepalive,
                )
            self._window = min(_IN_FLIGHT, getattr(properties, "ReceiveMaximum", _IN_FLIGHT))
            self._client.subscribe([(topic, 1) for topic in self._party.topics])

    def _on_subscribe(self, number: int, reasons: list[Any], properties: Any) -> None:
        if passing := [reason for reason in reasons if self._is_passing(reason)]:
            self._hindered(f"it answers {str(passing[0])!r}")
            self._client.disconnect()
            return
        if any(reason.is_failure for reason in reasons):
            topics = " and ".join(self._party.topics)
            raise InputError(f"The broker's access list does not let {self._party.name!r} read {topics}.")
        if self._ever_ready:
            log.info("The broker is back.")
        self._ever_ready = True
        self._obstacle = ""
        self._retry = 0.1
        self._ready.set()
        self._party.connected()
        self._send()

    def _on_publish(self, number: int, reason: Any, properties: Any) -> None:
        if self._is_passing(reason):
            self._outbox.refused()
            if not self._paused:
                self._paused = True
                threading.Thread(target=self._resume_sending, daemon=True).start()
            return
        self._outbox.acknowledged()
        self._last_acknowledged = time.monotonic()
        self._acknowledged += 1
        if self._acknowledged >= self._grow_after and self._piece < self._largest_piece:
            self._piece = min(2 * self._piece, self._largest_piece)
            self._acknowledged = 0
        if reason.is_failure:
            raise InputError(
                f"The broker refused a message from {self._party.name!r}: {reason}. Its access list must let that name "
                f"write to its topics under {self._broker.topic()}, and a certificate's common name must be that name."
            )
        self._send()

    def _resume_sending(self) -> None:
        self._closing.wait(0.5)
        self._paused = False
        self._send()

    def _hindered(self, obstacle: str) -> None:
        if obstacle != self._obstacle and self._ever_ready:
            log.warning("The broker is out of reach: %s.", obstacle)
        self._obstacle = obstacle

    def _on_disconnect(self, flags: Any, reason: Any, properties: Any) -> None:
        if self._closing.is_set() or self._failure or self._ended:
            return
        from_broker = flags.is_disconnect_packet_from_server
        self._takeovers = self._takeovers + 1 if from_broker and reason.value == _TAKEN_OVER else 0
        # Once could be this party's own last connection, which the broker has been slow to drop.
        if self._takeovers > 1:
            raise InputError(f"Another party is using the client id {self._id!r}. Give each its own `client_id`.")
        if not (self._ever_ready or self._obstacle.startswith("it answers")):
            self._obstacle = (
                "it hung up. Check mqtt:// against mqtts://, and whether it wants a certificate in `cert_file`"
            )
        if self._ready.is_set():
            why = f" ({reason})" if from_broker else ""
            log.warning("Lost the broker%s; trying until it is back.", why)
        self._ended = True
        may_be_the_size = self._ready.is_set() and not (from_broker and reason.value in _PASSING)
        self._ready.clear()
        threading.Thread(
            target=self._guarded(self._reconnect), args=(self._client, None, may_be_the_size), daemon=True
        ).start()

    def _reconnect(self, may_be_the_size: bool) -> None:
        self._client.loop_stop()
        with self._sending:
            # A message that ends two connections is too large, for a limit that was not announced or for the link.
            first = next(iter(self._outbox.in_flight), None)
            if may_be_the_size and first and len(first.payload) > SMALLEST_PIECE:
                if first == self._stuck:
                    self._piece = max(min(self._piece, len(first.payload)) // 2, SMALLEST_PIECE)
                    self._acknowledged = 0
                    # A limit that is really there is then tried ever more seldom.
                    self._grow_after *= 2
                self._stuck = first
            self._outbox.take_back()
        self._reach()

    def _reach(self) -> None:
        while not self._closing.wait(self._retry if self._ever_ready or self._obstacle else 0):
            self._retry = min(2 * self._retry, 5 if self._ever_ready else 0.5)
            try:
                return self._connect()
            except ssl.SSLCertVerificationError as error:
                host, port, _ = self._broker.location
                fault = f"The certificate of the broker at {host}:{port} is not trusted: {error.verify_message}"
                if not self._ever_ready:
                    wanted = f"It must be made out to {host}, by the authority in `ca_file`."
                    mend = "The invitation is for another broker." if self._broker.invite else wanted
                    raise InputError(f"{fault}. {mend}") from error
                self._hindered(fault)
            except (OSError, UnicodeError) as error:
                self._hindered(str(error))
        return None

    @contextmanager
    def opened(self) -> Iterator[None]:
        threading.Thread(target=self._guarded(self._reach), args=(None, None), daemon=True).start()
        try:
            give_up = time.monotonic() + PATIENCE
            while not self._ready.wait(0.05) and not self._ever_ready:
                self.check()
                if time.monotonic() > give_up:
                    obstacle = self._obstacle or "it does not answer as an MQTT 5 broker"
                    raise InputError(f"Cannot reach a broker at {self._broker.address}: {obstacle}.")
            yield
        finally:
            self._close()

    def _close(self) -> None:
        """Last words get as long as they make progress."""
        self._last_acknowledged = time.monotonic()
        while self._outbox and not self._failure and time.monotonic() < self._last_acknowledged + PATIENCE / 2:
            time.sleep(0.005)
        self._closing.set()
        if self._client:
            self._client.disconnect(properties=self._properties("DISCONNECT", SessionExpiryInterval=0))
            self._client.loop_stop()

    @property
    def idle(self) -> bool:
        return self._ready.is_set() and not self._outbox

    @property
    def receiving(self) -> bool:
        return time.monotonic() < self._inbox.last_piece + _RECEIVING

    def limit_messages(self, largest: int) -> None:
        self._inbox.largest = largest

    def publish(self, topic: str, message: bytes) -> None:
        self._outbox.add(topic, message)
        self._send()

    def _can_send(self) -> bool:
        outbox = self._outbox
        return (
            bool(outbox.waiting) and len(outbox.in_flight) < self._window and self._ready.is_set() and not self._paused
        )

    def _send(self) -> None:
        # Never waiting for the lock, since paho holds one of its own while it calls back.
        while self._can_send() and self._sending.acquire(blocking=False):
            try:
                if self._can_send():
                    self._client.publish(*self._outbox.take(self._piece), qos=1)
            finally:
                self._sending.release()
