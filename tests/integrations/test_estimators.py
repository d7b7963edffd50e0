import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import frugalfed as ff


@pytest.mark.parametrize("kind", [ff.FederatedClassifier, ff.FederatedRegressor])
@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.slow
def test_scikit_learns_own_checks(kind):
    assert "passed" in {check["status"] for check in check_estimator(kind(rounds=10), on_skip=None)}


def test_in_a_pipeline_with_clients_it_is_as_good_as_least_squares():
    X, y = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), ff.FederatedRegressor())
    scores = cross_val_score(pipeline, X, y, cv=3, params={"federatedregressor__clients": np.arange(len(y)) % 4})
    assert scores == pytest.approx(cross_val_score(LinearRegression(), X, y, cv=3), abs=0.015)


def test_a_frame_with_categories_and_blanks():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"ward": rng.choice(["icu", "general"], 200), "age": rng.normal(size=200)})
    y, site = np.where((frame.ward == "icu") & (frame.age > -0.5), "ill", "well"), rng.choice(["north", "south"], 200)
    frame.loc[::20, "age"] = np.nan
    fitted = ff.FederatedClassifier(rounds=30).fit(frame, y, clients=site)
    assert fitted.score(frame, y) > 0.93 and fitted.result_.summary["clients"] == 2
    assert fitted.predict_proba(frame)[y == "ill", 0].mean() > 0.8 and "ward=icu" in fitted.result_.model.coefficients()


def test_a_frame_with_text_keeps_its_counting_column_and_one_output_refuses_three_classes():
    import pandas as pd

    frame = pd.DataFrame({"year": range(1950, 2010), "kind": ["a", "b"] * 30})
    assert ff.FederatedRegressor().fit(frame, frame["year"] * 0.5).score(frame, frame["year"] * 0.5) > 0.99
    with pytest.raises(ff.InputError, match="three classes"):
        ff.FederatedClassifier(ff.ReLUNetwork()).fit(frame, [0, 1, 2] * 20)


@pytest.mark.parametrize("model", [ff.Linear(), ff.MLP(hidden=[7])])
def test_a_rows_answer_does_not_depend_on_its_place(model):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(23, 11))
    regressor = ff.FederatedRegressor(model=model, rounds=10, random_state=0).fit(rows, rows.sum(axis=1))
    alone = [regressor.predict(row[None])[0] for row in rows]
    np.testing.assert_allclose(regressor.predict(rows), alone, rtol=0, atol=1e-12)


@pytest.mark.parametrize("more", [{}, {"ward": ["a", "a", "b", "b"] * 20}])
def test_booleans_are_zeros_and_ones(more):
    flags = pd.DataFrame({"smokes": [True, False] * 40, **more})
    numbers = flags.astype({"smokes": int})
    for fitted, given in ((flags, numbers), (numbers, flags)):
        assert ff.FederatedClassifier(rounds=10).fit(fitted, flags.smokes).score(given, flags.smokes) == 1


def test_a_grid_over_a_parts_settings():
    x = np.random.default_rng(0).normal(size=(60, 2))
    model = ff.Linear()
    grid = {"model__l2": [5, 0], "method__step_size": [0.1]}
    search = GridSearchCV(ff.FederatedRegressor(model, rounds=5), grid, cv=2).fit(x, x.sum(axis=1))
    assert search.best_estimator_.method == ff.FedAvg(step_size=0.1) and search.best_params_["model__l2"] == 0
    assert search.cv_results_["mean_test_score"][0] < 0.6 and model.l2 == 0
    with pytest.raises(ValueError, match="model__l3 is not a setting"):
        ff.FederatedRegressor().set_params(model__l3=1)
