"""Build a device's side of a run from what its server says."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.config.assembly import parts_of
from frugalfed.config.compatibility import check_compatible
from frugalfed.config.registry import CLASSES
from frugalfed.config.run_config import RunConfig
from frugalfed.config.serialiser import rebuild_on_device
from frugalfed.core.errors import InputError
from frugalfed.core.method import Method
from frugalfed.core.release import RELEASE
from frugalfed.fleet.messages import RemoteSettings
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.plan import Plan


def _understood(described: Any, optional: Sequence[str]) -> Any:
    """A later server's description of a part, without the settings that this release lacks and may ignore."""
    if not isinstance(described, dict) or described.keys() == {"type", "name", "settings"}:
        return described
    name = described["type"]
    if name not in CLASSES:
        raise InputError(f"The run needs {name}, which release {RELEASE} lacks. Upgrade this device.")
    known = {"type", *inspect.signature(CLASSES[name]).parameters}
    for setting in described.keys() - known:
        if f"{name}.{setting}" not in optional:
            raise InputError(f"The run needs {name}'s `{setting}`, which release {RELEASE} lacks. Upgrade this device.")
    return {setting: _understood(value, optional) for setting, value in described.items() if setting in known}


class DeviceBuilder:
    """Makes parts only of built-in classes and of those that the owner gave, which `owned` has by role."""

    def __init__(self, name: str, owned: Mapping[str, Any]) -> None:
        self._name = name
        self._owned = owned

    def _part(self, settings: RemoteSettings, role: str, kind: Any) -> Any:
        try:
            part = rebuild_on_device(role, _understood(getattr(settings, role), settings.optional), self._owned)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The server's settings do not fit this device's classes: {error!r}.") from error
        if not isinstance(part, kind):
            raise InputError("The server's settings are not a method and a problem.")
        return part

    def learning(self, settings: RemoteSettings) -> RemoteLearning | None:
        # A method that the device lacks is refused now, before it tells anything.
        self._part(settings, "method", Method | None)
        return self._part(settings, "learning", RemoteLearning | None)

    def aggregator(self, settings: RemoteSettings) -> Aggregator:
        return self._part(settings, "aggregator", Aggregator)

    def parts(self, settings: RemoteSettings, problem: Problem, privacy: Policy) -> Parts:
        self._config = RunConfig(
            problem=problem,
            method=self._part(settings, "method", Method),
            plan=Plan(rounds=settings.privacy.rounds if settings.privacy else None),
            aggregator=self.aggregator(settings),
            seed=settings.seed,
            calls=settings.calls,
            privacy=settings.privacy,
            name=self._name,
        )
        check_compatible(self._config, simulated=False, clients=None)
        return parts_of(self._config, privacy)

    def description(self, parts: Parts) -> dict[str, Any]:
        return self._config.description(parts)
