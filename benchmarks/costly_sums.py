"""The sums of few_calls.py. The search was designed on DESIGN, and CONFIRM was run only afterwards."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special, stats
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.preprocessing import scale

import frugalfed as ff


class Sum(NamedTuple):
    """`cost(parameters, site, rng)` gives a cost and a list of limits. With no `rng` it gives the expected cost."""

    bounds: dict
    sites: int
    cost: Callable
    similar: bool = True
    noisy: bool = False


def controller():
    """One PID controller for twelve plants with dead time. An unstable loop costs thousands of times more."""
    plants = np.random.default_rng(0).lognormal(np.log([1.0, 8.0, 2.5, 5.0]), 0.3, (12, 4))

    def cost(p, site, rng):
        gain, slow, fast, delay = plants[site]
        poles = np.exp(-1 / np.array([slow, fast]))
        plant = np.append(np.zeros(1 + round(delay)), gain * np.prod(1 - poles))
        derivative = p["derivative"] * np.array([1, -2, 1])
        control = p["gain"] * (np.array([1 + 1 / p["integral"], -1, 0]) + derivative)
        lag = np.convolve(np.poly(poles), [1, -1])
        closed = np.polynomial.polynomial.polyadd(lag, np.convolve(plant, control))
        error = signal.lfilter(lag, closed, np.ones(120))
        return np.abs(error).sum(), []

    bounds = {"gain": (0.05, 5), "integral": (2, 100), "derivative": (0.1, 10)}
    return Sum({name: ff.Range(*pair, log=True) for name, pair in bounds.items()}, 12, cost)


def kernel_ridge():
    """A kernel model's settings for eight parts of scikit-learn's diabetes table, by leave-one-out error."""
    features, labels = map(scale, datasets.load_diabetes(return_X_y=True))
    parts = np.array_split(np.arange(len(labels)), 8)

    def cost(p, site, rng):
        rows = features[parts[site]] * np.repeat([p["person"], 1, p["lipids"], 1], [2, 2, 4, 2]) * p["width"]
        if p["kernel"] == "poly":
            kernel = (1 + rows @ rows.T / 2) ** 3
        else:
            kernel = np.exp(-cdist(rows, rows, "sqeuclidean" if p["kernel"] == "rbf" else "cityblock"))
        inverse = np.linalg.inv(kernel + p["ridge"] * np.eye(len(rows)))
        return np.mean((inverse @ labels[parts[site]] / np.diag(inverse)) ** 2), []

    bounds = {"ridge": (1e-3, 30), "width": (0.01, 2), "person": (0.1, 3), "lipids": (0.1, 3)}
    ranges = {name: ff.Range(*pair, log=True) for name, pair in bounds.items()}
    return Sum({"kernel": ff.Choice(["rbf", "laplace", "poly"]), **ranges}, 8, cost)


def solar():
    """A solar field's loss in each month of pvlib's weather for Greensboro. It is negative, and measured with noise."""
    import pvlib

    weather, place = pvlib.iotools.read_tmy3(Path(pvlib.__file__).parent / "data" / "723170TYA.CSV", coerce_year=1990)
    sun = pvlib.solarposition.get_solarposition(weather.index, place["latitude"], place["longitude"])
    hours = weather[["dni", "ghi", "dhi"]].join(sun[["zenith", "azimuth"]]).query("zenith < 87")
    months = [month.to_numpy(float).T for _, month in hours.groupby(hours.index.month)]

    def cost(p, site, rng):
        direct, overall, diffuse, zenith, azimuth = months[site]
        light = pvlib.irradiance.get_total_irradiance(
            p["tilt"], p["azimuth"], zenith, azimuth, direct, overall, diffuse
        )
        slope = np.tan(np.radians(zenith)) * np.cos(np.radians(azimuth - p["azimuth"]))
        shadow = p["cover"] * (np.cos(np.radians(p["tilt"])) + np.sin(np.radians(p["tilt"])) * slope)
        power = light["poa_direct"] / np.maximum(shadow, 1) ** 2 + light["poa_diffuse"]
        energy = np.minimum(power / 1000, p["inverter"]).sum()
        noise = rng.normal(0, 1) if rng else 0
        return 25 * p["inverter"] + 6 / p["cover"] - energy + noise, []

    bounds = {"tilt": (0, 70), "azimuth": (90, 270), "cover": (0.15, 0.95), "inverter": (0.3, 1.2)}
    return Sum({name: ff.Range(*pair) for name, pair in bounds.items()}, 12, cost, noisy=True)


def absorber():
    """One vibration absorber for six masts. Its travel and each mast's peak are limited."""
    masts = np.random.default_rng(1).lognormal(np.log([1.0, 0.02]), [0.07, 0.3], (6, 2))
    s = 1j * np.linspace(0.4, 1.8, 200)

    def cost(p, site, rng):
        natural, damping = masts[site]
        link = 2 * p["damping"] * p["tuning"] * s + p["tuning"] ** 2
        sway = 1 / (s**2 + 2 * damping * natural * s + natural**2 + p["mass"] * s**2 * link / (s**2 + link))
        travel = np.abs(sway * s**2 / (s**2 + link)).max()
        return np.sqrt(np.mean(np.abs(sway) ** 2)) + 25 * p["mass"], [travel - 18, np.abs(sway).max() / 9 - 1]

    bounds = {"mass": ff.Range(0.005, 0.3, log=True), "tuning": ff.Range(0.6, 1.4)}
    return Sum(bounds | {"damping": ff.Range(0.02, 0.8, log=True)}, 6, cost)


