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
from contextlib import contextmanager
from typing import Any

from frugalfed.core.errors import Error, InputError, RunFailed
from frugalfed.core.extras import optional
from frugalfed.core.notices import log
from frugalfed.fleet.broker import PASSWORD_VARIABLE, Broker
from frugalfed.fleet.pieces import LARGEST_PIECE, SMALLEST_PIECE, Inbox, Outbox

# Seconds: for a broker or a network that is still starting, and of silence before the broker takes a party for dead.
PATIENCE, KEEPALIVE = 10.0, 30
# For a party whose own code may hold the GIL for long, so that it cannot ping. TCP's keep-alive stands in.
NO_PINGS = 2**16 - 1
# Seconds after a cut: for which the broker keeps a party's messages, and before it sends the party's will.
_SESSION, _WILL_DELAY = 120, 3
# HiveMQ allows no more unacknowledged messages than this.
_IN_FLIGHT = 10
# MQTT's codes for unavailable, busy, shutting down, over a rate and over a quota.
_PASSING = (0x88, 0x89, 0x8B, 0x96, 0x97, 0x9F)


def _tune(opened: socket.socket) -> None:
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {"TCP_NODELAY": 1, "TCP_KEEPIDLE": KEEPALIVE, "TCP_KEEPINTVL": 10}.items():
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


