"""What `serve` and `join` do with their options."""

from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

from frugalfed.aggregation.base import Aggregator
from frugalfed.api import building
from frugalfed.api.building import LEARNING_SECTIONS, accepted, known, picked, refuse, section_of
from frugalfed.api.choosing import default_method
from frugalfed.api.describing import load_problem
from frugalfed.api.joining import READ_OPTIONS, join
from frugalfed.api.predicting import csv_lines
from frugalfed.api.references import is_reference, load_reference
from frugalfed.api.serving import serve
from frugalfed.api.settings import Settings
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.needs import Offers
from frugalfed.core.selector import Selector
from frugalfed.fleet.broker import Broker, is_name
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.io.lines import standard_input
from frugalfed.problems.objectives import OBJECTIVES
from frugalfed.storage.result import Result

_LEARNING = (*READ_OPTIONS, *building.STREAM_OPTIONS, "model", "device", "objective", "labels", "warm_up")
_SERVING = (
    *("rounds", "clients", "deadline", "quorum", "round_interval", "seed"),
    *("max_calls", "max_seconds", "out", "eval_every", "diagnostics"),
)


def _broker(settings: Settings) -> Broker:
    options = picked(settings, [field.name for field in fields(Broker)])
    if "invite" in settings:
        return Broker.invited(**options | ({"address": settings["broker"]} if "broker" in settings else {}))
    if "broker" not in settings:
        raise SettingError("broker", "is needed, as in mqtts://HOST:8883 or mqtt://localhost:1883; or give `invite`.")
    return Broker(settings["broker"], **options)


def _read_options(settings: Settings) -> Settings:
    return building.with_data_section(
        picked(settings, READ_OPTIONS), known("data", section_of(settings, "data"), READ_OPTIONS)
    )


def _learning(settings: Settings) -> RemoteLearning | None:
    """None if no option speaks of rows, so that the devices may bring black boxes instead."""
    if not picked(settings, _LEARNING) and not any(section_of(settings, name) for name in LEARNING_SECTIONS):
        return None
    kind = OBJECTIVES.get(settings.get("objective", "plain"), OBJECTIVES["plain"])
    return RemoteLearning(
        model=building.build_model(settings),
        stream=building.build_stream(settings),
        settings=accepted("problem", settings, kind, "data", "model", "stream"),
        **_read_options(settings) | picked(settings, ("objective", "labels", "warm_up")),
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
    method: Any = (
        building.named("method", settings["method"], building.METHODS | building.AUTO, Method)
        if "method" in settings
        else None
    )
    if method == "auto":
        refuse(settings, building.METHOD_OPTIONS, ["method"], "a server chooses its method once the devices are there.")
    elif picked(settings, building.METHOD_OPTIONS) or section_of(settings, "method"):
        method = building.build_method(settings, method or default_method(problem.offers if problem else Offers()))
    parts = building.shared_arguments(settings)
    more = parts | accepted("run", settings, serve, "problem", "method", "callback", "broker", *parts)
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
    own: Settings = {"model": building.build_model(settings)} if "model" in settings else {}
    for role, parts, kind in (
        ("method", building.METHODS, Method),
        ("selector", building.SELECTORS, Selector),
        ("aggregator", building.AGGREGATORS, Aggregator),
    ):
        if role in settings:
            own[role] = building.named(role, settings[role], parts, kind)
    own |= picked(settings, ("out", "columns", "max_epsilon", "require_masking", "preview")) | _read_options(settings)
    own |= picked(settings, ("id", "follow")) | ({"predict": csv_lines(out)} if settings.get("predict") else {})
    return join(source, name=name, broker=broker, **own)
