"""The shipped broker configuration, with TLS, passwords, certificates and its access list."""

import re
import shutil
import socket
import subprocess
import threading

import msgspec
import pytest
import trustme
from fleets import PATIENCE, Command, Mosquitto, listening, started, until
from support import ROOT, cli, needs

import frugalfed as ff
from frugalfed.config.device import DeviceBuilder
from frugalfed.config.serialiser import describe
from frugalfed.fleet.messages import RemoteSettings
from frugalfed.fleet.mqtt.connection import Connection
from frugalfed.fleet.transport import Party

NAMES, SETUP = ("server", "a", "b2"), ROOT / "src" / "frugalfed" / "fleet" / "setup"


class Secured:
    def __init__(self, folder, certificates=False):
        needs({"mosquitto_passwd": "mosquitto"})
        self.folder, self.authority = folder, trustme.CA()
        self.authority.cert_pem.write_to_path(folder / "ca.crt")
        self.certify("broker", self.authority, "127.0.0.1")
        shutil.copy(SETUP / "access-list", folder)
        (folder / "passwords").write_text("".join(f"{name}:secret-of-{name}\n" for name in NAMES))
        subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True, capture_output=True)
        for name in NAMES:
            (folder / f"{name}.password").write_text(f"secret-of-{name}\n")
            self.certify(name, self.authority)
        shipped = (
            (SETUP / "mosquitto.conf").read_text().replace("$listener", "8883 127.0.0.1").replace("user $user", "")
        )
        self.mosquitto = Mosquitto(folder, re.sub(r"^#(?=\w)", "", shipped, flags=re.M) if certificates else shipped)
        self.address = self.mosquitto.address.replace("mqtt:", "mqtts:")

    def certify(self, name, authority, host="device.invalid"):
        issued = authority.issue_cert(host, common_name=name)
        issued.cert_chain_pems[0].write_to_path(self.folder / f"{name}.crt")
        issued.private_key_pem.write_to_path(self.folder / f"{name}.key")

    def by_password(self, name):
        return ff.Broker(self.address, ca_file=self.folder / "ca.crt", password_file=self.folder / f"{name}.password")

    def by_certificate(self, name):
        files = {"cert_file": self.folder / f"{name}.crt", "key_file": self.folder / f"{name}.key"}
        return ff.Broker(self.address, ca_file=self.folder / "ca.crt", **files)


@pytest.fixture
def secured(tmp_path, request, monkeypatch):
    monkeypatch.setattr("frugalfed.fleet.mqtt.connection.PATIENCE", 4)
    secured = Secured(tmp_path, getattr(request, "param", False))
    yield secured
    secured.mosquitto.kill()


@pytest.mark.slow
def test_a_run_over_tls_leaves_no_secret_in_any_folder_or_log(secured, sites, tmp_path):
    reach = ["--broker", secured.address, "--ca-file", "ca.crt"]
    parties = [
        Command(tmp_path, "join", sites["a"], *reach, "--password-file", "a.password", "--out", "runs/a"),
        Command(tmp_path, "join", sites["b2"], *reach, "--out", "runs/b2", env={"FRUGALFED_PASSWORD": "secret-of-b2"}),
        Command(
            *(tmp_path, "serve", *reach, "--password-file", "server.password", "--out", "runs/server"),
            *("--label", "ill", "--clients", 2, "--rounds", 9, "--json"),
        ),
    ]
    try:
        assert [party.ends() for party in parties][-1]["status"] == "finished"
    finally:
        for party in parties:
            party.kill()
    written = [path.read_bytes() for path in (tmp_path / "runs").glob("*/*")] + [own.log.encode() for own in parties]
    assert len(written) > 15 and not any(b"secret-of" in content for content in written)


def test_a_wrong_or_missing_password_fails(secured, sites):
    for broker in (secured.by_password("b2"), ff.Broker(secured.address, ca_file=secured.folder / "ca.crt")):
        with pytest.raises(ff.InputError, match="The broker refused 'a': Not authorized"):
            ff.join(sites["a"], name="a", broker=broker)


@pytest.mark.slow
def test_a_broker_with_an_untrusted_certificate_or_another_name_fails(secured, sites):
    trustme.CA().cert_pem.write_to_path(secured.folder / "other.crt")
    for broker in (
        ff.Broker(secured.address),
        ff.Broker(secured.address, ca_file=secured.folder / "other.crt", insecure=True),
        ff.Broker(secured.address.replace("127.0.0.1", "localhost"), ca_file=secured.folder / "ca.crt"),
    ):
        with pytest.raises(ff.InputError, match="is not trusted"):
            ff.join(sites["a"], name="a", broker=broker)
    with pytest.raises(ff.InputError, match="hung up"):
        ff.join(sites["a"], name="a", broker=secured.mosquitto.address)


@pytest.mark.parametrize("secured", [True], indirect=True)
@pytest.mark.slow
def test_certificates_for_devices(secured, sites):
    device = started(ff.join, sites["a"], name="a", broker=secured.by_certificate("a"))
    result = ff.serve(ff.RemoteLearning(label="ill"), rounds=3, broker=secured.by_certificate("server"), clients=1)
    assert device.result(PATIENCE).summary["model_sha256"] == result.summary["model_sha256"]
    with pytest.raises(ff.InputError, match="refused a message from 'b2'"):
        ff.join(sites["a"], name="b2", broker=secured.by_certificate("a"))
    secured.certify("a", trustme.CA())
    for broker in (secured.by_certificate("a"), secured.by_password("a")):
        with pytest.raises(ff.InputError, match=r"hung up|Cannot reach"):
            ff.join(sites["a"], name="a", broker=broker)