def epidemic():
    """Six constants of an epidemic, fitted to the cases of three towns. It is smooth, which suits COBYQA."""
    towns = [(1e-3, 1.0), (3e-4, 1.15), (3e-3, 0.9)]

    def cases(p, first, crowding):
        well, exposed, ill, counts = 1.0, first * p["seed"], 0.0, []
        for day in range(90):
            caught = min(crowding * p["contact"] * (p["closure"] if day > 30 else 1) * ill, 1) * well
            well, exposed, ill = (
                well - caught,
                exposed * (1 - p["onset"]) + caught,
                ill * (1 - p["cure"]) + exposed * p["onset"],
            )
            counts.append(p["reported"] * exposed * p["onset"])
        return np.log(np.array(counts) + 1e-5)

    truth = {"contact": 0.45, "onset": 0.25, "cure": 0.15, "closure": 0.4, "reported": 0.3, "seed": 1.5}
    seen = [cases(truth, *town) + np.random.default_rng(k).normal(0, 0.2, 90) for k, town in enumerate(towns)]
    bounds = dict(zip(truth, [(0.15, 1), (0.1, 0.6), (0.05, 0.5), (0.1, 1), (0.05, 1), (0.3, 5)], strict=True))
    ranges = {name: ff.Range(*pair, log=True) for name, pair in bounds.items()}
    return Sum(ranges, 3, lambda p, site, rng: (np.mean((cases(p, *towns[site]) - seen[site]) ** 2), []), False)


def _bbob_sites(functions, size):
    """A different function of COCO's BBOB at each site, scaled to a like spread."""
    import cocoex

    sites = [cocoex.BareProblem("bbob", function, size, 1 + place) for place, function in enumerate(functions)]
    sample = np.random.default_rng(0).uniform(-4, 4, (200, size))
    spreads = [stats.iqr([site(x) for x in sample]) for site in sites]

    def cost(p, site, rng):
        return (sites[site](np.array(list(p.values()), float)) - sites[site].best_value()) / spreads[site], []

    return Sum({f"x{place}": ff.Range(-4, 4) for place in range(size)}, len(sites), cost, False)


def strangers():
    """Six unrelated BBOB functions of five parameters."""
    return _bbob_sites([1, 2, 8, 10, 13, 14], 5)


