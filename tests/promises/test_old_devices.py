"""A device of any release from 0.3 on works with today's server, and today's device with a later server."""

import json
import queue
import runpy
from pathlib import Path

import msgspec
import numpy as np
import pytest
from fleets import PATIENCE, InMemory, served, site, started
from host_board import OK, HostBoard, built
from pilots import COMPILER
from support import needs

import frugalfed as ff
from frugalfed.config import served_run
from frugalfed.fleet import messages
from frugalfed.fleet.device import device
from frugalfed.fleet.transport import Party

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
SCRIPT = runpy.run_path(str(Path(__file__).with_name("conversations.py")))
RECORDED = {
    f"{path.stem} {name}": conversation
    for path in sorted(SCRIPT["FOLDER"].glob("*.json"))
    for name, conversation in json.loads(path.read_text()).items()
}
ROLL_CALL = 4
SETTINGS = 5
WORK = 6


def unpacked(data):
    assert data[:2] == b"F\x03"
    return msgspec.msgpack.decode(data[2:])


def assert_reads_as(now, then, optional=()):
    """A message may have gained fields at its end, and a part may have gained settings that are marked optional."""
    if isinstance(then, dict):
        added = {f"{then['type']}.{name}" for name in now.keys() - then.keys()} if "type" in then else set()
        assert added <= set(optional) and then.keys() <= now.keys()
        for name in then:
            assert_reads_as(now[name], then[name], optional)
    elif isinstance(then, list):
        assert len(now) >= len(then)
        for new, old in zip(now, then, strict=False):
            assert_reads_as(new, old, optional)
    else:
        assert now == (pytest.approx(then, rel=0.02) if isinstance(then, float) else then)


def header(request):
    """The last bits of a model may differ from machine to machine, and so may its checksum."""
    version, head, (payload, extras) = msgspec.msgpack.decode(request[4 : 4 + int.from_bytes(request[:4], "little")])
    return [version, head, payload, extras | ({"n.crc": 0} if "n.crc" in extras else {})]


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_device_is_told_what_it_was_told_then(name):
    broker = InMemory(None)
    heard = queue.SimpleQueue()
    listener = Party(
        "a", ["frugalfed/default/to/a", "frugalfed/default/all"], lambda _, data: heard.put(unpacked(data))
    )
    link = broker.address.link(listener)
    with link.opened(), SCRIPT["serving"](name.split()[1], broker) as server:
        for _ in range(2):
            assert heard.get(timeout=PATIENCE)[0] == ROLL_CALL
        for direction, data in RECORDED[name]["said"]:
            then = unpacked(bytes.fromhex(data))
            if direction == "from":
                link.publish("frugalfed/default/from/a", bytes.fromhex(data))
            elif then[0] != ROLL_CALL:
                now = heard.get(timeout=PATIENCE)
                if then[0] == WORK:
                    new, old = header(now.pop(8)), header(then.pop(8))
                    assert [entries.keys() for entries in new[2:]] == [entries.keys() for entries in old[2:]]
                    assert_reads_as(new, old)
                assert_reads_as(now, then, now[17] if then[0] == SETTINGS else ())
        result = server.result(PATIENCE)
    assert result.summary["status"] == "finished" and result.x == pytest.approx(np.array(RECORDED[name]["x"]), abs=1e-5)


BOARDS = sorted(SCRIPT["FOLDER"].glob("*-board"))


@pytest.mark.parametrize("folder", BOARDS, ids=lambda folder: folder.name)
def test_a_recorded_board_gets_the_very_same_frames(folder):
    broker = InMemory(None)
    heard = queue.SimpleQueue()
    link = broker.address.link(
        Party("a", ["frugalfed/default/to/a", "frugalfed/default/all"], lambda _, data: heard.put(data))
    )
    with link.opened(), SCRIPT["serving_a_board"](folder, broker) as server:
        for _ in range(2):
            assert unpacked(heard.get(timeout=PATIENCE))[0] == ROLL_CALL
        for direction, data in json.loads((folder / "frames.json").read_text()):
            if direction == "from":
                link.publish("frugalfed/default/from/a", bytes.fromhex(data))
            else:
                assert heard.get(timeout=PATIENCE).hex() == data
        assert server.result(PATIENCE).summary["rounds"] == 3


@pytest.mark.parametrize("folder", BOARDS, ids=lambda folder: folder.name)
def test_todays_core_takes_up_a_recorded_boards_state(folder, tmp_path):
    needs(COMPILER)
    board = HostBoard(built(ff.load(folder).model, tmp_path))
    assert board.restore((folder / "board-state").read_bytes()) == OK
    assert board.greet().hex() == json.loads((folder / "frames.json").read_text())[0][1]


def test_there_are_recordings():
    assert len(RECORDED) >= len(SCRIPT["RUNS"]) and BOARDS


def test_a_device_of_a_later_release_and_protocol_is_admitted(broker, monkeypatch):
    def later(message):
        fields = msgspec.to_builtins(message, builtin_types=[bytes])
        return b"F\x03" + msgspec.msgpack.encode([*fields, "a field that came later"])

    monkeypatch.setattr(device, "RELEASE", "9.0.0")
    monkeypatch.setattr(messages, "encode", later)
    assert served(broker, {"a": site(0)}, SCRIPT["ROWS"], ff.FedAvg(), 2).summary["rounds"] == 2


@pytest.mark.parametrize(
    ("method", "optional", "words"),
    [
        ({"momentum": 0}, ["FedAvg.momentum"], None),
        ({"momentum": 0.9}, [], "needs FedAvg's `momentum`, which release"),
        ({"type": "FedNext"}, [], "needs FedNext, which release"),
    ],
)
def test_a_device_ignores_what_a_later_server_says_it_may_and_names_the_rest(
    method, optional, words, broker, monkeypatch
):
    usual = served_run._remote_settings

    def later(*arguments):
        settings = usual(*arguments)
        return msgspec.structs.replace(settings, method=settings.method | method, optional=optional)

    monkeypatch.setattr(served_run, "_remote_settings", later)
    started(ff.serve, SCRIPT["ROWS"], ff.FedAvg(), 1, broker=broker.address, clients=1)
    if words:
        with pytest.raises(ff.InputError, match=words):
            ff.join(site(0), name="a", broker=broker.address)
    else:
        assert ff.join(site(0), name="a", broker=broker.address).summary["status"] == "finished"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"aggregator": ff.Masked()}, "needs masks"),
        ({"privacy": ff.Privacy(3)}, "needs differential privacy"),
        ({"problem": ff.RemoteLearning(text=["note"], model=ff.Pretrained("any"))}, "needs PyTorch"),
    ],
)
def test_a_device_that_lacks_an_ability_is_told_which(options, words, broker, monkeypatch):
    monkeypatch.setattr(device, "installed_abilities", lambda: [])
    started(ff.serve, **{"problem": SCRIPT["ROWS"], "rounds": 1, "broker": broker.address, "clients": 3} | options)
    with pytest.raises(ff.InputError, match=words):
        ff.join(site(0), name="a", broker=broker.address)
