"""A command's settings, from its flags and its TOML file, as typed values."""

import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from frugalfed.cli.options.catalogue import OPTIONS, WANTED, comma_list
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError

Settings = dict[str, Any]

_COLUMN_LISTS = ("data.keep", "data.categorical", "data.drop")
SECTIONS = ("data", "model", "problem", "method", "stream", "selector", "aggregator", "run")


def _typed(name: str, value: Any) -> Any:
    parse = OPTIONS[name].parse
    try:
        return parse(value)
    except (ValueError, TypeError):
        raise SettingError(name, f"must be {WANTED.get(parse, 'one value')}, not {value!r}.") from None


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = str(text).partition("=")
    if not equals:
        raise SettingError("set", f"takes SECTION.NAME=VALUE, as in method.difference=central, not {text!r}.")
    try:
        return name.strip(), tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.strip(), value


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _read_config(path: Path, names: Iterable[str]) -> Settings:
    from frugalfed.io.files import encoding_of

    try:
        content = path.read_bytes()
        table = tomllib.loads("\n".join(content.decode(encoding_of(content)).splitlines()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    known = [name.replace("_", "-") for name in ("source", *names)]
    for key in table:
        if key.replace("_", "-") not in known:
            raise InputError(f"{path} has an unknown key, {key!r}. {checks.suggestion(key, known)}")
    return {key.replace("-", "_"): value for key, value in table.items()}


def _assignments(config: Settings, flags: Mapping[str, Any]) -> Settings:
    """What `--set` and a config file's `set` say, by dotted name."""
    written = config.get("set", {})
    listed = written if isinstance(written, list) else [written]
    extra = dict(_dotted(written) if isinstance(written, dict) else map(_assignment, listed))
    extra |= dict(map(_assignment, flags.get("set") or []))
    for name in extra:
        section, _, rest = name.partition(".")
        if section not in SECTIONS or not rest:
            raise SettingError(
                "set",
                f"cannot set {name!r}: it must start with a section and a dot. {checks.suggestion(section, SECTIONS)}",
            )
    extra |= {name: comma_list(extra[name]) for name in _COLUMN_LISTS if isinstance(extra.get(name), str)}
    # A label keeps its hyphens.
    return {name if name.startswith("model.words.") else name.replace("-", "_"): extra[name] for name in extra}


def merged(flags: Mapping[str, Any]) -> Settings:
    """A config file's values with the flags over them. `set` becomes a dictionary by dotted name."""
    names = [name for name in flags if name not in ("source", "config")]
    config = _read_config(Path(flags["config"]), names) if flags.get("config") else {}
    given = dict(config)
    for name, value in flags.items():
        if value is not None and value is not False and name not in ("config", "set"):
            # A list's flag may be repeated.
            given[name] = ",".join(value) if isinstance(value, list) else value
    if "source" in given:
        given["source"] = str(given["source"])
    return given | {"set": _assignments(config, flags)}


def single(given: Settings) -> Settings:
    """The settings of one run, each in its type."""
    return {name: _typed(name, value) if name in OPTIONS else value for name, value in given.items()}


def _items(name: str, text: str) -> list[str]:
    # The commas of mlp:64,32 are the model's own.
    return [item.strip() for item in re.split(r",(?!\s*\d+\s*(?:,|$))" if name == "model" else ",", text)]


def combinations(given: Settings, tuned: tuple[str, ...]) -> tuple[dict[str, Settings], dict[str, list[Any]]]:
    """Each combination of the comma lists, by name; and the lists that are `tuned` instead, as a grid."""
    lists = {}
    for name, value in given.items():
        if name in OPTIONS and OPTIONS[name].varies:
            items = value if isinstance(value, list) else _items(name, str(value))
            lists[name] = list(dict.fromkeys(_typed(name, item) for item in items))
            if not items:
                raise SettingError(name, "must have at least one value.")
    grid = {name: lists.pop(name) for name in tuned if len(lists.get(name, ())) > 1}
    shared = single({name: value for name, value in given.items() if name not in lists and name not in grid})
    named = {}
    for values in itertools.product(*lists.values()):
        varied = dict(zip(lists, values, strict=True))
        parts = [
            value if isinstance(value, str) else f"{name.replace('_', ' ')} {value:g}"
            for name, value in varied.items()
            if len(lists[name]) > 1
        ]
        named[", ".join(parts) or varied.get("method", "fedrzo")] = shared | varied
    return named, grid
