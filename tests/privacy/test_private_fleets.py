"""Privacy and masks with real devices, as a listener on the broker sees them."""

import json

import msgspec
import numpy as np
import pytest
from fleets import PATIENCE, assert_no_planted_value, listening, served, site, started
from support import blobs, cli, sha

import frugalfed as ff
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.privacy.account import UPDATES, Account, open_account

pytestmark = pytest.mark.filterwarnings("ignore:(Device 'a' (has skipped|stopped)|Not scaled)")
REMOTE, METHOD = ff.RemoteLearning(label="ill", drop=["note"]), ff.FedAvg(step_size=0.1)


def sites(rows=100, planted=False):
    return {name: site(seed, rows, planted and not seed) for seed, name in enumerate("abc")}


def test_a_listener_finds_updates_in_a_plain_run_and_none_under_masks(broker):
    def share_overheard(aggregator):
        updates = []

        class Telling(ff.FedAvg):
            def reply(self, state, request, client):
                state, payload = super().reply(state, request, client)
                change = client.weight * (payload["x"] - request.payload["x"]).astype(float)
                updates.append([payload["x"].tobytes(), np.rint(change * 2**30).astype(np.int64).tobytes()])
                return state, payload

        with listening(broker) as heard:
            own = {"method": Telling(), "require_masking": isinstance(aggregator, ff.Masked)}
            result = served(
                broker, sites(planted=True), REMOTE, Telling(step_size=0.1), 3, aggregator=aggregator, joining=own
            )
        assert_no_planted_value(traffic := b"".join(heard))
        return np.mean([any(form[:8] in traffic for form in forms) for forms in updates]), result.x

    (plain, x), (hidden, masked_x) = share_overheard(ff.Mean()), share_overheard(ff.Masked())
    assert (plain, hidden) == (1, 0) and masked_x == pytest.approx(x, abs=1e-6)


def test_a_masked_fleet_gives_the_simulators_bits(broker):
    tables, method = sites(), ff.FedRZOScalar()
    pooled = {name: np.concatenate([own[name] for own in tables.values()]) for name in tables["a"]}
    data = ff.read_table(pooled, "ill", np.repeat([*tables], 100), drop=["note"], min_count=5)
    fleet = served(broker, tables, REMOTE, method, 6, aggregator=ff.Masked())
    assert sha(fleet) == sha(ff.run(ff.Learning(data), method, 6, aggregator=ff.Masked()))


@pytest.mark.parametrize(("method", "aggregator"), [(ff.FedAvg(), ff.Masked()), (ff.FedRZOScalar(), ff.Mean())])
@pytest.mark.slow
def test_hospitals_learn_with_noise_added_at_home(broker, method, aggregator):
    with listening(broker) as heard:
        privacy = ff.Privacy(5, unit="row")
        summary = served(broker, sites(1000, True), REMOTE, method, 15, privacy=privacy, aggregator=aggregator).summary
    assert_no_planted_value(traffic := b"".join(heard), 1000)
    assert summary["accuracy"] > 0.75 and summary["epsilon"] <= 5 and b"icu" not in traffic and b"loss" not in traffic


@pytest.mark.slow
def test_privacy_by_client_keeps_each_round_before_devices_see_it(broker, tmp_path):
    def kept(record):
        assert not record["round"] or (tmp_path / "run" / f"checkpoint-{record['round']:010}.safetensors").exists()

    options = {"privacy": ff.Privacy(8), "out": tmp_path / "run", "eval_every": 1, "callback": kept}
    summary = served(broker, sites(), REMOTE, ff.FedAvg(participation=0.4), 12, **options).summary
    assert (summary["rounds"], summary["skipped_rounds"], summary["releases"][0]["sampling_rate"]) == (12, 0, 0.4)