@pytest.mark.parametrize("topic", ["from/b2", "to/b2", "to/a", "all"])
def test_a_device_can_neither_write_nor_read_anothers_topic(secured, topic):
    heard = {name: [] for name in NAMES}
    server, a, b2 = (
        Connection(secured.by_password(name), Party(name, ["#"], lambda *got, log=heard[name]: log.append(got)))
        for name in NAMES
    )
    with server.opened(), a.opened(), b2.opened():
        a.publish(f"frugalfed/default/{topic}", b"forged")
        until(lambda: a._failure)
        with pytest.raises(ff.InputError, match="refused a message from 'a': Not authorized"):
            a.check()
        b2.publish("frugalfed/default/from/b2", b"private")
        until(lambda: heard["server"])
        for last in ("to/b2", "all"):
            server.publish(f"frugalfed/default/{last}", last.encode())
        until(lambda: all(own and own[-1][1] == b"all" for own in heard.values()))
    seen = {name: [message for _, message in own] for name, own in heard.items()}
    assert seen == {"server": [b"private", b"all"], "a": [b"all"], "b2": [b"to/b2", b"all"]}


def test_no_delay_is_set_on_the_socket_after_each_connection(broker, mosquitto):
    connected = threading.Semaphore(0)
    connection = Connection(ff.Broker(broker.address), Party("a", ["x"], connected=connected.release))
    with connection.opened():
        for _ in range(2):
            assert connected.acquire(timeout=PATIENCE)
            assert connection._client.socket().getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            broker.kill()
            broker.start()


@pytest.mark.parametrize(
    "address", ["mqtt://broker.invalid", "192.0.2.1:1883", "localhost.invalid", "127.0.0.1.invalid"]
)
def test_plain_text_is_refused_off_loopback_unless_asked_for(address):
    with pytest.raises(ff.InputError, match="plain text"):
        ff.Broker(address)
    assert ff.Broker(address, insecure=True).location[1:] == (1883, False)


def test_addresses():
    assert ff.Broker("mqtts://broker.invalid").location == ff.Broker("broker.invalid:8883").location
    assert ff.Broker("[::1]:1884").location == ("::1", 1884, False)
    for address in ("http://localhost", "localhost:port", "", "mqtt://localhost/topic"):
        with pytest.raises(ff.InputError, match="must be like"):
            ff.Broker(address)
    for options in ({"address": "mqtts://a:hunter2@localhost"}, {"address": "localhost", "password_file": "hunter2"}):
        with pytest.raises(ff.InputError) as caught:
            ff.Broker(**options)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["a/b", "+", "#", "a\n", "", "$SYS", "..", "a" * 65, "é", "a\x00", "server"])
def test_a_name_cannot_reach_into_a_topic(name, sites):
    result = cli("join", sites["a"], "--name", name, "--broker", "localhost:1")
    assert result.exit_code == 2 and "--name" in result.stderr
    if name != "server":
        with pytest.raises(ff.InputError, match="fleet must be"):
            ff.Broker("localhost:1", fleet=name)


def test_no_row_and_no_identifier_crosses_the_broker(broker, tmp_path):
    rows = {
        "name": [f"Person {number}" for number in range(60)],
        "mrn": [7_000_003 + 17 * number for number in range(60)],
        "dose": [1.0 + number * 13 % 60 / 7 for number in range(60)],
        "notes": [f"Person with {number} worries" if number % 6 == 0 else None for number in range(60)],
        "ssn": [f"Person-{number // 2}" for number in range(60)],
        "ill": ["yes", "no"] * 30,
    }
    with listening(broker) as heard:
        started(ff.join, rows, name="table", broker=broker.address)
        live = (dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True))
        started(ff.join, live, name="live", broker=broker.address)
        ff.serve(ff.RemoteLearning(label="ill", stream=ff.Stream()), rounds=3, broker=broker.address, clients=2)

    traffic = b"".join(heard)
    assert b"dose" in traffic and b"Person" not in traffic
    secrets = [float(value) for value in (*rows["dose"][1:], *rows["mrn"]) if value % 1 or value > 99]
    assert not any(msgspec.msgpack.encode(value) in traffic for value in secrets)


def test_a_device_makes_nothing_that_a_message_names(tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    trap = f"{tmp_path / 'trap.py'}:Method"
    learning = describe(ff.RemoteLearning(label="y"), for_device=True)
    for method, rows in (
        ({"type": "in memory", "name": trap, "settings": {}}, None),
        ({"type": trap}, None),
        ({"type": "class", "reference": trap, "settings": {}}, None),
        ({"type": "problem", "reference": trap}, None),
        (None, learning | {"test": str(tmp_path / "trap.py")}),
        (None, learning | {"model": {"type": "TorchModel", "reference": trap}}),
        (None, learning | {"model": {"type": "Pretrained", "name": str(tmp_path)}}),
        (None, {"type": "read_table", "source": str(tmp_path / "trap.py")}),
    ):
        settings = RemoteSettings(0, 0, "run", 0, method, rows, describe(ff.Mean()), False, None, False)
        with pytest.raises(ff.InputError):
            DeviceBuilder("a", {}).learning(settings)
    assert not (tmp_path / "sprung").exists()
