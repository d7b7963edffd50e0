"""What a device can do, and what a run needs of it. A server admits a device by these, whatever its release."""

from collections.abc import Collection
from importlib.util import find_spec

from frugalfed.aggregation.masked import Masked
from frugalfed.fleet.messages import RemoteSettings
from frugalfed.models.pretrained import Pretrained
from frugalfed.models.pytorch import TorchModel

MASKS = "masks"
PRIVACY = "privacy"
PYTORCH = "pytorch"
# Trial work outside the rounds. A run does without it if a device lacks it.
PROBES = "probes"
# For each ability: the library that gives it to a Python device, and its name in a refusal.
_ABILITIES = {
    MASKS: ("cryptography", "masks (the extra `privacy`)"),
    PRIVACY: ("dp_accounting", "differential privacy (the extra `privacy`)"),
    PYTORCH: ("torch", "PyTorch (the extra `torch`)"),
}


def installed_abilities() -> list[str]:
    return [PROBES, *(ability for ability, (library, _) in _ABILITIES.items() if find_spec(library))]


def _needed_by(settings: RemoteSettings) -> dict[str, bool]:
    model = (settings.learning or {}).get("model") or {}
    return {
        MASKS: settings.aggregator["type"] == Masked.__name__,
        PRIVACY: settings.privacy is not None,
        PYTORCH: model.get("name") in (TorchModel.__name__, Pretrained.__name__),
    }


def lack_of(settings: RemoteSettings, abilities: Collection[str]) -> str | None:
    """Why a device with these abilities cannot join the run, if it cannot."""
    lacking = [name for name, needed in _needed_by(settings).items() if needed and name not in abilities]
    if not lacking:
        return None
    return f"the run needs {' and '.join(_ABILITIES[name][1] for name in lacking)}, which it lacks"
