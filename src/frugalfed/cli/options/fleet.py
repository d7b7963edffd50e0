"""What `serve` and `join` do with their options."""

from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

from frugalfed.aggregation.base import Aggregator
from frugalfed.api.join import READ_OPTIONS, join
from frugalfed.api.result import Result
from frugalfed.api.serve import serve
from frugalfed.cli.options import parts
from frugalfed.cli.options.parts import LEARNING_SECTIONS, accepted, known, picked, refuse, section_of
from frugalfed.cli.options.settings import SECTIONS, Settings
from frugalfed.cli.predictions import csv_lines
from frugalfed.config.defaults import default_method
from frugalfed.config.references import is_reference, load_problem, load_reference
from frugalfed.config.registry import AGGREGATORS, METHODS, SELECTORS, named_part
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.needs import Offers
from frugalfed.core.selector import Selector
from frugalfed.fleet.boards.bridge import Bridge
from frugalfed.fleet.mqtt.broker import Broker
from frugalfed.fleet.mqtt.transport import MqttTransport
from frugalfed.fleet.remote_learning import GIVEN_APART, RemoteLearning
from frugalfed.fleet.topics import SERVER, check_name, is_name
from frugalfed.io.lines import standard_input
from frugalfed.problems.objectives import OBJECTIVES

_LEARNING = (*READ_OPTIONS, *parts.STREAM_OPTIONS, "model", "loss", "device", "objective", "labels", "warm_up")
_SERVING = (
    *("rounds", "clients", "deadline", "quorum", "round_interval", "seed"),
    *("max_calls", "max_seconds", "out", "eval_every", "diagnostics"),
)
_JOINING = ("out", "columns", "max_epsilon", "require_masking", "trust_server", "preview", "id", "follow", "once")
_OWNED_PARTS: dict[str, tuple[dict[str, Any], type]] = {
    "method": (METHODS, Method),
    "selector": (SELECTORS, Selector),
    "aggregator": (AGGREGATORS, Aggregator),
}


def _broker(settings: Settings) -> Broker:
    options = picked(settings, [field.name for field in fields(Broker)])
    if "invite" in settings:
        return Broker.invited(**options | ({"address": settings["broker"]} if "broker" in settings else {}))
    if "broker" not in settings:
        raise SettingError("broker", "is needed, as in mqtts://HOST:8883 or mqtt://localhost:1883; or give `invite`.")
    return Broker(settings["broker"], **options)


def _read_options(settings: Settings) -> Settings:
    section = known("data", section_of(settings, "data"), READ_OPTIONS)
    options = parts.with_data_section(picked(settings, READ_OPTIONS), section)
    if task := parts.own_task(settings):
        options["task"] = task
    return options


def _learning(settings: Settings) -> RemoteLearning | None:
    """None if no option speaks of rows, so that the devices may bring black boxes instead."""
    if not picked(settings, _LEARNING) and not any(section_of(settings, name) for name in LEARNING_SECTIONS):
        return None
    kind = OBJECTIVES.get(settings.get("objective", "plain"), OBJECTIVES["plain"])
    inherits_model = "start_from" in settings and "model" not in settings and not section_of(settings, "model")
    return RemoteLearning(
        model=None if inherits_model else parts.build_model(settings),
        stream=parts.build_stream(settings),
        loss=parts.build_loss(settings),
        settings=accepted("problem", settings, kind, *GIVEN_APART),
        **parts.implied_reading(settings)
        | _read_options(settings)
        | picked(settings, ("objective", "labels", "warm_up")),
    )


def serve_with(settings: Settings) -> Result:
    problem: Any
    if "source" not in settings:
        problem = _learning(settings)
    elif is_reference(settings["source"]):
        refuse(settings, _LEARNING, LEARNING_SECTIONS, "the Python file makes the whole problem.")
        problem = load_problem(settings["source"])
    else:
        raise InputError(f"A server holds no rows. Give {settings['source']} to a device, with `frugalfed join`.")
    method: Any = parts.named_method(settings["method"]) if "method" in settings else None
    if method == "auto":
        refuse(settings, parts.METHOD_OPTIONS, ["method"], "a server chooses its method once the devices are there.")
    elif picked(settings, parts.METHOD_OPTIONS) or section_of(settings, "method"):
        method = parts.build_method(settings, method or default_method(problem.offers if problem else Offers()))
    shared = parts.shared_arguments(settings)
    more = shared | accepted("run", settings, serve, "problem", "method", "callback", "broker", *shared)
    return serve(problem, method, broker=_broker(settings), **picked(settings, _SERVING) | more)


def join_with(settings: Settings, out: TextIO) -> Result | None:
    refuse(
        settings, (), ("model", "problem", "method", "stream", "selector", "aggregator", "run"), "the server sets that."
    )
    if (source := settings.get("source")) is None:
        raise InputError("Name this device's rows or black box: a file, file.py:name, or - for standard input.")
    broker = _broker(settings) if "invite" in settings or not settings.get("preview") else None
    name = broker.name_of(settings.get("name")) if broker else settings.get("name")
    if source == "-":
        source = standard_input()
    else:
        stem = Path(source.rpartition(":")[0] if is_reference(source) else source.removesuffix(".gz")).stem
        name = stem if name is None and is_name(stem) else name
        source = load_reference(source) if is_reference(source) else source
    if name is None:
        raise SettingError("name", "is needed: give this device a name that no other has.")
    arguments = picked(settings, _JOINING) | _read_options(settings)
    if "model" in settings:
        arguments["model"] = parts.build_model(settings)
    if "loss" in settings:
        arguments["loss"] = parts.build_loss(settings)
    for role, (built_in, kind) in _OWNED_PARTS.items():
        if role in settings:
            arguments[role] = named_part(role, settings[role], built_in, kind)
    if settings.get("predict"):
        arguments["predict"] = csv_lines(out)
    return join(source, name=name, broker=broker, **arguments)


def bridge_with(settings: Settings) -> int:
    """Returns the checksum of the board's last model."""
    refuse(settings, (), SECTIONS, "the server sets that.")
    if "source" not in settings:
        raise InputError("Name the board's serial port, such as /dev/ttyUSB0, COM3 or socket://HOST:PORT.")
    broker = _broker(settings)
    name = broker.name_of(settings.get("name"))
    if name in (None, SERVER):
        raise SettingError("name", "is needed: give this board a name that no other device has, or its own `invite`.")
    check_name("name", name)
    return Bridge(settings["source"], settings.get("baud", 115_200), str(name), MqttTransport(broker)).run()
