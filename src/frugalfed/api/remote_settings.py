"""Settings as they travel to a device. It makes them only of built-in classes and those that its user gave it."""

import dataclasses
from typing import Any

import frugalfed as ff
from frugalfed.aggregation.base import Aggregator
from frugalfed.api.describing import BUILT_IN, describe, fields_of, is_built_in
from frugalfed.core.errors import InputError
from frugalfed.core.method import Method
from frugalfed.fleet.device.lifecycle import Assembled
from frugalfed.fleet.messages import RemoteSettings
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.models.pretrained import Pretrained
from frugalfed.models.pytorch import TorchModel

OWN_PARTS = ("method", "selector", "model", "aggregator")
# A server cannot choose which files a device loads, or on what it runs them.
_OWNERS_CHOICE = ("name", "device")


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list) else not isinstance(value, dict)


def portable(part: Any) -> dict[str, Any]:
    """Its class's name and its settings, without paths, functions or modules."""
    kind, settings = type(part), {}
    for name in fields_of(part):
        value = getattr(part, name)
        if _is_plain(described := describe(value)):
            settings[name] = described
        elif name in OWN_PARTS or is_built_in(type(value)):
            settings[name] = portable(value)
    if isinstance(part, TorchModel):
        del settings["reference"]
    if isinstance(part, Pretrained):
        settings = {name: value for name, value in settings.items() if name not in _OWNERS_CHOICE}
    return {"class": kind.__name__, "own": not is_built_in(kind), "settings": settings}


def assemble(remote: RemoteSettings, own: dict[str, Any]) -> Assembled:
    """`own` has the device's own method, selector, model and aggregator, or None for each."""

    def made(role: str, told: Any) -> Any:
        if not isinstance(told, dict):
            return told
        name, given = told["class"], own.get(role)
        settings = {setting: made(setting, value) for setting, value in told["settings"].items()}
        if given is not None and type(given).__name__ != name:
            raise InputError(f"The server's {role} is {name}, and this device was given {type(given).__name__}.")
        if name == "Pretrained":
            if given is None:
                raise InputError(
                    "The run uses a pretrained model, and a device loads only one that its owner names. Give it "
                    "`model`, as hf:NAME on the command line."
                )
            settings = {setting: value for setting, value in settings.items() if setting not in _OWNERS_CHOICE}
        elif not told["own"] and name in BUILT_IN:
            return getattr(ff, name)(**settings)
        if given is None:
            raise InputError(
                f"The server's {role}, {name}, is not built in, and no code travels. Give this device its own copy "
                f"with `{role}`, as file.py:name on the command line."
            )
        return dataclasses.replace(given, **settings) if settings else given

    try:
        parts = Assembled(*(made(role, getattr(remote, role)) for role in Assembled._fields))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The server's settings do not fit this device's classes: {error!r}.") from error
    if not all(map(isinstance, parts, (Method | None, RemoteLearning | None, Aggregator))):
        raise InputError("The server's settings are not a method and a problem.")
    return parts
