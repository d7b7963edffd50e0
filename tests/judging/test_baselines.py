from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import blobs, cli, cli_json, sha

import frugalfed as ff

METHOD = ff.FedAvg(step_size=0.1)


def table(seed, count=240):
    """The site "odd" has a rule of its own."""
    rng = np.random.default_rng(seed)
    a, b, site = rng.normal(size=count), rng.normal(size=count), np.array(["<b>", "north", "odd"])[np.arange(count) % 3]
    return {"a": a, "b": b, "site": site, "y": np.where(site == "odd", b - a, 2 * a) + rng.logistic(0, 0.5, count) > 0}


@pytest.mark.slow
def test_alone_pooled_and_tuned_are_scored_on_each_sites_same_rows(tmp_path):
    test = table(1)
    problem = ff.Learning(data := ff.read_table(table(0), "y", "site", test=test))
    made = ff.compare(problem, {"avg": METHOD, "alone": "alone", "pooled": "pooled"}, seeds=1, rounds=30, out=tmp_path)
    for comparison in (made, ff.load(tmp_path)):
        assert [row["name"] for row in comparison.rows] == ["avg", "alone", "pooled", "tuned at each site"]
        for row in comparison.rows:
            (run,), chances = comparison.results[row["name"]], np.zeros(240)
            for entry in row["by_client"]:
                own, rows = getattr(run, "sites", {}).get(entry["name"], run), test["site"] == entry["name"]
                chances[rows] = own.model.probabilities(test)[rows, 1]
                assert entry["auc"] == pytest.approx(roc_auc_score(test["y"][rows], chances[rows]))
            assert len(row["by_client"]) == 3 and row["auc"] == pytest.approx(roc_auc_score(test["y"], chances))
        assert "'odd'. Such a site may prefer" in str(comparison)
    shared, alone, _, tuned = (row["by_client"][2]["auc"] for row in made.rows)
    assert shared + 0.2 < min(alone, tuned)
    by_hand = replace(data, names=["odd"], rows=[data.rows[2]], test_clients=data.test_clients * 0)
    assert sha(made.results["alone"][0].sites["odd"]) == sha(ff.run(ff.Learning(by_hand), METHOD, 30))
    for source in (made, tmp_path):
        page = ff.report(source, tmp_path / "page.html").read_text()
        assert "Was federating worth it?" in page and "&lt;b&gt;" in page and "<b>" not in page


def test_without_test_rows_of_their_own_each_site_is_scored_on_all_of_them():
    test = {name: cells for name, cells in table(1).items() if name != "site"}
    problem = ff.Learning(ff.read_table(table(0), "y", "site", test=test))
    comparison = ff.compare(problem, {"avg": METHOD, "alone": "alone"}, seeds=1, rounds=10)
    own = [
        roc_auc_score(test["y"], run.model.probabilities(test)[:, 1])
        for run in comparison.results["alone"][0].sites.values()
    ]
    assert comparison.rows[1]["auc"] == pytest.approx(np.mean(own)) and "of 3 sites" in str(comparison)


def test_the_command_tunes_l2_and_keeps_every_score(tmp_path):
    options = "--method fedavg,alone,pooled --clients 3 --set model.l2=0,100 --step-size 0.001 --rounds 5 --seeds 1"
    rows = cli_json("compare", "digits", *options.split(), "--out", tmp_path)["rows"]
    assert [row["name"] for row in rows][:3] == ["fedavg", "alone", "pooled"]
    saved = ff.load(tmp_path)
    assert (
        [own["settings"] for own in saved.scores["pooled"]]
        == [{"l2": 0}, {"l2": 100}]
        == [own["settings"] for own in rows[0]["grid"]]
    )
    validating = ff.Learning(ff.load_dataset("digits", clients=3).validation(), ff.Linear(l2=100))
    assert saved.scores["fedavg"][1]["score"] == ff.run(validating, ff.FedAvg(step_size=0.001), 5).summary["accuracy"]
    assert "holds several runs" in cli("predict", tmp_path, "x.csv").stderr


def test_a_baseline_needs_rows():
    with pytest.raises(ff.InputError, match="'pooled' is a baseline for plainly fitting"):
        ff.compare(ff.BlackBox([lambda x, rng: x @ x], [1.0]), {"a": ff.FedRZO(), "b": "pooled"})


def test_a_result_shows_itself_briefly_and_draws_its_curve(tmp_path):
    result = ff.run(ff.Learning(blobs()), METHOD, 5)
    assert "Test accuracy" in repr(result) and "array" not in repr(result) and len(repr(result).splitlines()) < 16
    assert f"{result.summary['accuracy']:.1%}</td>" in result._repr_html_()
    figure = result.plot("loss")
    assert figure.axes[0].lines[0].get_ydata().tolist() == [record["loss"] for record in result.history]
    assert figure._repr_png_().startswith(b"\x89PNG") and "Is it good?" in ff.report(result, tmp_path).read_text()
    with pytest.raises(ff.InputError, match="Did you mean 'loss'"):
        result.plot("los")
