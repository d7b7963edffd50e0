"""Made-up studies with a known truth, and their fits by FedNewton and by statsmodels.

As a program, it measures how often the 95% intervals hold the truth. That takes a few minutes.
"""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats

import frugalfed as ff

KINDS = ["regress", "classify", "count", "survival"]
TRUTH = {"age": 0.03, "dose": -0.4, "ward=general": 0.5, "ward=icu": -0.3}


def study(kind, seed=0, rows=300, visits=1, tied=True):
    """Three sites. With several `visits`, a patient's rows share their columns and most of their chance."""
    rng = np.random.default_rng(seed)
    patient = np.arange(rows) // visits
    age, dose = rng.normal(60, 10, rows)[patient], rng.integers(0, 2, rows)[patient]
    ward = rng.choice(["cardio", "general", "icu"], rows)[patient]
    score = TRUTH["age"] * (age - 60) + TRUTH["dose"] * dose
    score = score + TRUTH["ward=general"] * (ward == "general") + TRUTH["ward=icu"] * (ward == "icu")
    chance = stats.norm.cdf(0.8 * rng.normal(size=rows)[patient] + 0.6 * rng.normal(size=rows))
    table = {"site": np.array(list("abc"))[patient % 3], "age": age, "dose": dose, "ward": ward}
    if kind == "survival":
        time, end = -np.log(chance) * np.exp(-score) * (1 + patient % 3), rng.exponential(4, rows)
        table |= {"y": np.minimum(time, end).round(1 if tied else 9), "died": (time < end).astype(int)}
    else:
        table["y"] = {
            "regress": lambda: 5 + score + stats.norm.ppf(chance),
            "classify": lambda: (chance < 1 / (1 + np.exp(-score))).astype(int),
            "count": lambda: stats.poisson.ppf(chance, 2 * np.exp(score)),
        }[kind]()
    return table | ({"patient": patient} if visits > 1 else {})


def reading(kind, table):
    named = {"event": "died", "group": "patient"}
    return {"label": "y", "client": "site", "task": kind, "test": 0} | {
        role: name for role, name in named.items() if name in table
    }


def fitted(kind, table, method=None, model=None, rounds=None, **options):
    data = ff.read_table(table, **reading(kind, table) | options)
    return ff.run(ff.Learning(data, model), method or ff.FedNewton(), rounds, progress=False)


def estimates(result):
    return pd.DataFrame(result.summary["estimates"]).set_index("term").astype(float)


def pooled(kind, table):
    """statsmodels' estimates on all the rows, as `estimates` has them."""
    frame = pd.DataFrame(table)
    columns = frame.drop(columns=["site", "y", "died", "patient"], errors="ignore")
    inputs = pd.get_dummies(columns, prefix_sep="=", drop_first=True).astype(float)
    groups = table.get("patient")
    if kind == "survival":
        fit = sm.PHReg(frame.y, inputs, frame.died, strata=frame.site, ties="efron").fit(groups=groups)
    else:
        inputs["(intercept)"] = 1.0
        robust = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
        if kind == "regress":
            fit = sm.OLS(frame.y, inputs).fit(**robust)
        else:
            family = sm.families.Poisson() if kind == "count" else sm.families.Binomial()
            fit = sm.GLM(frame.y, inputs, family).fit(tol=1e-12, **robust)
    low, high = np.asarray(fit.conf_int()).T
    found = {"estimate": fit.params, "std_error": fit.bse, "low": low, "high": high, "p": fit.pvalues}
    return pd.DataFrame({name: np.asarray(values) for name, values in found.items()}, inputs.columns)


def distance(found, wanted, keys=("estimate", "std_error")):
    """The largest difference, in standard errors."""
    assert set(found.index) == set(wanted.index)
    return (found - wanted)[list(keys)].abs().div(wanted.std_error, axis=0).to_numpy().max()


def coverage(kind, rows, visits, studies=1000):
    """For each term, the share of the studies whose interval holds the truth. A missing interval does not."""
    found = [estimates(fitted(kind, study(kind, seed, rows, visits))) for seed in range(studies)]
    return {term: np.mean([own.low[term] < value < own.high[term] for own in found]) for term, value in TRUTH.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", ff.RunWarning)
    for kind in KINDS:
        for rows, visits in [(300, 1), (400, 4)] + [(1200, 4)] * (kind == "survival"):
            shares = coverage(kind, rows, visits).values()
            print(f"{kind}, {rows} rows, {visits} a patient: {min(shares):.1%} to {max(shares):.1%}")
