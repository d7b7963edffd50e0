"""The one description of a run, as objects and as a folder's run.json."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

import msgspec

from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.config.defaults import edition_of, with_earlier_edition, with_earlier_selector
from frugalfed.config.references import digests
from frugalfed.config.serialiser import check_same, describe, given_or_rebuilt
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.fleet.server.round_rules import RoundRules
from frugalfed.privacy.account import Account, Privacy
from frugalfed.problems.base import ONE_AT_A_TIME, CallRules
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.plan import Plan
from frugalfed.runtime.sleep import Sleep
from frugalfed.selection.default import selector_of


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """All that a user says of a run. `assembly.completed` fills in the defaults, and checks it.

    Attributes:
        problem: A `Problem`. Until a server has its devices, it may be a `RemoteLearning` or None.
        method: A `Method`. Until the config is complete, it may be `auto` or None.
        privacy: The budget that was asked for. Once the config is complete, the account that was planned from it.
        fleet: How a server waits for its devices. A simulation has None.
        sleep: Who is awake in a simulation whose rounds gather replies.
        tempers_summaries: Whether a robust rule covers the scaling too, as it did not before release 0.3.
    """

    problem: Any
    method: Any
    plan: Plan
    aggregator: Aggregator = field(default_factory=Mean)
    seed: int = 0
    calls: CallRules = ONE_AT_A_TIME
    privacy: Privacy | Account | None = None
    name: str | None = None
    fleet: RoundRules | None = None
    sleep: Sleep | None = None
    tempers_summaries: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.aggregator, Aggregator):
            raise SettingError(
                "aggregator", f"must be like ff.Mean(), or of a subclass of ff.Aggregator, not {self.aggregator!r}."
            )
        if not isinstance(self.privacy, Privacy | Account | None):
            raise SettingError("privacy", f"must be like ff.Privacy(epsilon=3, delta=1e-5), not {self.privacy!r}.")
        # A message holds no larger number.
        checks.whole("seed", self.seed, 0, 2**63 - 1 if self.fleet else None)
        object.__setattr__(self, "seed", int(self.seed))
        if self.calls.timeout is not None:
            checks.positive("call_timeout", self.calls.timeout)
        checks.whole("parallel_calls", self.calls.parallel, most=1024)

    @property
    def account(self) -> Account | None:
        """The privacy account of a complete config."""
        assert not isinstance(self.privacy, Privacy)
        return self.privacy

    @property
    def gather(self) -> int | None:
        """How many replies make a round, where a round takes the first that come."""
        rules = self.fleet or self.sleep
        return rules.gather if rules else None

    @classmethod
    def stored(cls, description: Mapping[str, Any], given: Mapping[str, Any]) -> "RunConfig":
        """The config in a folder's description. `given` has the parts that the user passed again, or None for each."""
        given = {**given, "problem": _as_it_began(given["problem"], description)}
        for role, part in given.items():
            check_same(role, part, description[role])
        parts = {role: given_or_rebuilt(role, part, description) for role, part in given.items()}
        return cls(
            problem=_as_it_began(parts["problem"], description),
            method=parts["method"],
            aggregator=parts["aggregator"],
            plan=Plan(**description["plan"]),
            seed=description["seed"],
            calls=CallRules(*description["calls"]),
            privacy=msgspec.convert(description["privacy"], Account | None),
            name=description["name"],
            fleet=RoundRules(**description["fleet"]["rules"]) if "fleet" in description else None,
            sleep=Sleep(**description["sleep"]) if "sleep" in description else None,
            tempers_summaries=description.get("tempers_summaries", False),
        )

    def settings(self, parts: Parts) -> dict[str, Any]:
        """What a result says was run. The problem in `parts` has the encoding that the run really used."""
        about_problem = parts.privacy.disclosed_description(parts.problem.description())
        settings = {
            "name": self.name,
            **{role: describe(getattr(self, role)) for role in ("problem", "method", "aggregator", "seed", "calls")},
            "privacy": msgspec.to_builtins(self.account),
            "plan": asdict(self.plan),
            **{key: describe(value) if key in ("model", "task") else value for key, value in about_problem.items()},
        }
        if parts.problem.stream:
            settings["selector"] = selector_of(parts.problem.stream).name
        if self.sleep:
            settings["sleep"] = asdict(self.sleep)
        return settings

    def description(self, parts: Parts) -> dict[str, Any]:
        """What a folder keeps: the settings, and what tells whether the run can go on."""
        settings = self.settings(parts)
        fingerprint = parts.privacy.fingerprint(parts.problem)
        return settings | {
            "tempers_summaries": self.tempers_summaries,
            "edition": edition_of(self.problem),
            "versions": library_versions(),
            "fingerprint": fingerprint,
            "files": digests(settings),
        }


def _as_it_began(problem: Any, description: Mapping[str, Any]) -> Any:
    return with_earlier_selector(with_earlier_edition(problem, description), description)


@cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "machine": platform.machine()}
    for package in ("frugalfed", "numpy", "scipy", "numba", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
