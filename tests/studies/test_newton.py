import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fleets import served
from made_up_studies import KINDS, TRUTH, distance, estimates, fitted, pooled, reading, study
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from support import blobs, cli, cli_json, sha

import frugalfed as ff
from frugalfed.methods.newton.site import SiteSums

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


def in_a_fleet(broker, kind, table, **options):
    problem = ff.RemoteLearning(**reading(kind, table))
    return served(broker, dict.fromkeys("abc", table), problem, ff.FedNewton(), progress=False, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_pooled_fit_in_a_simulation_and_under_masks(kind, broker):
    table = study(kind)
    result, wanted = fitted(kind, table), pooled(kind, table)
    assert distance(estimates(result), wanted, ["estimate", "std_error", "low", "high"]) < 1e-4
    assert estimates(result).p[wanted.index].tolist() == pytest.approx(wanted.p.tolist(), rel=1e-3, abs=1e-12)
    summary = result.summary
    assert (summary["stopped_by"], summary["warnings"]) == ("converged", []) and summary["rounds"] < 10
    assert summary["fit"]["references"] == {"ward": "cardio"} and summary["bytes_up"] / summary["rounds"] < 3000
    terms = result.model.coefficients()
    assert [terms[name] for name in wanted.index] == pytest.approx(wanted.estimate.tolist(), abs=1e-5)
    assert distance(estimates(in_a_fleet(broker, kind, table, aggregator=ff.Masked())), wanted) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_groups_give_robust_errors(kind, broker):
    table = study(kind, visits=4, tied=False)
    if kind == "survival":
        # statsmodels has no residual for a row that is censored before its site's first event.
        table["died"][table["y"] < 0.2] = 1
    wanted = pooled(kind, table)
    assert distance(estimates(fitted(kind, table)), wanted) < 1e-4
    assert distance(estimates(in_a_fleet(broker, kind, table, aggregator=ff.Masked())), wanted) < 1e-4
    if kind != "survival":
        assert distance(estimates(fitted(kind, table, client=None, drop="site")), wanted, ["low", "high"]) < 1e-4


@pytest.mark.parametrize(
    ("name", "kind", "label", "columns"),
    [
        ("longley", "regress", "TOTEMP", ["GNP", "UNEMP", "ARMED", "YEAR"]),
        ("anes96", "classify", "vote", ["selfLR", "age", "educ", "income"]),
        ("cpunish", "count", "EXECUTIONS", ["INCOME", "PERPOVERTY", "SOUTH"]),
        ("heart", "survival", "survival", ["age"]),
    ],
)
def test_public_tables(name, kind, label, columns):
    frame = getattr(sm.datasets, name).load_pandas().data
    table = {column: frame[column].to_numpy() for column in columns} | {"y": frame[label].to_numpy()}
    table["site"] = np.arange(len(frame)) % 2
    if kind == "survival":
        table["died"] = frame.censors.to_numpy()
    assert distance(estimates(fitted(kind, table)), pooled(kind, table)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("visits", [1, 4])
def test_intervals_cover_the_truth(visits):
    covered = []
    for seed in range(120):
        kind = KINDS[seed % 4]
        found = estimates(fitted(kind, study(kind, seed, visits=visits)))
        covered += [found.low[term] < value < found.high[term] for term, value in TRUTH.items()]
    assert 0.91 < np.mean(covered) < 0.98


def test_blanks_are_terms_and_a_reference_can_be_named():
    table = study("classify")
    table["ward"][::7], table["age"][::9] = "", np.nan
    result = fitted("classify", table, ff.FedNewton(reference={"Ward": "ICU"}))
    by_hand = {"site": table["site"], "y": table["y"], "dose": table["dose"], "age": np.nan_to_num(table["age"])}
    by_hand |= {f"ward={name}": table["ward"] == name for name in ("cardio", "general")}
    by_hand |= {"ward is missing": table["ward"] == "", "age is missing": np.isnan(table["age"])}
    assert distance(estimates(result), pooled("classify", by_hand)) < 1e-4
    assert "| ward=icu        | reference" in str(result)


def _separated_level(table):
    table["y"][table["ward"] == "icu"] = 0
    return "separation", ["ward=icu"]


def _separated_reference(table):
    table["y"][table["ward"] == "cardio"] = 0
    return "separation", ["ward=general", "ward=icu", "(intercept)"]


def _repeated_column(table):
    table["months"] = 12 * table["age"]
    return "collinear", ["age", "months"]


def _few_events(table):
    rows = np.flatnonzero(table["ward"] == "icu")
    table["y"][rows] = 0
    table["y"][rows[:3]] = 1
    return "too few events", ["ward=icu"]


@pytest.mark.parametrize("spoil", [_separated_level, _separated_reference, _repeated_column, _few_events])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_term_without_an_honest_interval_is_named_and_has_none(kind, spoil):
    table = study(kind)
    words, terms = spoil(
        table | {"y": table["died"]} if kind == "survival" and spoil is not _repeated_column else table
    )
    data = ff.read_table(table, **reading(kind, table))
    for aggregator in (ff.Mean(), ff.Masked()):
        result = ff.run(ff.Learning(data), ff.FedNewton(), aggregator=aggregator)
        found = estimates(result)
        assert set(found.index[found.low.isna() | found.p.isna()]) == set(terms) & set(found.index)
        assert any(words in warning and repr(terms[0]) in warning for warning in result.summary["warnings"])
    if spoil is _separated_level:
        rest = {name: cells[table["ward"] != "icu"] for name, cells in table.items()}
        assert distance(found.drop("ward=icu"), pooled(kind, rest)) < 1e-2


@pytest.mark.parametrize(
    ("kind", "change", "words", "sound"),
    [
        ("classify", lambda t: {"y": t["age"] > 61}, "no estimates: 'age'", 0),
        ("classify", lambda t: {"y": np.arange(300) % 50 == 0}, "'y' has too few events: 6", 0),
        ("regress", lambda t: {"y": 2 * t["age"] + t["dose"]}, "give 'y' exactly", 0),
        ("survival", lambda t: {"died": 0 * t["died"]}, "one outcome of 'died'", 0),
        ("survival", lambda t: {"beds": 100.0 * (t["site"] == "a")}, "'beds'.*constant within each site", 4),
        ("count", lambda t: {"y": t["y"] ** 2}, "'y' vary .* too narrow", 5),
        ("regress", lambda t: {"patient": np.arange(300) % 3}, "no intervals, since robust", 0),
    ],
)
def test_what_a_whole_table_cannot_give(kind, change, words, sound):
    table = study(kind)
    with pytest.warns(ff.RunWarning, match=words):
        assert estimates(fitted(kind, table | change(table))).low.notna().sum() == sound


def test_a_step_that_goes_too_far_is_shortened():
    table = study("count", rows=900)
    table["outbreak"] = np.arange(900) < 6
    table["y"] = table["y"] + 3000 * table["outbreak"]
    table["outbreak"] = table["outbreak"].astype(int)
    result = ff.run(
        ff.Learning(ff.read_table(table, **reading("count", table))), ff.FedNewton(), aggregator=ff.Masked()
    )
    assert distance(estimates(result), pooled("count", table), ["estimate"]) < 1e-2
    assert result.summary["rounds"] < 20


@pytest.mark.parametrize("kind", ["classify", "count"])
def test_a_penalty_gives_the_penalised_fit_and_no_estimates(kind):
    table = study(kind)
    data = ff.read_table(table, **reading(kind, table))
    result = ff.run(ff.Learning(data, ff.Linear(l2=0.1)), ff.FedNewton())
    inputs = np.column_stack([data.features, np.ones(300)])
    if kind == "classify":
        wanted = LogisticRegression(C=2 / (0.1 * 300), fit_intercept=False, tol=1e-9).fit(inputs, table["y"])
        assert result.model.probabilities(table) == pytest.approx(wanted.predict_proba(inputs), abs=1e-5)
    else:
        mean = table["y"].mean()
        wanted = PoissonRegressor(alpha=0.1, fit_intercept=False, tol=1e-9).fit(inputs, table["y"] / mean)
        assert result.model.predict(table) == pytest.approx(mean * wanted.predict(inputs), rel=1e-5)
    assert "estimates" not in result.summary


def test_a_run_that_is_cut_short_has_no_estimates_until_it_is_resumed(tmp_path):
    pd.DataFrame(study("classify")).to_csv(file := tmp_path / "study.csv", index=False)
    options = [file, "--label", "y", "--client", "site", "--method", "fednewton", "--set", "method.reference=ward=icu"]
    short = cli_json("train", *options, "--rounds", 2, "--out", tmp_path / "run")
    assert "estimates" not in short and "not converged" in short["warnings"][0]
    resumed, whole = cli_json("resume", tmp_path / "run", "--rounds", 50), cli_json("train", *options)
    assert resumed["estimates"] == whole["estimates"] == cli_json("resume", tmp_path / "run")["estimates"]
    assert resumed["model_sha256"] == whole["model_sha256"] and resumed["fit"]["references"] == {"ward": "icu"}


def test_a_rare_categorys_row_never_reaches_the_sums(broker, monkeypatch):
    table = study("classify")
    rare = np.flatnonzero((table["site"] == "a") & (table["ward"] == "icu"))
    table["ward"][rare[1:]] = "general"
    told, reply = [], SiteSums.reply
    monkeypatch.setattr(
        SiteSums, "reply", lambda self, work: told.append((self._client.name, reply(self, work))) or told[-1][1]
    )
    result = in_a_fleet(broker, "classify", table)
    icu = 4
    assert all(sums["gradient"][icu] == 0 for name, sums in told if name == "a")
    assert all(sums["gradient"][icu] != 0 for name, sums in told if name == "b")
    # Four more rows go with it, or the difference from the site's summary would be that row.
    assert result.summary["fit"]["rows"] == 295 and "leaves out 5 rows of 300" in result.summary["warnings"][0]
    assert sha(result) == sha(fitted("classify", table, min_count=5))
    allowed = in_a_fleet(type(broker)(None), "classify", table, joining={"min_count": 1})
    assert distance(estimates(allowed), pooled("classify", table)) < 1e-4


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_site_with_few_events_tells_nothing(kind):
    table = study(kind)
    outcome = table.get("died", table["y"])
    outcome[np.flatnonzero(table["site"] == "a")] = np.arange(100) < 2
    with pytest.warns(ff.RunWarning, match="At 'a', the fit leaves out 100 rows, since few of them have one outcome"):
        result = fitted(kind, table, min_count=5)
    rest = {name: cells[table["site"] != "a"] for name, cells in table.items()}
    assert distance(estimates(result), pooled(kind, rest)) < 1e-4


def test_a_site_tells_nothing_of_its_times_but_through_their_order(capsys):
    table, told = study("survival"), []
    for times in (table["y"], 1000 + table["y"] ** 3):
        ff.join(table | {"y": times}, name="a", preview=True, **reading("survival", table))
        told.append((capsys.readouterr().out, fitted("survival", table | {"y": times}).summary["estimates"]))
    assert told[0] == told[1] and "ward" in told[0][0]


@pytest.mark.parametrize(
    ("problem", "options", "words"),
    [
        ({}, {"privacy": ff.Privacy(3)}, "what FedNewton releases"),
        ({}, {"aggregator": ff.Robust()}, "needs exact sums"),
        ({"model": ff.MLP()}, {}, "only a linear model"),
        ({"stream": ff.Stream(slots=5)}, {}, "cannot go with a stream"),
        ({"weighting": "equal"}, {}, "cannot weigh"),
        ({"data": blobs()}, {}, "there are 3"),
    ],
)
def test_what_it_cannot_do_is_refused_and_auto_does_without_it(problem, options, words):
    problem = ff.Learning(**{"data": blobs(classes=2)} | problem)
    with pytest.raises(ff.InputError, match=words):
        ff.run(problem, ff.FedNewton(), 2, **options)
    assert ff.run(problem, "auto", 1, **options).summary["method"] == "FedAvg"


def test_auto_picks_it_for_a_small_linear_model(tmp_path):
    pd.DataFrame(study("count")).to_csv(file := tmp_path / "study.csv", index=False)
    options = ["train", file, "--label", "y", "--task", "count", "--method", "auto"]
    assert "Rate ratio" in cli(*options).stdout and cli_json(*options, "--local-steps", 2)["method"] == "FedAvg"
    assert ff.run(ff.Learning(blobs(classes=2)), "auto").summary["method"] == "FedNewton"


@pytest.mark.parametrize(
    ("reference", "words"),
    [("ward", "as in ward=general"), ("ward=iccu", "Did you mean 'icu'"), ("age=1", "not a column")],
)
def test_a_bad_reference(reference, words):
    with pytest.raises(ff.InputError, match=words):
        fitted("classify", study("classify"), ff.FedNewton(reference=reference))


def test_the_report_has_the_table_and_the_plot_and_keeps_names_as_text(tmp_path):
    table = study("classify")
    table["<i>$a$"] = table.pop("dose")
    result = fitted("classify", table)
    page = ff.report(result, tmp_path).read_text()
    ratio = np.exp(pooled("classify", table).estimate["ward=general"])
    assert f"<td>ward=general</td><td>{ratio:.2f}</td>" in page and "<td>ward=cardio</td><td>reference</td>" in page
    assert "A forest plot" in page and "&lt;i&gt;$a$" in page and "<i>" not in page


@pytest.mark.parametrize("aggregator", [ff.Mean(), ff.Masked()], ids=repr)
def test_a_site_that_only_tests_is_not_in_the_fit(aggregator, broker):
    table = study("survival", rows=400)
    table["site"][300:] = "d"
    problem = ff.RemoteLearning(**reading("survival", table), test_client="d")
    result = served(broker, dict.fromkeys("abcd", table), problem, ff.FedNewton(), aggregator=aggregator)
    assert distance(estimates(result), pooled("survival", {name: cells[:300] for name, cells in table.items()})) < 1e-4
    assert result.summary["test_rows"] == 100 and result.summary["concordance"] > 0.55


def test_the_commands_of_a_masked_fleet(command, tmp_path):
    pd.DataFrame(table := study("survival")).to_csv(tmp_path / "study.csv", index=False)
    options = "--label y --event died --client site --method fednewton --aggregator masked --test 0 --clients 3 --json"
    server = command("serve", *options.split())
    for name in "abc":
        command("join", "study.csv", "--name", name, "--require-masking")
    found = pd.DataFrame(server.ends()["estimates"]).set_index("term")
    assert distance(found, pooled("survival", table)) < 1e-4
