"""One job that crosses many parts at once."""

import numpy as np
import pytest
from fleets import PATIENCE, Command, Mosquitto, free_port, started, until
from support import cli, sha
from texts import reviews

import frugalfed as ff

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


def test_text_with_privacy_and_masks_over_tls_killed_resumed_and_judged(tiny, tmp_path):
    port, parties = free_port(), []
    cli("fleet", "init", tmp_path / "f", "--host", "127.0.0.1", "--port", port, "--devices", "a,b,c")
    broker, model = Mosquitto(tmp_path / "f", None, port), ff.Pretrained(tiny)
    devices = [
        started(
            ff.join,
            reviews(seed, 1500),
            broker=ff.Broker.invited(tmp_path / "f" / f"{name}.toml"),
            model=model,
            out=tmp_path / name,
            max_epsilon=8,
            require_masking=True,
        )
        for seed, name in enumerate("abc")
    ]
    options = (
        "--invite f/server.toml --clients 3 --label liked --text review --method fedavg --aggregator masked --epsilon 6"
    )
    options += f" --privacy-unit row --model hf:{tiny} --rounds 20 --round-interval 0.2 --quorum all --out run"
    try:
        parties.append(server := Command(tmp_path, "serve", *options.split()))
        until(
            lambda: any(int(path.stem[-4:]) >= 3 for path in tmp_path.glob("run/checkpoint-*")) or server.process.poll()
        )
        server.kill()
        assert not (tmp_path / "run" / "summary.json").exists(), server.log
        result = started(ff.resume, tmp_path / "run").result(PATIENCE)
        assert {sha(device.result(PATIENCE)) for device in devices} == {sha(result)}
    finally:
        for party in (*parties, broker):
            party.kill()
    new = reviews(9)
    assert result.summary["epsilon"] <= 6 and np.mean(result.model.predict(new) == new["liked"]) > 0.9
    assert result.summary["accuracy"] > 0.85
    page = ff.report(tmp_path / "run").read_text()
    assert "Test accuracy" in page and "by row" in page and "secret" not in page