@pytest.mark.parametrize(
    ("rules", "offered", "words"),
    [
        ({"max_epsilon": 2}, {}, "no differential privacy"),
        ({"max_epsilon": 2}, {"privacy": ff.Privacy(1)}, "this device adds no noise"),
        ({"max_epsilon": 2, "trust_server": True}, {"privacy": ff.Privacy(3)}, "ε = 3 "),
        ({"max_epsilon": 2}, {"privacy": ff.Privacy(2, 0.01, "row")}, "at δ = 1e-05"),
        ({"group": "ward"}, {"privacy": ff.Privacy(2, unit="row")}, "needs privacy by group"),
        ({"require_masking": True}, {}, "does not mask"),
    ],
)
@pytest.mark.slow
def test_a_device_refuses_a_run_that_offers_less_before_it_tells_anything(broker, rules, offered, words, tmp_path):
    with listening(broker, "frugalfed/+/from/#") as heard:
        server = started(ff.serve, REMOTE, METHOD, 1, broker=broker.address, clients=1, **offered)
        with pytest.raises(ff.InputError, match=words):
            ff.join(site(0), name="a", broker=broker.address, out=tmp_path / "a", **rules)
    assert b"heat" not in b"".join(heard)
    ff.join(site(0), name="b", broker=broker.address)
    server.result(PATIENCE)


def test_a_devices_account_outlasts_a_restart(tmp_path):
    def restarted():
        return DeviceFolder(tmp_path, "a").ledger(max_epsilon=4)

    key = DeviceFolder(tmp_path, "a").secret().key
    account, first = open_account(ff.Privacy(3, unit="row"), 2, 1.0, 2, ()), restarted()
    first.accept("one", account)
    first.charge(UPDATES, 1, b"first question")
    (second := restarted()).accept("one", account)
    for question in (b"first question", b"second question", b"first question"):
        second.charge(UPDATES, 1, question)
    with pytest.raises(ff.InputError, match="more updates"):
        second.charge(UPDATES, 1, b"third question")
    with pytest.raises(ff.InputError, match="with its earlier runs"):
        restarted().accept("two", account)
    assert DeviceFolder(tmp_path, "a").secret().key == key and list(
        json.loads((tmp_path / "spent.json").read_text())
    ) == ["one"]


def test_a_devices_folder_adds_its_runs_up_and_keeps_their_models(broker, tmp_path):
    own = {"out": tmp_path / "a", "max_epsilon": 4.5, "trust_server": True}
    first, _ = (served(broker, {"a": site(0)}, REMOTE, METHOD, 2, privacy=ff.Privacy(2.8), joining=own) for _ in "12")
    assert sha(ff.load(tmp_path / "a" / "earlier-1")) == sha(first) != sha(ff.load(tmp_path / "a"))
    server = started(ff.serve, REMOTE, METHOD, 2, broker=broker.address, clients=1, privacy=ff.Privacy(2.8))
    with pytest.raises(ff.InputError, match="with its earlier runs"):
        ff.join(site(0), name="a", broker=broker.address, **own)
    ff.join(site(0), name="b", broker=broker.address)
    server.result(PATIENCE)


def test_an_account_that_lists_a_release_twice_is_refused():
    releases = [{"what": UPDATES, "noise_multiplier": noise, "count": count} for noise, count in ((5, 1), (1e6, 9999))]
    with pytest.raises(msgspec.ValidationError, match="each release once"):
        msgspec.convert({"epsilon": 1, "delta": 1e-5, "unit": "row", "rounds": 1, "releases": releases}, Account)


def test_the_one_evaluation_is_not_made_again_when_a_device_has_gone(broker, tmp_path):
    options = {"privacy": ff.Privacy(8), "out": tmp_path / "run", "deadline": 1}
    first = served(broker, sites(), REMOTE, METHOD, 2, **options).summary
    again = served(broker, {name: sites()[name] for name in "ab"}, REMOTE, METHOD, 2, **options).summary
    assert again["accuracy"] == first["accuracy"] and again["absent"] == ["c"]


def test_what_masks_cannot_cover_is_refused_before_a_device_is_waited_for():
    with pytest.raises(ff.InputError, match="uploads"):
        ff.serve(
            ff.RemoteLearning(stream=ff.Stream(selector=ff.ODE())),
            broker="localhost:1",
            clients=3,
            aggregator=ff.Masked(),
        )
    with pytest.raises(ff.InputError, match="cannot go with masks"):
        ff.run(ff.Learning(blobs()), aggregator=ff.Masked(), diagnostics=True)


