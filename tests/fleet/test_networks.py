"""Slow and broken links, and brokers with limits."""

import random
import socket
import threading
import time
from unittest.mock import Mock

import pytest
from fleets import PATIENCE, Mosquitto, listening, served, started, until
from networks import CONNACK, CONNECT, DISCONNECT, PUBACK, PUBLISH, SUBACK, Link
from support import sha

import frugalfed as ff
from frugalfed.fleet.mqtt import connection
from frugalfed.fleet.mqtt.connection import Connection
from frugalfed.fleet.mqtt.pieces import Inbox, Outbox
from frugalfed.fleet.transport import Party

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("mosquitto")]
METHOD, MODEL = ff.FedAvg(step_size=0.05), ff.MLP(hidden=[128, 128])
PLAIN = "listener 8883 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"


def assert_undisturbed(way, sites, rounds=3):
    fleet = served(way, sites, ff.RemoteLearning(label="ill", model=MODEL), METHOD, rounds, quorum="all", eval_every=9)
    assert sha(fleet) == sha(ff.run(ff.Learning(ff.read_table(sites["a"].parent, "ill"), MODEL), METHOD, rounds))


def sender(address, heard=lambda *_: None):
    return Connection(ff.Broker(address), Party("a", ["own"], heard))


def test_a_link_that_is_slow_late_and_cut_before_any_model_is_through(broker, sites):
    with Link(broker, rate=2e6, delay=0.002, cut_after=60_000) as link:
        assert_undisturbed(link, sites)
    assert link.cuts > 20


@pytest.mark.parametrize("limit", ["max_packet_size 3000", "message_size_limit 3000"])
def test_messages_over_a_limit_that_the_broker_announces_or_not(limit, sites, tmp_path):
    broker = Mosquitto(tmp_path, f"{PLAIN}{limit}\n")
    try:
        assert_undisturbed(broker, sites)
    finally:
        broker.kill()


def test_an_upload_that_outlasts_several_keepalives(broker, monkeypatch, caplog):
    monkeypatch.setattr(connection, "KEEPALIVE", 2)
    message = random.Random(0).randbytes(600_000)
    with listening(broker, "up") as heard, Link(broker, rate=100_000) as link, (own := sender(link.address)).opened():
        own.publish("up", message)
        until(lambda: heard)
    assert heard == [message] and "Lost the broker" not in caplog.text


def test_a_simulator_that_holds_the_gil_past_the_keepalive_and_the_deadline(broker, command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from frugalfed.fleet.mqtt import connection\nconnection.KEEPALIVE = 1\n"
    )
    (tmp_path / "site_a.py").write_text(
        "import ctypes\ndef cost(x, rng):\n    print('call')\n"
        "    ctypes.PyDLL(None).sleep(0 if x[0] else 7)\n    return x[0]\n"
    )
    device = command("join", "site_a.py:cost", env={"PYTHONPATH": str(tmp_path)})
    method = ff.FedRZO(step_size=1, local_steps=1)
    result = served(broker, {}, ff.BlackBox({"site_a": print}, [0.0]), method, 1, clients=1, deadline=1)
    device.process.wait(PATIENCE)
    assert result.x == pytest.approx(-1) and device.log.count("call\n") == 2


class Busy(Link):
    """Refuses two logins and three messages in passing, and allows four unacknowledged ones."""

    logins, refusals, unacknowledged, most = 2, 3, 0, 0

    def relay(self, packet, body, back):
        kind = packet[0] >> 4
        if kind == CONNECT and self.logins:
            self.logins -= 1
            back.sendall(bytes([CONNACK << 4, 3, 0, 0x89, 0]))
            back.shutdown(socket.SHUT_WR)
            return b""
        if kind == CONNACK:
            return bytes([CONNACK << 4, 6, 0, 0, 3, 0x21, 0, 4])
        if kind == PUBLISH:
            self.unacknowledged += 1
            self.most = max(self.most, self.unacknowledged)
            # The broker still acknowledges it, and nobody hears that topic.
            return packet.replace(b"up", b"no", 1) if self.refusals and b"first" in packet else packet
        if kind == PUBACK:
            time.sleep(0.005)
            self.unacknowledged -= 1
            if self.refusals:
                self.refusals -= 1
                return bytes([PUBACK << 4, 3, *packet[body : body + 2], 0x97])
        return packet


def test_a_busy_broker_is_tried_again_and_its_receive_maximum_is_kept(broker):
    messages = [b"first", *(b"%d" % number for number in range(40))]
    with listening(broker, "up") as heard, Busy(broker) as link, (own := sender(link.address)).opened():
        for message in messages:
            own.publish("up", message)
        until(lambda: own.check() or set(heard) == set(messages))
    assert (link.logins, link.refusals, link.most) == (0, 0, 4)


class Moody(Link):
    """Ends a connection with the next of its `cuts` at each message, and gives each code in `codes` once after that."""

    def __init__(self, broker, cuts, codes=()):
        self.ends = list(cuts)
        self.codes = dict(codes)
        self.has_cut = False
        self.sizes = []
        super().__init__(broker)

    def relay(self, packet, body, back):
        kind = packet[0] >> 4
        if kind == PUBLISH and self.ends:
            self.has_cut = True
            back.sendall(bytes([DISCONNECT << 4, 2, self.ends.pop(0), 0]))
            back.shutdown(socket.SHUT_WR)
            return b""
        if kind == PUBLISH:
            self.sizes.append(len(packet))
        if not (self.has_cut and kind in self.codes):
            return packet
        number = packet[body : body + 2]
        code = self.codes.pop(kind)
        return bytes(
            [kind << 4, *{CONNACK: [3, 0, code, 0], SUBACK: [4, *number, 0, code], PUBACK: [3, *number, code]}[kind]]
        )


