"""An attack stays within the stated ε, and passes it once the mechanism is broken."""

import audit
import numpy as np
import pytest

from frugalfed.core.secrets import Secret
from frugalfed.privacy import by_client, noisy_mean, private_rows
from frugalfed.privacy.account import Release, epsilon_of

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
METHODS = audit.methods(steps=1)


def case(name, unit, *more):
    quick = (name, unit) == ("fedavg", "row")
    return pytest.param(name, unit, *more, marks=[] if quick else [pytest.mark.slow])


def bound(name, unit, trials):
    errors = audit.attack(audit.Target(METHODS[name], unit), trials, np.random.default_rng(0))
    return audit.gaussian_bound(errors, trials)


def test_the_bound_of_a_plain_gaussian_mechanism_is_just_under_its_epsilon():
    # Noise of 1 on a gap of 1 makes the best guess wrong 30.85% of the time.
    epsilon = epsilon_of([Release("updates", 1.0)], audit.DELTA)
    assert 0.98 * epsilon < audit.gaussian_bound([308_538] * 2, 10**6) < epsilon
    assert audit.plain_bound([308_538] * 2, 10**6) == pytest.approx(np.log(0.6915 / 0.3085), abs=0.01)


@pytest.mark.parametrize(
    ("name", "unit"),
    [case(name, unit) for unit in audit.UNITS for name in METHODS if audit.covers(METHODS[name], unit)],
)
def test_the_attack_stays_within_the_stated_epsilon(name, unit):
    assert bound(name, unit, 30) < audit.EPSILON


def no_clipping(monkeypatch):
    for module in (private_rows, by_client, noisy_mean):
        monkeypatch.setattr(module, "clipped", lambda values, limit: values)
    monkeypatch.setattr(
        private_rows.PrivateRows,
        "_clipped_gradients",
        lambda self, x, features, labels, weights: (
            len(labels) * self._network.gradient(x, features, labels, weights, 0)[1]
        ),
    )


def half_the_noise(monkeypatch):
    normals = Secret.normals
    monkeypatch.setattr(Secret, "normals", lambda self, shape: normals(self, shape) / 2)


def reused_noise(monkeypatch):
    monkeypatch.setattr(Secret, "child", lambda self, *purposes: self)


@pytest.mark.parametrize(
    ("name", "unit", "fault", "trials"),
    [
        case(name, unit, fault, trials)
        for name, unit in [("fedavg", "row"), ("fedrzo-scalar", "group"), ("fedrzo", "client")]
        for fault, trials in [(no_clipping, 30), (half_the_noise, 130), (reused_noise, 30)]
    ],
)
@pytest.mark.slow
def test_the_attack_finds_a_broken_mechanism(name, unit, fault, trials, monkeypatch):
    fault(monkeypatch)
    assert bound(name, unit, trials) > audit.EPSILON