BY_ROW = ff.Privacy(3, unit="row")
LABELLED = ff.RemoteLearning(label="ill", labels=["no", "yes"], drop=["note"])


def ending(broker, table, problem, **rules):
    """How a device ends. If it refuses, a second device lets the server go on."""
    server = started(ff.serve, problem, METHOD, 1, broker=broker.address, clients=1, privacy=BY_ROW)
    try:
        return ff.join(table, name="a", broker=broker.address, **rules).summary["status"]
    except ff.InputError as refusal:
        ff.join(site(0) | {"il": site(0)["ill"], "mrn": range(100)}, name="b", broker=broker.address)
        return str(refusal)
    finally:
        server.result(PATIENCE)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize(
    ("asked", "columns"),
    [
        ({"time": "mrn", "missing": ["mrn=7"]}, ["heat", "ill"]),
        ({"time": "mrn", "missing": ["mrn=7"]}, None),
        ({"positive": ["secret illness"], "labels": ()}, None),
        ({"categorical": ["mrn"], "keep": ["mrn"]}, None),
    ],
)
def test_how_a_site_ends_does_not_show_whether_a_row_is_there(broker, asked, columns):
    problem = ff.RemoteLearning(**{"label": "ill", "labels": ["no", "yes"], "drop": ["note"]} | asked)
    there = site(0, 400, planted=True) | {"mrn": np.arange(400)}
    gone = {name: np.delete(cells, [1, 2, 3, 4, 7]) for name, cells in there.items()}
    assert ending(broker, there, problem, columns=columns) == ending(broker, gone, problem, columns=columns)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_a_run_that_released_nothing_costs_nothing(broker, tmp_path):
    rules = {"max_epsilon": 3, "out": tmp_path / "a"}
    assert "'il'" in ending(broker, site(0), ff.RemoteLearning(label="il", labels=["no", "yes"]), **rules)
    assert ending(broker, site(0), LABELLED, **rules) == "finished"
    assert "with its earlier runs" in ending(broker, site(0), LABELLED, **rules)


@pytest.mark.parametrize("limit", [float("nan"), float("inf"), 0, -1])
def test_a_limit_that_is_no_limit_is_refused(limit):
    with pytest.raises(ff.InputError, match="max_epsilon"):
        ff.join(site(0), name="a", broker="localhost:1", max_epsilon=limit)


@pytest.mark.parametrize("noise", [float("nan"), 0, -1, float("inf")])
def test_an_account_whose_noise_is_no_number_is_refused(noise):
    releases = [{"what": UPDATES, "noise_multiplier": noise}]
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"epsilon": 1, "delta": 1e-5, "unit": "row", "rounds": 1, "releases": releases}, Account)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.slow
def test_a_sites_folder_shares_no_exact_figure_and_keeps_the_rest_to_its_owner(broker, tmp_path):
    folder = tmp_path / "a"
    served(broker, {"a": site(0, 437)}, LABELLED, METHOD, 2, privacy=BY_ROW, joining={"out": folder})
    own = json.loads((folder / "own-figures.json").read_text())
    assert cli("report", folder).exit_code == 0 and own["train_rows"] + own["test_rows"] == 437
    for name in ("summary.json", "history.jsonl", "report.html"):
        text = (folder / name).read_text()
        assert 'accuracy"' not in text and f"{own['accuracy']:.1%}" not in text and "by_class" not in text
    for name in ("own-figures.json", "secret.key", "spent.json"):
        assert (folder / name).stat().st_mode & 0o077 == 0


def test_stored_rows_are_for_their_owner_alone(broker, tmp_path):
    problem = ff.RemoteLearning(label="ill", drop=["note"], stream=ff.Stream(slots=3))
    served(broker, {"a": site(0)}, problem, METHOD, 2, joining={"out": tmp_path / "a"}, out=tmp_path / "run")
    for path in (tmp_path / "a" / "device.safetensors", *(tmp_path / "run").glob("checkpoint-*")):
        assert path.stat().st_mode & 0o077 == 0