def test_a_broker_that_refuses_in_passing_after_a_cut_is_tried_again(broker):
    codes = {CONNACK: 0x80, SUBACK: 0x97, PUBACK: 0x83}
    with listening(broker, "up") as heard, Moody(broker, [0x8B], codes) as link, (own := sender(link.address)).opened():
        own.publish("up", b"word")
        until(lambda: own.check() or (own.idle and not link.codes))
    assert set(heard) == {b"word"}


@pytest.mark.parametrize(("cuts", "size"), [([0x96] * 2, 40), ([0x96] * 2, 20_000), ([0x95] * 2, 40)])
def test_cuts_that_are_not_about_a_messages_size_do_not_shrink_the_pieces(cuts, size, broker):
    with Moody(broker, cuts) as link, (own := sender(link.address)).opened():
        own.publish("up", bytes(size))
        until(lambda: own.check() or own.idle)
        own.publish("up", bytes(100_000))
    assert len(link.sizes) == 1 + 4


def test_pieces_that_were_made_smaller_grow_back(broker):
    with Moody(broker, [0x95] * 2) as link, (own := sender(link.address)).opened():
        own.publish("up", bytes(20_000))
        until(lambda: own.check() or own.idle)
        own.publish("up", bytes(8_000_000))
    assert link.sizes[2] < 10_100 and max(link.sizes) > 32_000


def test_two_parties_with_one_client_id_end_with_advice(broker):
    with Moody(broker, [0x8E] * 2) as link, (own := sender(link.address)).opened():
        own.publish("up", b"word")
        with pytest.raises(ff.InputError, match="Give each its own `client_id`"):
            until(own.check)


def test_a_black_box_is_warned_of_a_broker_that_wants_pings(tmp_path, caplog):
    broker = Mosquitto(tmp_path, f"{PLAIN}max_keepalive 60\n")
    try:
        with Connection(ff.Broker(broker.address), Party("a", ["own"], may_block=True)).opened():
            assert "a sign of life every 60 s" in caplog.text
    finally:
        broker.kill()


def test_on_macos_the_keepalive_is_set_under_its_own_name(monkeypatch):
    monkeypatch.delattr(socket, "TCP_KEEPIDLE", raising=False)
    monkeypatch.setattr(socket, "TCP_KEEPALIVE", 0x10, raising=False)
    opened = Mock()
    connection._tune(opened)
    opened.setsockopt.assert_any_call(socket.IPPROTO_TCP, 0x10, connection.KEEPALIVE)


def test_a_party_that_is_slow_to_read_loses_nothing_past_the_brokers_queue(broker):
    release, heard = threading.Event(), []
    with sender(broker.address, lambda *got: release.wait(PATIENCE) and heard.append(got)).opened():
        with (own := Connection(ff.Broker(broker.address), Party("b", ["x"]))).opened():
            for number in range(1500):
                own.publish("own", b"%d" % number)
        release.set()
        until(lambda: len(heard) == 1500)


def test_a_network_that_is_not_up_yet_is_waited_for(broker, monkeypatch):
    connect, failures = socket.create_connection, [socket.gaierror(-3, "no name server"), OSError(101, "no route")]

    def booting(*arguments, **options):
        if failures:
            raise failures.pop()
        return connect(*arguments, **options)

    monkeypatch.setattr(socket, "create_connection", booting)
    with sender(broker.address).opened():
        assert not failures


def test_a_device_that_may_not_read_is_named(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("frugalfed.fleet.device.device._FIRST_GREETING", 0.1)
    monkeypatch.setattr("frugalfed.fleet.device.device._LAST_GREETING", 0.1)
    (tmp_path / "rules").write_text("pattern write frugalfed/+/from/%u\nuser server\ntopic frugalfed/#\n")
    broker = Mosquitto(tmp_path, f"{PLAIN}acl_file rules\n")
    try:
        started(ff.serve, broker=broker.address, clients=1, out=tmp_path / "run")
        started(ff.join, sites["a"], name="a", broker=broker.address)
        until(lambda: (status := tmp_path / "run" / "status.json").exists() and "access list" in status.read_text())
    finally:
        broker.kill()


@pytest.mark.parametrize("seed", range(20))
def test_pieces_of_any_size_in_any_order_and_twice_make_the_message(seed):
    rng, outbox, inbox, pieces = random.Random(seed), Outbox(), Inbox(10**6), []
    outbox.add("t", message := rng.randbytes(rng.randint(3000, 50_000)))
    while outbox:
        size = rng.randint(128, 2000)
        pieces.append(outbox.take(size)[1])
        assert len(pieces[-1]) <= size
        outbox.take_back() if rng.random() < 0.2 else outbox.acknowledged()
    rng.shuffle(pieces)
    assert [whole for piece in pieces if (whole := inbox.whole("t", piece))] == [message]
    assert Inbox(100).whole("t", pieces[0]) == pieces[0]
