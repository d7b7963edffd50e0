"""A mock server sends a site altered requests. Each gets a refusal, or a reply within the plan."""

import json

import msgspec
import numpy as np
import pytest
from fleets import InMemory, listening, served, site

import frugalfed as ff
from frugalfed.config.device import DeviceBuilder
from frugalfed.core.secrets import Secret
from frugalfed.fleet import messages
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.device.sources import TableSource
from frugalfed.fleet.device.worker import Worker
from frugalfed.privacy.ledger import Ledger
from frugalfed.privacy.planning import policy_of
from frugalfed.storage import wire

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning", "ignore::RuntimeWarning")
ROUNDS = 3
NAMES = ["x", "y", "step", "steps", "pause", "pull", "points", "effort", "final", "part", "model"]
NAMES += ["n.x", "n.key", "n.version", "n.crc", "n.log", "a.peers", "a.nonce", "s.rates", "b.mean"]
KINDS = ["train", "evaluate", "loss", "slope", "project", "a.key", "a.agree", "a.open", "a.other", ""]
NUMBERS = [0, 1, -1, 2, ROUNDS, 6000, 2**40, 2**63 - 1, True, False, 0.5, -0.1, 1e30, 1e300, np.inf, np.nan]


def conversation(method, unit, aggregator):
    """The settings and the work that an honest server sends to device `a`."""
    broker = InMemory(None)
    problem = ff.RemoteLearning(
        label="ill", labels=["no", "yes"], drop=["note", "lab"], group="dose" * (unit == "group") or None
    )
    sites = {name: site(seed) for seed, name in enumerate("abc")}
    with listening(broker, "frugalfed/+/to/a") as heard:
        served(broker, sites, problem, method, ROUNDS, privacy=ff.Privacy(8, unit=unit), aggregator=aggregator)
    sent = list(map(messages.decode_down, heard))
    settings = [message for message in sent if isinstance(message, messages.RemoteSettings)]
    return settings[-1], [message for message in sent if isinstance(message, messages.Work)]


class Site:
    """A device's worker, which starts again after each refusal with the ledger that it had."""

    def __init__(self, settings, table):
        self.ledger = []
        ledger = Ledger(None, None, self.ledger.append)
        ledger.accept(settings.run, settings.privacy)
        policy = policy_of(settings.privacy, Secret(bytes(32)), ledger.charge)
        builder = DeviceBuilder("a", {})
        self.source = TableSource(table, SiteRules(name="a"))
        self.source.open(settings, builder.learning(settings), policy)
        self.parts = builder.parts(settings, self.source.problem(settings), policy)
        self.worker = Worker(self.parts, self.source)

    def reply(self, work):
        try:
            data = self.worker.answer(work)
        except ff.InputError as refusal:
            self.worker = Worker(self.parts, self.source)
            return str(refusal)
        return wire.decode_reply(data, wire.decode_request(work.request)) if data else "out of calls"


def pick(rng, options):
    return options[rng.integers(len(options))]


def odd_value(rng, old):
    if not isinstance(old, np.ndarray) or rng.random() < 0.15:
        return pick(rng, [*NUMBERS, np.zeros(rng.integers(4), np.float32), np.ones((2, 2))])
    with np.errstate(all="ignore"):
        noisy = (old + rng.normal(size=old.shape) * pick(rng, [1, 1e6, 1e37])).astype(old.dtype)
        filled = np.full_like(old, pick(rng, [0, np.nan, np.inf]) if old.dtype.kind == "f" else 0)
        return pick(rng, [noisy, noisy, filled, old[:-1], np.append(old, old), old[None], old.astype(np.float16)])


def altered(rng, work):
    request = wire.decode_request(work.request)
    for _ in range(rng.integers(1, 3)):
        entries = pick(rng, [request.payload, request.extras])
        name = pick(rng, [*entries] * 8 + NAMES)
        match rng.integers(10):
            case 0:
                request.kind = pick(rng, KINDS)
            case 1:
                setattr(request, pick(rng, ["round", "exchange", "allowance", "probe"]), int(pick(rng, NUMBERS[:8])))
            case 2:
                entries.pop(name, None)
            case 3:
                field = pick(rng, ["attempt", "base", "saved", "generation"])
                work = msgspec.structs.replace(work, **{field: int(pick(rng, NUMBERS[:7]))})
            case _:
                entries[name] = odd_value(rng, entries.get(name))
    data = bytearray(wire.encode(request))
    if rng.random() < 0.05:
        data[rng.integers(len(data))] = rng.integers(256)
    return msgspec.structs.replace(work, request=bytes(data))


