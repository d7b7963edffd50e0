"""A site decides what leaves it."""

import json

import msgspec
import numpy as np
import pytest
from fleets import PATIENCE, RARE, assert_no_planted_value, listening, served, site, started
from support import cli, sha

import frugalfed as ff
from frugalfed.privacy.small_groups import without_small_groups


@pytest.mark.filterwarnings("ignore:Device 'a' has skipped")
@pytest.mark.parametrize(
    "asked", [{}, {"keep": ["note", "lab"], "min_count": 1}, {"categorical": ["note", "lab", "dose"]}]
)
def test_whatever_the_server_asks_no_rare_value_crosses_the_broker(broker, asked):
    with listening(broker) as heard:
        served(
            broker,
            {"a": site(0, planted=True), "b": site(1)},
            ff.RemoteLearning(label="ill", test=0, **asked),
            rounds=3,
        )
    assert_no_planted_value(b"".join(heard))


@pytest.mark.filterwarnings("ignore:Device 'a' has skipped")
def test_the_same_listener_finds_the_values_that_a_site_allows(broker):
    own = {"min_count": 1, "keep": "note"}
    with listening(broker) as heard:
        served(broker, {"a": site(0, planted=True)}, ff.RemoteLearning(label="ill", test=0), rounds=1, joining=own)
    assert all(
        value in b"".join(heard)
        for value in (b"secret 0 7", b"secret ward", *(msgspec.msgpack.encode(own)[:7] for own in (RARE, RARE / 100)))
    )


def test_a_server_cannot_take_free_text_for_the_label(broker):
    with listening(broker) as heard, pytest.raises(ff.InputError, match="No label in 'note'"):
        started(ff.join, site(0), name="a", broker=broker.address)
        ff.serve(ff.RemoteLearning(label="note"), broker=broker.address, clients=1)
    assert_no_planted_value(b"".join(heard))


def test_a_tiny_site_still_trains_and_a_simulation_gives_the_same_model(broker):
    sites = {"a": site(0), "b": site(1, rows=3), "c": site(2)}
    sites["c"]["ward"][0] = "rare"
    fleet = served(broker, sites, ff.RemoteLearning(label="ill"), ff.FedAvg(step_size=0.1), 5)
    pooled = {name: np.concatenate([own[name] for own in sites.values()]) for name in sites["a"]}
    data = ff.read_table(pooled, "ill", np.repeat([*sites], [100, 3, 100]), min_count=5)
    assert sha(fleet) == sha(ff.run(ff.Learning(data), ff.FedAvg(step_size=0.1), 5))
    assert fleet.summary["gradient_calls"] == 150 and [own["name"] for own in fleet.summary["by_client"]] == ["a", "c"]
    told = np.concatenate([data.features[data.rows[client], 0] for client in (0, 2)])
    assert (told.mean(), told.std()) == pytest.approx((0, 1), abs=1e-6) and data.schema.columns[1].categories == [
        "general",
        "icu",
    ]


def test_a_small_class_cannot_be_had_by_subtraction():
    by_class = np.array([[0.0, 2, 7, 30], [0, 1, 6, 20]])
    told = without_small_groups(
        {"by_class": by_class, "overall": by_class.sum(axis=1), "loss": np.ones(2)}, {"loss": 4}, 5
    )
    assert (told["by_class"].tolist(), told["overall"].tolist(), "loss" in told) == (
        [[0, 0, 0, 30], [0, 0, 0, 20]],
        [39, 27],
        False,
    )


def test_columns_is_an_allow_list_and_the_folder_logs_what_was_sent(broker, tmp_path):
    with listening(broker, "frugalfed/+/from/#") as heard:
        own = {"columns": ["heat", "ill"], "out": tmp_path / "a"}
        result = served(
            broker, {"a": site(0)}, ff.RemoteLearning(label="ill"), ff.FedAvg(step_size=0.1), 2, joining=own
        )
    assert result.summary["features"] == 1 and b"ward" not in b"".join(heard)
    sent = [json.loads(line) for line in (tmp_path / "a" / "sent.jsonl").read_text().splitlines()]
    assert sorted(entry["bytes"] for entry in sent) == sorted(map(len, heard))
    assert {entry["kind"] for entry in sent} == {"status", "summary", "reply to train", "reply to evaluate"}


@pytest.mark.filterwarnings("ignore:Device 'a' stopped")
def test_a_label_outside_the_allow_list_is_refused(broker):
    started(ff.serve, ff.RemoteLearning(label="ward"), rounds=1, broker=broker.address, clients=1)
    with pytest.raises(ff.InputError, match="does not have the label, 'ward'"):
        ff.join(site(0), name="a", broker=broker.address, columns=["heat", "ill"])
    started(ff.join, site(0), name="b", broker=broker.address).result(PATIENCE)


def test_a_preview_needs_no_broker_and_shows_the_summary(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "heat,ward,ill\n" + "".join(f"{row % 7},{'icu' if row else 'rare'},{'ab'[row % 2]}\n" for row in range(70))
    )
    shown = json.loads(cli("join", path, "--label", "ill", "--test", 0, "--preview").stdout)["summary"]
    assert (shown["rows"], shown["inputs"]["means"][0], shown["inputs"]["categories"]) == (70, 3, {"ward": ["icu"]})


def test_a_server_cannot_take_a_dropped_column_for_the_label(broker):
    server = started(ff.serve, ff.RemoteLearning(label="ill"), rounds=1, broker=broker.address, clients=1)
    with pytest.raises(ff.InputError, match="which this device drops"):
        ff.join(site(0), name="a", broker=broker.address, drop=["ILL"])
    ff.join(site(0), name="b", broker=broker.address)
    server.result(PATIENCE)


def test_set_does_not_undo_a_sites_own_options(tmp_path):
    (tmp_path / "a.csv").write_text("u,v,w,y\n" + "".join(f"{n % 7},{n % 5},{n % 3},{n % 2}\n" for n in range(60)))
    preview = ("join", tmp_path / "a.csv", "--label", "y", "--preview")
    told = cli(*preview, "--drop", "u", "--set", "data.drop=v").stdout
    assert '"w"' in told and '"u"' not in told and '"v"' not in told
    assert "given twice" in cli(*preview, "--min-count", 9, "--set", "data.min_count=1").stderr


@pytest.mark.parametrize("task", [[], ["--task", "classify"]])
@pytest.mark.parametrize("rare", [[4], [4, 4, 7]])
def test_a_summary_does_not_give_a_rare_class_back(rare, task, tmp_path):
    stages = [0] * 120 + [1] * 80 + rare
    (path := tmp_path / "a.csv").write_text("age,stage\n" + "".join(f"{n % 31},{s}\n" for n, s in enumerate(stages)))
    label = json.loads(cli("join", path, "--label", "stage", "--test", 0, "--preview", *task).stdout)["summary"][
        "label"
    ]
    size, mean, _ = label["moments"] or (0, 0, 0)
    assert label["classes"].keys() == {"0", "1"} and size * mean - 80 != pytest.approx(sum(rare))
