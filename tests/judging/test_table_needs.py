import numpy as np
import pytest
from fleets import served
from sklearn.inspection import permutation_importance
from support import HEART, cli, cli_json, sha, shared

import frugalfed as ff

METHOD = ff.FedAvg(step_size=0.1)


def clinic(seed=0, count=300):
    rng = np.random.default_rng(seed)
    table = {
        "age": rng.normal(50, 10, count),
        "chol": rng.normal(240, 40, count).round(),
        "noise": rng.normal(size=count),
    }
    table |= {"ward": rng.choice(["icu", "general"], count), "site": np.array(["a", "b", "c"])[np.arange(count) % 3]}
    risk = (table["age"] - 50) / 5 + (table["ward"] == "icu") + rng.logistic(size=count)
    return table | {"grade": np.array(["well", "mild", "bad"])[np.digitize(risk, [0, 2])]}


def trained(table, label="grade", model=None, rounds=10, **options):
    return ff.run(ff.Learning(ff.read_table(table, label, "site", **options), model), METHOD, rounds)


def by_site(table):
    return {name: {column: cells[table["site"] == name] for column, cells in table.items()} for name in "abc"}


def test_several_positive_labels_count_as_one():
    table = clinic()
    named, recoded = trained(table, positive=["Mild", "bad"]), trained(table | {"grade": table["grade"] != "well"})
    assert sha(named) == sha(recoded) and named.model.classes == ["well", "mild or bad"]
    turned = trained(table, positive="well").summary
    assert turned["positive"] == "well" and turned["sensitivity"] == named.summary["specificity"]


@pytest.mark.parametrize("code", [0, "0.0", "0,0"])
def test_a_code_for_missing_is_a_blank_in_training_and_in_predicting(code):
    table, absent = clinic(), np.arange(300) % 7 == 0
    coded, blank = (table | {"chol": np.where(absent, value, table["chol"])} for value in (0, np.nan))
    one, other = trained(coded, missing={"Chol": code}), trained(blank)
    assert sha(one) == sha(other) and np.array_equal(one.model.probabilities(coded), other.model.probabilities(blank))


def test_a_site_with_a_constant_column_is_pointed_out_until_the_code_is_declared(broker):
    table = clinic()
    table["chol"][table["site"] == "b"] = 0
    with pytest.warns(ff.RunWarning, match="'chol' is always 0 at 'b'"):
        trained(table)
    with pytest.warns(ff.RunWarning, match="'chol' is always 0 at 'b'"):
        served(broker, by_site(table), ff.RemoteLearning(label="grade", client="site"), METHOD, 1)
    assert trained(table, missing="chol=0").summary["warnings"] == []


@pytest.mark.parametrize("leak", ["a copy", "a coarser label", "a number"])
def test_a_column_that_gives_the_label_away_is_named(leak):
    table = clinic(count=600)
    cells = {
        "a copy": np.char.upper(table["grade"]),
        "a coarser label": table["grade"] == "well",
        "a number": table["age"] * 2 + 1,
    }
    with pytest.warns(ff.RunWarning, match="Column 'outcome' alone all but gives the label away"):
        trained(table | {"outcome": cells[leak]}, "age" if leak == "a number" else "grade")


@pytest.mark.slow
def test_the_traffic_tables_other_labels_are_named():
    options = "--label NST_M_Label --client router --method fedavg --rounds 1"
    warnings = " ".join(cli_json("train", shared("traffic/flows.csv.gz"), *options.split())["warnings"])
    assert "'NST_B_Label'" in warnings and "'protocol'" not in warnings