class Connection:
    """`heard` gets each topic and message, and `connected` is called on each connection, both on paho's thread."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        topics: list[str],
        heard: Callable[[str, bytes], None],
        connected: Callable[[], None],
        will: tuple[str, bytes] | None = None,
        keepalive: int | None = None,
    ) -> None:
        self._mqtt = optional("paho.mqtt.client", "mqtt", "A fleet of devices")
        self._broker, self._name, self._topics, self._will = broker, name, topics, will
        self._heard, self._connected, self._keepalive = heard, connected, keepalive or KEEPALIVE
        # A random id, since the broker would cut off whoever had the same one.
        self._id = broker.client_id or f"frugalfed-{secrets.token_hex(6)}"
        self._password, self._tls = broker.password(), broker.tls_context() if broker.location[2] else None
        self._ready, self._closing, self._ever_ready = threading.Event(), threading.Event(), False
        self._failure: BaseException | None = None
        self._client: Any = None
        self._outbox, self._sending, self.inbox = Outbox(), threading.Lock(), Inbox(2**32)
        self._piece, self._window, self._paused, self._acknowledged = LARGEST_PIECE, _IN_FLIGHT, False, 0.0
        # Why the broker was last out of reach; and the last message that a connection ended on.
        self._obstacle, self._stuck, self._retry = "", object(), 0.1

    def _properties(self, packet: str, **values: int) -> Any:
        properties = self._mqtt.Properties(getattr(self._mqtt.PacketTypes, packet))
        for name, value in values.items():
            setattr(properties, name, value)
        return properties

    def _connect(self) -> None:
        mqtt, (host, port, _) = self._mqtt, self._broker.location
        client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, self._id, protocol=mqtt.MQTTv5, reconnect_on_failure=False
        )
        client.username_pw_set(self._name, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        if self._will:
            client.will_set(
                *self._will, qos=1, properties=self._properties("WILLMESSAGE", WillDelayInterval=_WILL_DELAY)
            )
        client.on_socket_open = lambda _, __, opened: _tune(opened)
        for event in ("on_message", "on_connect", "on_subscribe", "on_publish", "on_disconnect"):
            setattr(client, event, self._guarded(getattr(self, f"_{event}")))
        # Without a large maximum, a broker queues what a busy party has not read, and drops it past a thousand.
        wishes = self._properties("CONNECT", SessionExpiryInterval=_SESSION, ReceiveMaximum=2**16 - 1)
        self._client, self._ended = client, False
        client.connect(host, port, self._keepalive, clean_start=not self._ever_ready, properties=wishes)
        client.disconnect() if self._closing.is_set() else client.loop_start()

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
        if (whole := self.inbox.whole(topic := message.topic, message.payload)) is not None:
            self._heard(topic, whole)

    def _on_connect(self, flags: Any, reason: Any, properties: Any) -> None:
        if reason.value in _PASSING:
            self._hindered(f"it answers {str(reason)!r}")
        elif reason.is_failure:
            raise InputError(
                f"The broker refused {self._name!r}: {reason}. "
                + (
                    "The invitation was revoked, or is for another broker, or the broker has not been reloaded."
                    if self._broker.invite
                    else f"It must know that name, with the password in `password_file` or {PASSWORD_VARIABLE}, or "
                    "with the certificate in `cert_file`."
                )
            )
        else:
            # A topic and MQTT's own header are under 200 bytes.
            self._piece = max(min(self._piece, getattr(properties, "MaximumPacketSize", 2**28) - 200), SMALLEST_PIECE)
            self._window = min(_IN_FLIGHT, getattr(properties, "ReceiveMaximum", _IN_FLIGHT))
            self._client.subscribe([(topic, 1) for topic in self._topics])

    def _on_subscribe(self, number: int, reasons: list[Any], properties: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            raise InputError(f"The broker's access list does not let {self._name!r} read {' and '.join(self._topics)}.")
        if self._ever_ready:
            log.info("The broker is back.")
        self._ever_ready, self._obstacle, self._retry = True, "", 0.1
        self._ready.set()
        self._connected()
        self._send()

    def _on_publish(self, number: int, reason: Any, properties: Any) -> None:
        if reason.value in _PASSING:
            self._outbox.refused()
            if not self._paused:
                self._paused = True
                threading.Thread(target=self._resume_sending, daemon=True).start()
            return
        self._outbox.acknowledged()
        self._acknowledged = time.monotonic()
        if reason.is_failure:
            raise InputError(
                f"The broker refused a message from {self._name!r}: {reason}. Its access list must let that name write "
                f"to its topics under {self._broker.topic()}, and a certificate's common name must be that name."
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
        if not (self._ever_ready or self._obstacle.startswith("it answers")):
            self._obstacle = (
                "it hung up. Check mqtt:// against mqtts://, and whether it wants a certificate in `cert_file`"
            )
        if self._ready.is_set():
            why = f" ({reason})" if flags.is_disconnect_packet_from_server else ""
            log.warning("Lost the broker%s; trying until it is back.", why)
        self._ended, was_ready = True, self._ready.is_set()
        self._ready.clear()
        threading.Thread(
            target=self._guarded(self._reconnect), args=(self._client, None, was_ready), daemon=True
        ).start()

    def _reconnect(self, was_ready: bool) -> None:
        self._client.loop_stop()
        with self._sending:
            # A message that ends two connections is too large, for a limit that was not announced or for the link.
            if was_ready and (first := next(iter(self._outbox.in_flight), None)):
                if first == self._stuck:
                    self._piece = max(min(self._piece, len(first.payload)) // 2, SMALLEST_PIECE)
                self._stuck = first
            self._outbox.take_back()
        self._reach()

    def _reach(self) -> None:
        while not self._closing.wait(self._retry * bool(self._ever_ready or self._obstacle)):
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
        self._acknowledged = time.monotonic()
        while self._outbox and not self._failure and time.monotonic() < self._acknowledged + PATIENCE / 2:
            time.sleep(0.005)
        self._closing.set()
        if self._client:
            self._client.disconnect(properties=self._properties("DISCONNECT", SessionExpiryInterval=0))
            self._client.loop_stop()

    def check(self) -> None:
        if isinstance(self._failure, Error):
            raise self._failure
        if self._failure:
            kind = type(self._failure).__name__
            raise RunFailed(f"The connection failed: {kind}: {self._failure}") from self._failure

    @property
    def idle(self) -> bool:
        return self._ready.is_set() and not self._outbox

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
