"""What a private run will release, and the noise that keeps all of it within ε. dp-accounting does the sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any, Literal

import msgspec

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.extras import optional

# What a run can release.
UPDATES = "updates"
SCALING = "scaling"
ROW_COUNTS = "row counts"
EVALUATION = "evaluation"
CLASS_NAMES = "class names"
UNITS = ("client", "row", "group")
# The version of the rules by which a run reads its rows and draws its noise. Release 0.2 had the first.
RULES = 2
# A device reckons its ε at this δ, or at the run's if that is smaller.
LARGEST_DELTA = 1e-5
NOT_COVERED = "These figures are this site's own, without noise. Privacy does not cover them, so do not share them."
# Each single release's share of the budget, in 1 / noise². The updates get the rest.
_SHARES = {SCALING: 0.2, ROW_COUNTS: 0.02, EVALUATION: 0.1, CLASS_NAMES: 0.05}
_LEAST_NOISE = 0.1
_MOST_RELEASES = 10**9
# Below 2, the library's series may not converge, and it logs a warning.
_ORDERS = (*(tenths / 10 for tenths in range(20, 60)), *range(6, 64), 96, 128, 256, 512, 1024)
# Past these, the distribution of the privacy loss takes long to work out.
_LARGEST_PLD_EPSILON = 50
_LEAST_PLD_NOISE = 0.3


@dataclass(frozen=True)
class Privacy:
    """Differential privacy for a whole run. docs/privacy.md says what it covers.

    Args:
        epsilon: The budget. Smaller is more private.
        delta: The chance that the bound fails. Keep it well below one over the number of units.
        unit: `client` protects all of one client's rows, with the noise added at the server. `row` protects one row,
            and `group` all the rows with one value in the table's `group` column, with the noise added at their site.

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
        checks.one_of("unit", self.unit, UNITS)


class Release(msgspec.Struct, frozen=True):
    """`count` sums over a Poisson sample of the units, with normal noise of so many times what one unit can add.

    `failure_chance` bounds the chance that it shows a unit outright. It is taken off δ.
    """

    what: str
    noise_multiplier: Annotated[float, msgspec.Meta(ge=_LEAST_NOISE / 10, le=1e12)]
    sampling_rate: Annotated[float, msgspec.Meta(ge=1e-9, le=1)] = 1.0
    count: Annotated[int, msgspec.Meta(ge=1, le=_MOST_RELEASES)] = 1
    failure_chance: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0


class Account(msgspec.Struct, frozen=True):
    """A run's whole plan of releases, which is fixed before its first."""

    epsilon: Annotated[float, msgspec.Meta(ge=0)]
    delta: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    unit: Literal["client", "row", "group"]
    rounds: Annotated[int, msgspec.Meta(ge=1, le=_MOST_RELEASES)]
    releases: tuple[Release, ...]
    rules: Literal[1, 2] = 1

    def __post_init__(self) -> None:
        # A device takes its noise from the first release of a name, and its allowance from all of them.
        names = [release.what for release in self.releases]
        if names[:1] != [UPDATES] or len(set(names)) < len(names) or not _SHARES.keys() >= set(names[1:]):
            raise ValueError("an account lists its updates first, and each release once")
        # A site takes no sample for these, so a lower rate would understate their cost.
        if any((release.sampling_rate, release.count) != (1, 1) for release in self.releases[1:]):
            raise ValueError("only an account's updates are sampled or repeated")
        if self.updates.count < self.rounds:
            raise ValueError("an account pays for an update in each round")

    def release(self, what: str) -> Release | None:
        return next((release for release in self.releases if release.what == what), None)

    def paid(self, what: str) -> Release:
        release = self.release(what)
        if release is None:
            raise InputError(f"The run's privacy account does not pay for its {what}.")
        return release

    def noise_multiplier(self, what: str) -> float:
        return self.paid(what).noise_multiplier

    @property
    def updates(self) -> Release:
        return self.releases[0]


def _library() -> Any:
    return optional("dp_accounting", "privacy", "Differential privacy")


def _accounted(accountant: Any, releases: Sequence[Release], delta: float) -> float:
    library = _library()
    delta -= sum(release.failure_chance for release in releases)
    if delta <= 0:
        return math.inf
    # Sums over all the units make one Gaussian release together.
    precision = sum(release.count / release.noise_multiplier**2 for release in releases if release.sampling_rate == 1)
    if precision:
        accountant.compose(library.GaussianDpEvent(precision**-0.5))
    for release in releases:
        if release.sampling_rate < 1:
            noise = library.GaussianDpEvent(release.noise_multiplier)
            accountant.compose(library.PoissonSampledDpEvent(release.sampling_rate, noise), release.count)
    epsilon = float(accountant.get_epsilon(delta))
    return math.inf if math.isnan(epsilon) else epsilon


def renyi_epsilon(releases: Sequence[Release], delta: float) -> float:
    return _accounted(_library().rdp.RdpAccountant(_ORDERS), releases, delta)


def epsilon_of(releases: Sequence[Release], delta: float) -> float:
    """For adding or removing one unit: by the privacy loss distribution, or by Rényi accounting if that gives less."""
    renyi = renyi_epsilon(releases, delta)
    if not 0 < renyi < _LARGEST_PLD_EPSILON or min(release.noise_multiplier for release in releases) < _LEAST_PLD_NOISE:
        return renyi
    # The losses are rounded up to this grid, so a coarse one errs on the safe side.
    accountant = _library().pld.PLDAccountant(value_discretization_interval=max(renyi / 2000, 1e-4))
    return min(renyi, _accounted(accountant, releases, delta))


def _least_noise(privacy: Privacy, others: tuple[Release, ...], rate: float, count: int) -> float:
    from scipy.optimize import brentq

    @cache
    def excess(log_noise: float, accounting: Callable[[Sequence[Release], float], float]) -> float:
        updates = Release(UPDATES, math.exp(log_noise), rate, count)
        return math.log(accounting([updates, *others], privacy.delta) / privacy.epsilon + 1e-300)

    least = math.log(_LEAST_NOISE)
    most = math.log(1e6)
    if excess(most, renyi_epsilon) > 0:
        raise SettingError(
            "epsilon", f"is too small to be accounted for at a delta of {privacy.delta:g}. Raise either."
        )
    if excess(least, renyi_epsilon) < 0:
        return _LEAST_NOISE
    # Rényi accounting is quick, and gives the slower one a narrow range to search.
    most = brentq(excess, least, most, (renyi_epsilon,), xtol=1e-4) + 2e-4
    least = most - 0.25
    while excess(least, epsilon_of) < 0:
        least -= 0.25
    found = brentq(excess, least, most, (epsilon_of,), xtol=5e-4) + 1e-3
    return math.exp(found if excess(found, epsilon_of) <= 0 else most)


@lru_cache(64)
def open_account(privacy: Privacy, rounds: int, rate: float, count: int, singles: tuple[str, ...]) -> Account:
    """Divide the budget between `count` updates at a sampling `rate`, and the releases that are made once."""
    whole = _least_noise(privacy, (), 1.0, 1)
    chances = {CLASS_NAMES: min(privacy.delta, LARGEST_DELTA) / 100}
    others = tuple(
        Release(what, whole / math.sqrt(_SHARES[what]), failure_chance=chances.get(what, 0.0)) for what in singles
    )
    releases = (Release(UPDATES, _least_noise(privacy, others, rate, count), rate, count), *others)
    epsilon = epsilon_of(releases, privacy.delta)
    return Account(epsilon, privacy.delta, privacy.unit, rounds, releases, RULES)  # type: ignore[arg-type]
