"""One party's connection to the broker, which outlasts the broker's restarts."""

import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from frugalfed.core.errors import Error, InputError, RunFailed
from frugalfed.core.extras import optional
from frugalfed.core.notices import log
from frugalfed.fleet.broker import PASSWORD_VARIABLE, Broker

# Seconds: for a broker that is still starting, and of silence before the broker takes a party for dead.
PATIENCE, _KEEPALIVE = 10.0, 30
_LARGEST_PACKET = 2**28 - 1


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
    ) -> None:
        mqtt = optional("paho.mqtt.client", "mqtt", "A fleet of devices")
        self._broker, self._name, self._topics, self._connected = broker, name, topics, connected
        self._ready, self._ever_ready, self._closing = threading.Event(), False, False
        self._failure: BaseException | None = None
        self._largest, self._last = _LARGEST_PACKET, None
        # A random id, since the broker would cut off whoever had the same one.
        self._client = client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, f"frugalfed-{secrets.token_hex(6)}", protocol=mqtt.MQTTv5
        )
        client.username_pw_set(name, broker.password())
        if broker.location[2]:
            client.tls_set_context(broker.tls_context())
        if will:
            client.will_set(*will, qos=1)
        client.reconnect_delay_set(0.1, 5)
        client.on_socket_open = lambda _, __, opened: opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.on_message = self._guarded(lambda message: heard(message.topic, message.payload))
        client.on_connect = self._guarded(self._on_connect)
        client.on_subscribe = self._guarded(self._on_subscribe)
        client.on_publish = self._guarded(self._on_publish)
        client.on_disconnect = self._guarded(self._on_disconnect)

    def _guarded(self, callback: Callable[..., None]) -> Callable[..., None]:
        """An error would end paho's thread unseen, so it is kept for `check` to raise."""

        def guarded(client: Any, userdata: Any, *arguments: Any) -> None:
            try:
                callback(*arguments)
            except Exception as error:
                self._failure = self._failure or error

        return guarded

    def _on_connect(self, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            raise InputError(
                f"The broker refused {self._name!r}: {reason}. It must know that name, with the password in "
                f"`password_file` or {PASSWORD_VARIABLE}, or with the certificate in `cert_file`."
            )
        self._largest = getattr(properties, "MaximumPacketSize", _LARGEST_PACKET)
        self._client.subscribe([(topic, 1) for topic in self._topics])

    def _on_subscribe(self, number: int, reasons: list[Any], properties: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            raise InputError(f"The broker's access list does not let {self._name!r} read {' and '.join(self._topics)}.")
        if self._ever_ready:
            log.info("The broker is back.")
        self._ever_ready = True
        self._ready.set()
        self._connected()

    def _on_publish(self, number: int, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            raise InputError(
                f"The broker refused a message from {self._name!r}: {reason}. Its access list must let that name write "
                f"to its topics under {self._broker.topic()}, and a certificate's common name must be that name."
            )

    def _on_disconnect(self, flags: Any, reason: Any, properties: Any) -> None:
        if not self._ever_ready:
            raise InputError(
                f"The broker at {self._broker.address} hung up before {self._name!r} could log in. Check mqtt:// "
                "against mqtts://, and whether it wants a certificate that it trusts in `cert_file`."
            )
        if self._ready.is_set() and not self._closing:
            log.warning("Lost the broker; trying until it is back.")
        self._ready.clear()

    def _reach(self) -> None:
        host, port, _ = self._broker.location
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                self._client.connect(host, port, _KEEPALIVE, clean_start=True)
                return
            except ssl.SSLCertVerificationError as error:
                raise InputError(
                    f"The certificate of the broker at {host}:{port} is not trusted: {error.verify_message}. It must "
                    f"be made out to {host}, by the authority in `ca_file`."
                ) from error
            except (OSError, UnicodeError) as error:
                if not isinstance(error, ConnectionRefusedError) or time.monotonic() > give_up:
                    raise InputError(f"Cannot reach a broker at {self._broker.address}: {error}.") from error
                time.sleep(0.2)

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._reach()
        self._client.loop_start()
        try:
            give_up = time.monotonic() + PATIENCE
            while not self._ready.wait(0.02):
                self.check()
                if time.monotonic() > give_up:
                    raise InputError(f"What is at {self._broker.address} does not answer as an MQTT 5 broker.")
            yield
        finally:
            self._closing = True
            if self._last and self._ready.is_set():
                with suppress(RuntimeError, ValueError):
                    self._last.wait_for_publish(2)
            self._client.disconnect()
            self._client.loop_stop()

    def check(self) -> None:
        if isinstance(self._failure, Error):
            raise self._failure
        if self._failure:
            raise RunFailed(
                f"The connection failed: {type(self._failure).__name__}: {self._failure}"
            ) from self._failure

    def publish(self, topic: str, message: bytes) -> None:
        """While the broker is away this drops the message. Each side asks again when it is back."""
        if len(message) + len(topic) + 16 > self._largest:
            raise RunFailed(
                f"A message of {len(message):,} bytes is over the broker's limit of {self._largest:,}. Raise its "
                "max_packet_size, or use a smaller model."
            )
        if self._ready.is_set():
            self._last = self._client.publish(topic, message, qos=1)