def assert_within_the_plan(reply, work, parts):
    request = wire.decode_request(work.request)
    assert reply.extras.keys() <= {"stale"} and reply.usage.failed_calls == 0
    if parts.aggregator.changes_replies:
        assert all(np.asarray(value).dtype.kind == "u" or np.isnan(value) for value in reply.payload.values())
    elif request.kind == "evaluate":
        assert not reply.payload or (request.round, list(map(np.shape, reply.payload.values()))) == (ROUNDS, [(2,)])
    elif reply.payload:
        declared = parts.method.declare(request.round, parts.problem.network.size)
        assert request.kind == "train" and request.round < ROUNDS and reply.payload.keys() == declared.reply.keys()
        for name, example in declared.reply.items():
            assert np.shape(reply.payload[name]) == np.shape(example)
            assert name == declared.released or reply.payload[name] == example
        assert reply.usage.gradient_calls <= declared.steps


@pytest.mark.parametrize(
    ("method", "unit", "aggregator"),
    [
        (ff.FedAvg(local_steps=2), "row", ff.Mean()),
        (ff.FedRZO(local_steps=2), "group", ff.Mean()),
        (ff.FedRZOScalar(local_steps=2, directions=2), "row", ff.Mean()),
        (ff.FedProx(local_steps=2), "client", ff.Mean()),
        (ff.FedAvg(local_steps=2), "row", ff.Masked()),
    ],
)
@pytest.mark.slow
def test_two_thousand_altered_requests(method, unit, aggregator):
    settings, works = conversation(method, unit, aggregator)
    rng = np.random.default_rng(0)
    answered = 0
    for _ in range(20):
        device = Site(settings, site(0))
        for attempt in range(100, 200):
            honest = pick(rng, works)
            work = altered(rng, msgspec.structs.replace(honest, attempt=honest.attempt and attempt))
            if isinstance(reply := device.reply(work), str):
                continue
            answered += 1
            assert_within_the_plan(reply, work, device.parts)
        charged = json.loads(device.ledger[-1])[settings.run]["answered"] if device.ledger else {}
        for what, questions in charged.items():
            assert sum(questions.values()) <= settings.privacy.paid(what).count
    assert 100 < answered < 1500


@pytest.mark.parametrize("method", [ff.FedAvg(local_steps=2), ff.FedRZOScalar(local_steps=2, directions=2)])
def test_whether_and_how_a_site_fails_does_not_depend_on_its_rows(method):
    settings, works = conversation(method, "row", ff.Mean())
    odd = site(0)
    odd["heat"] = np.append([1e300, -1e38, np.nan], odd["heat"][3:])
    odd["ill"][3] = "no such class"
    none = site(0) | {"ill": [""] * 100}
    rng = np.random.default_rng(1)
    for _ in range(10):
        devices = [Site(settings, table) for table in (site(0), odd, none)]
        for attempt in range(100, 120):
            honest = pick(rng, works)
            work = altered(rng, msgspec.structs.replace(honest, attempt=honest.attempt and attempt))
            replies = [device.reply(work) for device in devices]
            ends = [reply if isinstance(reply, str) else (list(reply.payload), reply.usage) for reply in replies]
            assert ends[0] == ends[1] == ends[2]


def test_each_new_question_is_charged_and_a_repeat_is_free():
    settings, works = conversation(ff.FedAvg(local_steps=2), "row", ff.Mean())
    device = Site(settings, site(0))
    work = next(work for work in works if work.attempt)

    def asked(shift, attempt):
        request = wire.decode_request(work.request)
        request.payload["x"] += shift
        return device.reply(msgspec.structs.replace(work, attempt=attempt, request=wire.encode(request)))

    replies = [asked(shift, attempt) for attempt, shift in enumerate([0, 1, 0, 2, 3, 1], 100)]
    assert np.array_equal(replies[0].payload["x"], replies[2].payload["x"])
    assert "more updates" in replies[4] and np.array_equal(replies[1].payload["x"], replies[5].payload["x"])
