"""A link of the test's own between parties and the test's broker, which can be slow, cut, or speak for the broker."""

import socket
import threading
import time
from contextlib import suppress

CONNECT, CONNACK, PUBLISH, PUBACK, SUBACK, DISCONNECT = 1, 2, 3, 4, 9, 14


def packets(connection):
    """Each MQTT packet whole, with where its body begins."""
    with connection.makefile("rb") as file:
        while head := file.read(2):
            while head[-1] & 0x80 and len(head) > 1 and (more := file.read(1)):
                head += more
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1:]))
            yield head + file.read(length), len(head)


class Link:
    """`rate` is in bytes a second each way, and a connection is cut after `cut_after` bytes in either."""

    def __init__(self, broker, rate=1e9, delay=0.0, cut_after=None):
        self._port, self.rate, self.delay, self.cut_after, self.cuts = broker.port, rate, delay, cut_after, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def relay(self, packet, body, back):
        """What to pass on in place of a packet. `back` is the socket that it came from."""
        return packet

    def _accept(self):
        with suppress(OSError):
            while True:
                party = self._listener.accept()[0]
                ends = party, socket.create_connection(("127.0.0.1", self._port))
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, target in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=(source, target), daemon=True).start()

    def _carry(self, source, target):
        left = self.cut_after or 2**60
        with suppress(OSError):
            for packet, body in packets(source):
                time.sleep(self.delay + len(packet) / self.rate)
                target.sendall(self.relay(packet, body, source)[:left])
                if (left := left - len(packet)) <= 0:
                    self.cuts += 1
                    break
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