def test_a_held_out_site_gives_the_test_rows_and_changes_no_bit(broker):
    table, options = clinic(), {"positive": ["mild", "bad"], "missing": "chol=240"}
    held = trained(table, test_client="b", **options)
    others = {column: cells[table["site"] != "b"] for column, cells in table.items()}
    by_file = trained(others, test=by_site(table)["b"], **options)
    fleet = served(
        broker, by_site(table), ff.RemoteLearning(label="grade", client="site", test_client="b", **options), METHOD, 10
    )
    for result in (held, by_file, fleet):
        assert sha(result) == sha(held) and (result.summary["train_rows"], result.summary["test_rows"]) == (200, 100)
        assert [(own["name"], own["auc"]) for own in result.summary["by_client"]] == [
            ("b", pytest.approx(held.summary["auc"]))
        ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"positive": ["mild", "bda"]}, "names 'bda'. Did you mean 'bad'"),
        ({"positive": "ill"}, "no training row has"),
        ({"positive": ["well", "mild", "bad"]}, "every label"),
        ({"positive": 1, "task": "regress"}, "cannot go with regression"),
        ({"missing": "chol"}, "as in chol=0"),
        ({"missing": {"col": 0}}, "not a column"),
        ({"test_client": "d"}, "Choose from: a, b, c"),
        ({"test_client": "a", "test": 0.5}, "leave `test` out"),
    ],
)
def test_bad_settings(options, words):
    with pytest.raises(ff.InputError, match=words):
        trained(clinic(), **options)


def test_coefficients_give_the_predictions_from_raw_cells():
    table = clinic()
    table["chol"][::5] = np.nan

    def score(terms):
        found = (
            terms["(intercept)"]
            + terms["chol is missing"] * np.isnan(table["chol"])
            + terms["chol"] * np.nan_to_num(table["chol"])
        )
        return found + terms["noise"] * table["noise"] + np.array([terms[f"ward={ward}"] for ward in table["ward"]])

    two, three = trained(table, positive="bad").model, trained(table).model
    chances, terms = two.probabilities(table), two.coefficients()
    assert score(terms) + terms["age"] * table["age"] == pytest.approx(np.log(chances[:, 1] / chances[:, 0]), abs=1e-4)
    scores = np.exp([score(terms) + terms["age"] * table["age"] for terms in map(three.coefficients, three.classes)])
    assert pytest.approx(three.probabilities(table), abs=1e-4) == (scores / scores.sum(axis=0)).T
    number = trained(table, "age", drop="grade").model
    assert score(number.coefficients()) == pytest.approx(number.predict(table), abs=1e-3)


def test_importance_is_scikit_learns_permutation_importance():
    result, new = trained(clinic(count=900), model=ff.MLP(hidden=[8])), clinic(1, 500)
    columns = ["age", "chol", "noise", "ward"]

    def score(_, cells, labels):
        chances = result.model.probabilities(dict(zip(columns, cells.T, strict=True)))
        return np.log(chances[np.arange(500), np.searchsorted(result.model.classes, labels)]).mean()

    cells = np.array([new[column].astype(object) for column in columns]).T
    wanted = permutation_importance(
        ff.FederatedClassifier(), cells, new["grade"], scoring=score, n_repeats=20, random_state=0
    )
    assert result.model.importance(new) == pytest.approx(
        dict(zip(columns, wanted.importances_mean, strict=True)), rel=0.1, abs=0.01
    )
    assert list(result.summary["importance"])[:2] == ["age", "ward"]
    with pytest.raises(ff.InputError, match="Use `importance`"):
        result.model.coefficients()


@pytest.mark.slow
def test_on_heart_the_report_does_not_rank_switzerland_by_its_accuracy(tmp_path):
    summary = cli_json(
        "train", shared("heart/heart_by_hospital.csv"), *HEART.split(), "--method", "fedavg", "--out", tmp_path
    )
    swiss = next(own for own in summary["by_client"] if own["name"].lower() == "switzerland")
    assert summary["auc"] > 0.85 and swiss["constant"]["accuracy"] > 0.85
    assert cli("report", tmp_path).exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert (
        page.index("Is it good?")
        < page.index("By site")
        < page.index("Why does it say that?")
        < page.index("Calibration:")
    )


def test_a_category_is_told_against_the_first_and_a_blank_has_its_own_term():
    table = clinic()
    table["ward"] = np.where(np.arange(300) % 5, table["ward"], "")
    model = trained({name: table[name] for name in ("site", "ward", "age")}, "age").model
    terms = model.coefficients()
    assert next(iter(terms.values())) == 0 and len(terms) == len(set(table["ward"])) + 1
    wanted = [terms["(intercept)"] + terms[f"ward={ward}" if ward else "ward is missing"] for ward in table["ward"]]
    assert model.predict(table) == pytest.approx(wanted)
