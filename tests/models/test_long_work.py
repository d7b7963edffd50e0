"""Texts take long to read: none is read twice, and a long round shows its progress."""

import logging
import stat

import pytest
from fleets import served
from support import sha
from texts import reviews

import frugalfed as ff
from frugalfed.models.text_networks import States
from frugalfed.runtime import progress

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
METHOD = ff.FedAvg(step_size=0.1)


@pytest.fixture
def read(monkeypatch):
    """A list that gathers each text that the language model reads."""
    texts = []
    plain = States.__call__
    monkeypatch.setattr(States, "__call__", lambda reader, given: texts.extend(given) or plain(reader, given))
    return texts


@pytest.mark.parametrize("privacy", [None, ff.Privacy(9, unit="row")])
def test_a_resumed_run_reads_no_text_again(tiny, read, privacy, tmp_path):
    def problem():
        return ff.Learning(ff.read_table(reviews(), "liked", text="review", clients=2), ff.Pretrained(tiny))

    ff.run(problem(), METHOD, 4, out=tmp_path, privacy=privacy, callback=lambda record: record["round"] == 2)
    assert len(read) >= 120 and stat.S_IMODE((tmp_path / "inputs.safetensors").stat().st_mode) == 0o600
    read.clear()
    resumed = ff.resume(tmp_path, problem=problem())
    assert read == [] and resumed.summary["rounds"] == 4
    (tmp_path / "inputs.safetensors").write_bytes(b"damaged")
    assert sha(ff.resume(tmp_path, problem=problem())) == sha(resumed) and len(read) >= 120
    assert privacy or sha(resumed) == sha(ff.run(problem(), METHOD, 4))


def test_nor_does_a_device_that_comes_back(tiny, read, broker, tmp_path):
    remote = ff.RemoteLearning(label="liked", text="review", model=ff.Pretrained(tiny))
    joining = {"model": remote.model, "out": tmp_path / "a"}
    for rounds, texts in ((1, 120), (2, 0)):
        read.clear()
        result = served(broker, {"a": reviews()}, remote, METHOD, rounds, out=tmp_path / "server", joining=joining)
        assert (result.summary["rounds"], len(read)) == (rounds, texts)


def test_progress_is_shown_within_a_round_and_within_the_first_evaluation(tiny, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_NOTICE_EVERY", 0)
    data = ff.read_table(reviews(rows=100), "liked", text="review", clients=1, test=0)
    with caplog.at_level(logging.INFO, "frugalfed"):
        ff.run(ff.Learning(data, ff.Pretrained(tiny, tune="all")), ff.FedRZOScalar(local_steps=1, directions=2), 1)
    counts = [line.split()[-1] for line in caplog.messages if line.startswith("round 0")]
    assert counts == ["64", "100", "132", "164", "196"]