def beam():
    """The widths and heights of a cantilever's four parts, under ten loads. Its stress and its sag are limited."""
    loads = np.random.default_rng(2).lognormal(np.log([1.0, 0.3, 0.5]), [0.2, 0.4, 0.4], (10, 3))
    arms = np.array([4.0, 3.0, 2.0, 1.0])

    def cost(p, site, rng):
        down, sideways, spread = loads[site]
        width, height = np.reshape(list(p.values()), (2, 4))
        moment = down * arms + spread * arms**2 / 8
        stress = 6 * moment / (width * height**2) + 6 * sideways * arms / (height * width**2)
        sag = np.sum(12 * moment * (arms - 0.5) / (width * height**3))
        return np.sum(width * height) + sag / 40, [stress.max() / 22 - 1, sag - 90]

    widths = {f"width {part}": ff.Range(0.4, 2.5) for part in range(4)}
    return Sum(widths | {f"height {part}": ff.Range(0.8, 3.5) for part in range(4)}, 10, cost)


def stock():
    """One ordering rule for thirty shops, each simulated for 200 days of random demand."""
    shops = np.random.default_rng(3).lognormal(np.log([10.0, 2.5, 6.0]), 0.3, (30, 3))

    def cost(p, site, rng):
        mean, lead, shortage = shops[site]
        demand = (rng or np.random.default_rng(site)).gamma(3, mean / 3, (1 if rng else 100, 200))
        # Each time the demand adds up to a batch, one more is ordered.
        batch = p["batch"] * mean
        total = demand.cumsum(axis=1)
        ordered = np.floor(total / batch) * batch
        days = 1 + round(lead)
        level = p["reorder"] * mean + batch + ordered[:, :-days] - total[:, days:]
        orders = np.mean(np.diff(ordered) > 0)
        return np.mean(0.3 * np.maximum(level, 0) + shortage * np.maximum(-level, 0)) + 40 * orders, []

    return Sum({"reorder": ff.Range(0, 15), "batch": ff.Range(0.5, 30, log=True)}, 30, cost, noisy=True)


def tumours():
    """Eleven weights and a link for eight parts of scikit-learn's breast cancer table, by log loss."""
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    signed = np.column_stack([scale(features[:, :10]), np.ones(len(labels))]) * (2 * labels[:, None] - 1)
    links = {
        "logit": special.log_expit,
        "probit": special.log_ndtr,
        "cauchit": lambda z: np.log(0.5 + np.arctan(z) / np.pi),
    }

    def cost(p, site, rng):
        weights = np.array([p[f"w{place}"] for place in range(11)])
        return 0.002 * weights @ weights - links[p["link"]](signed[site::8] @ weights).mean(), []

    return Sum({f"w{place}": ff.Range(-3, 3) for place in range(11)} | {"link": ff.Choice(list(links))}, 8, cost)


def river():
    """SPOTPY's rainfall model HYMOD, fitted to three years of its example's measured flow."""
    from spotpy.examples.hymod_python import hymod

    table = pd.read_csv(Path(hymod.__file__).with_name("hymod_input.csv"), sep=";").iloc[:, 1:].to_numpy()
    years = [table[start - 90 : start + 365].T for start in (366, 731, 1096)]

    def cost(p, site, rng):
        rain, evaporation, flow = years[site]
        modelled = np.array(hymod.hymod(rain.tolist(), evaporation.tolist(), *p.values())) * 1.783e6 / 86400
        return np.sqrt(np.mean((modelled - flow)[90:] ** 2)), []

    bounds = {"cmax": (1, 500), "bexp": (0.1, 2), "alpha": (0.1, 0.99), "slow": (0.001, 0.1), "quick": (0.1, 0.99)}
    return Sum({name: ff.Range(*pair) for name, pair in bounds.items()}, 3, cost, False)


def rivals():
    """Eight unrelated BBOB functions of three parameters, some with many minima."""
    return _bbob_sites([1, 5, 6, 9, 11, 17, 20, 21], 3)


def as_one_site(problem):
    def cost(p, site, rng):
        costs, limits = zip(*(problem.cost(p, each, rng) for each in range(problem.sites)), strict=True)
        return np.mean(costs), np.max(limits, axis=0)

    return problem._replace(sites=1, cost=cost, similar=False)


DESIGN = {make.__name__: make for make in (controller, kernel_ridge, solar, absorber, epidemic, strangers)}
CONFIRM = {make.__name__: make for make in (beam, stock, tumours, river, rivals)}
