"""What a private run will release, and the noise that keeps all of it within ε. dp-accounting does the sums."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import msgspec

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.extras import optional

# What a run can release.
UPDATES = "updates"
SCALING = "scaling"
ROW_COUNTS = "row counts"
EVALUATION = "evaluation"
# Each single release's share of the budget, in 1 / noise². The updates get the rest.
_SHARES = {SCALING: 0.15, ROW_COUNTS: 0.02, EVALUATION: 0.1}
# Below 2, the library's series may not converge, and it logs a warning.
_ORDERS = (*(tenths / 10 for tenths in range(20, 60)), *range(6, 64), 96, 128, 256, 512, 1024)


@dataclass(frozen=True)
class Privacy:
    """Differential privacy for a whole run. docs/privacy.md says what it covers.

    Args:
        epsilon: The budget. Smaller is more private.
        delta: The chance that the bound fails. Keep it well below one over the number of units.
        unit: `client` protects all of one client's rows, with the noise added at the server. `row` protects one row,
            with the noise added at its site.

    Example:
        ff.run(problem, ff.FedAvg(), privacy=ff.Privacy(epsilon=3, delta=1e-5, unit="row"))
    """

    epsilon: float
    delta: float = 1e-5
    unit: str = "client"

    def __post_init__(self) -> None:
        checks.positive("epsilon", self.epsilon)
        if not checks.is_number(self.delta) or not 0 < self.delta < 1:
            raise SettingError("delta", f"must be above 0 and below 1, such as 1e-5, not {self.delta!r}.")
        checks.one_of("unit", self.unit, ("client", "row"))


class Release(msgspec.Struct, frozen=True):
    """`count` sums over a Poisson sample of the units, with normal noise of so many times what one unit can add."""

    what: str
    noise_multiplier: Annotated[float, msgspec.Meta(gt=0, le=1e12)]
    sampling_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    count: Annotated[int, msgspec.Meta(ge=1)] = 1


class Account(msgspec.Struct, frozen=True):
    """A run's whole plan of releases, which is fixed before its first."""

    epsilon: float
    delta: float
    unit: Literal["client", "row"]
    rounds: int
    releases: tuple[Release, ...]

    def __post_init__(self) -> None:
        # A device takes its noise from the first release of a name, and its allowance from all of them.
        names = [release.what for release in self.releases]
        if names[:1] != [UPDATES] or len(set(names)) < len(names):
            raise ValueError("an account lists its updates first, and each release once")

    def release(self, what: str) -> Release | None:
        return next((release for release in self.releases if release.what == what), None)

    @property
    def updates(self) -> Release:
        return self.releases[0]


def epsilon_of(releases: Iterable[Release], delta: float) -> float:
    """By Rényi accounting."""
    library = optional("dp_accounting", "privacy", "Differential privacy")
    accountant = library.rdp.RdpAccountant(_ORDERS)
    for release in releases:
        noise = library.GaussianDpEvent(release.noise_multiplier)
        accountant.compose(library.PoissonSampledDpEvent(release.sampling_rate, noise), release.count)
    return float(accountant.get_epsilon(delta))


def _least_noise(privacy: Privacy, others: tuple[Release, ...], rate: float, count: int) -> float:
    from scipy.optimize import brentq

    def excess(log_noise: float) -> float:
        updates = Release(UPDATES, math.exp(log_noise), rate, count)
        return epsilon_of([*others, updates], privacy.delta) - privacy.epsilon

    if excess(math.log(1e6)) > 0:
        raise SettingError(
            "epsilon", f"is too small to be accounted for at a delta of {privacy.delta:g}. Raise either."
        )
    if excess(math.log(0.1)) < 0:
        return 0.1
    return math.exp(brentq(excess, math.log(0.1), math.log(1e6), xtol=1e-4) + 2e-4)


@lru_cache(64)
def open_account(privacy: Privacy, rounds: int, rate: float, count: int, singles: tuple[str, ...]) -> Account:
    """Divide the budget between `count` updates at a sampling `rate`, and the releases that are made once."""
    whole = _least_noise(privacy, (), 1.0, 1)
    others = tuple(Release(what, whole / math.sqrt(_SHARES[what])) for what in singles)
    releases = (Release(UPDATES, _least_noise(privacy, others, rate, count), rate, count), *others)
    return Account(epsilon_of(releases, privacy.delta), privacy.delta, privacy.unit, rounds, releases)  # type: ignore[arg-type]
