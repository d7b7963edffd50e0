"""From typed options to a problem, a method and the arguments of `run`."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import frugalfed as ff
from frugalfed.api.run import run
from frugalfed.cli.options.catalogue import comma_list
from frugalfed.cli.options.settings import Settings
from frugalfed.config.defaults import chosen_method, may_be_exact
from frugalfed.config.references import (
    is_reference,
    load_loss,
    load_model,
    load_problem,
    load_reference,
)
from frugalfed.config.registry import AGGREGATORS, LOWER_SOLVERS, METHODS, SELECTORS, named_part
from frugalfed.config.serialiser import fields_of
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.data.named import NAMES, load_dataset
from frugalfed.fleet.remote_learning import GIVEN_APART
from frugalfed.models.builtin import MLP, Linear, Model, ReLUNetwork
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import implied_task
from frugalfed.problems.objectives import OBJECTIVES
from frugalfed.tasks.named_losses import Loss, checked_loss

METHOD_OPTIONS = ("local_steps", "batch_size", "step_size", "radius", "directions", "participation")
_TABLE_OPTIONS = (
    *("label", "client", "time", "drop", "categorical", "text", "task"),
    *("encoding", "min_count", "positive", "missing", "test_client", "group", "labels", "event"),
)
DATA_OPTIONS = (*_TABLE_OPTIONS, "test", "data_dir", "clients", "partition")
LEARNING_SECTIONS = ("data", "model", "problem", "stream", "selector")
STREAM_OPTIONS = ("buffer", "period", "order", "selector")
_RUN_OPTIONS = ("rounds", "seed", "out", "threads", "backend", "max_calls", "max_seconds", "eval_every", "diagnostics")


def picked(settings: Settings, names: Collection[str]) -> Settings:
    """Those of these settings that were given."""
    return {name: settings[name] for name in names if name in settings}


def section_of(settings: Settings, section: str) -> Settings:
    """What `--set SECTION.NAME` gave, by NAME."""
    return {name.partition(".")[2]: value for name, value in settings["set"].items() if name.startswith(f"{section}.")}


def known(section: str, given: Settings, names: Collection[str]) -> Settings:
    """What `--set` gave for a section, which must be among these `names`."""
    for name in given:
        if name not in names:
            options = checks.suggestion(name, names) if names else "It has no settings."
            raise SettingError("set", f"cannot set {section}.{name}: there is no such setting. {options}")
    return given


def accepted(section: str, settings: Settings, function: Callable[..., Any], *hidden: str) -> Settings:
    """What `--set` gave for a section, which must be arguments of `function` that are not `hidden`."""
    names = [name for name in inspect.signature(function).parameters if name not in hidden]
    return known(section, section_of(settings, section), names)


def with_data_section(given: Settings, section: Settings) -> Settings:
    """`--set data.NAME` goes over its option, but never undoes a `--drop`, or lowers a `--min-count`."""
    both = given | section
    if "drop" in given and "drop" in section:
        both["drop"] = [*given["drop"], *comma_list(section["drop"])]
    if "min_count" in given and given["min_count"] != both["min_count"]:
        raise SettingError("min_count", "is given twice: as an option, and as data.min_count. Keep one.")
    return both


def _changed(section: str, part: Any, changes: Settings) -> Any:
    return dataclasses.replace(part, **changes) if known(section, changes, fields_of(part)) else part


def refuse(settings: Settings, names: Collection[str], sections: Collection[str], why: str) -> None:
    """Refuse any of these options, and any `--set` in these sections."""
    for name in picked(settings, names):
        raise SettingError(name, f"does not apply: {why}")
    for section in sections:
        for name in section_of(settings, section):
            raise SettingError("set", f"cannot set {section}.{name}: {why}")


def named_method(name: str) -> ff.Method | str:
    return named_part("method", name, {**METHODS, "auto": "auto"}, ff.Method)


def own_task(settings: Settings) -> ff.Task | None:
    """The task of `--task file.py:name`."""
    return load_reference(settings["task"], ff.Task) if is_reference(settings.get("task", "")) else None


def build_loss(settings: Settings) -> Loss | None:
    return load_loss(settings["loss"]) if is_reference(settings.get("loss", "")) else checked_loss(settings.get("loss"))


def implied_reading(settings: Settings) -> Settings:
    """The settings of `read_table` that follow from the model and the loss."""
    text = settings.get("model", "")
    # A network that was trained elsewhere needs all of its columns, the constant ones too.
    reading: Settings = {"encode": False} if text.startswith("onnx:") else {}
    task = implied_task(load_model(text) if is_reference(text) else None, build_loss(settings))
    return reading | {"task": task} if task else reading


def build_data(settings: Settings) -> ff.Dataset:
    source = settings["source"]
    given = picked(settings, (*DATA_OPTIONS, "seed"))
    task = own_task(settings)
    if source in NAMES:
        if task:
            del given["task"]
        refuse(given, _TABLE_OPTIONS, (), f"{source} is a named data set, not a table.")
        return load_dataset(source, **given | accepted("data", settings, load_dataset, "name"))
    if not Path(source).exists():
        raise InputError(f"{source!r} is not a file, a folder or a named data set. {checks.suggestion(source, NAMES)}")
    refuse(settings, ["data_dir"], (), "it is for named data sets.")
    if task:
        given["task"] = task.reads
    given = with_data_section(implied_reading(settings) | given, accepted("data", settings, ff.read_table, "source"))
    return ff.read_table(source, **given)


def _pretrained_settings(settings: Settings) -> Settings:
    """Label words come as `model.words.LABEL=WORD`."""
    given = section_of(settings, "model")
    words = {name.removeprefix("words."): given.pop(name) for name in list(given) if name.startswith("words.")}
    return known("model", given, ("tune", "prompt", "words", "max_tokens", "l2", "revision")) | (
        {"words": words} if words else {}
    )


def build_model(settings: Settings) -> Model:
    text = settings.get("model", "linear")
    kind, _, sizes = text.partition(":")
    widths = [int(width) if width.strip().isdecimal() else 0 for width in sizes.split(",")] if sizes else []
    model: Model
    if kind == "hf":
        return ff.Pretrained(sizes, **picked(settings, ["device"]) | _pretrained_settings(settings))
    refuse(settings, ["device"], (), "it is for a pretrained model, --model hf:NAME.")
    if kind == "onnx":
        model = ff.OnnxModel(sizes)
    elif is_reference(text):
        model = load_model(text)
    elif kind not in ("linear", "mlp", "relu", "lenet"):
        kinds = ["linear", "mlp:64,32", "relu:4", "lenet", "hf:NAME", "onnx:FILE", "file.py:name"]
        raise SettingError("model", f"cannot be {text!r}. {checks.suggestion(text, kinds)}")
    elif not all(widths) or len(widths) > {"mlp": len(widths), "relu": 1}.get(kind, 0):
        raise SettingError("model", f"cannot be {text!r}. Widths are whole numbers above 0, as in mlp:64,32 or relu:4.")
    elif kind == "mlp":
        model = MLP(hidden=widths or [32])
    elif kind == "relu":
        model = ReLUNetwork(neurons=widths[0] if widths else 4)
    else:
        model = Linear() if kind == "linear" else ff.LeNet()
    return _changed("model", model, section_of(settings, "model"))


def build_stream(settings: Settings) -> ff.Stream | None:
    if "buffer" not in settings and settings.get("selector") != "full":
        refuse(settings, STREAM_OPTIONS, ("stream", "selector"), "there is no stream without --buffer SLOTS.")
        return None
    given = picked(settings, ("period", "order")) | {"slots": settings.get("buffer", 1)}
    if (changes := section_of(settings, "selector")) or "selector" in settings:
        # Without --selector, such settings are for fresh, as in release 0.1.
        selector = named_part("selector", settings.get("selector", "fresh"), SELECTORS, ff.Selector)
        given["selector"] = _changed("selector", selector, changes)
    stream = ff.Stream(**given)
    return _changed("stream", stream, section_of(settings, "stream"))


def build_problem(settings: Settings, data: Callable[[Settings], ff.Dataset] = build_data) -> Problem:
    if not settings.get("source"):
        raise InputError(f"Name the data: {', '.join(NAMES)}, a file, a folder or file.py:name.")
    if is_reference(settings["source"]):
        names = (*DATA_OPTIONS, *STREAM_OPTIONS, "model", "device", "objective", "loss")
        refuse(settings, names, LEARNING_SECTIONS, "the Python file makes the whole problem.")
        return load_problem(settings["source"])
    checks.one_of("objective", settings.get("objective", "plain"), OBJECTIVES)
    kind = OBJECTIVES[settings.get("objective", "plain")]
    model = build_model(settings)
    stream = build_stream(settings)
    extra = accepted("problem", settings, kind, *GIVEN_APART)
    if kind is not ff.Learning:
        refuse(settings, ["loss"], (), "it is for the plain objective.")
    elif loss := build_loss(settings):
        extra["loss"] = loss
    return kind(data(settings), model, stream=stream, task=own_task(settings), **extra)


def plain_method(settings: Settings, problem: Problem) -> ff.Method:
    """The method that the settings name or imply, with its default settings."""
    method = named_method(settings["method"]) if settings.get("method") is not None else None
    has_steps = picked(settings, METHOD_OPTIONS) or section_of(settings, "method").keys() - {"reference"}
    exact = may_be_exact(shared_arguments(settings)) and not has_steps
    return chosen_method(method, problem, settings.get("max_calls"), exact=exact)


def build_method(settings: Settings, method: ff.Method) -> ff.Method:
    """`method` with the options that are its own."""
    changes = section_of(settings, "method")
    foreign = [name for name in METHOD_OPTIONS if name not in fields_of(method)]
    refuse(settings, foreign, (), f"{type(method).__name__} has no such setting.")
    if isinstance(method, ff.FedRZOBilevel):
        lower = method.lower
        if "lower" in changes:
            checks.one_of("method.lower", changes["lower"], LOWER_SOLVERS)
            lower = LOWER_SOLVERS[changes["lower"]]
        inner = {name.removeprefix("lower."): changes.pop(name) for name in list(changes) if name.startswith("lower.")}
        changes["lower"] = _changed("method.lower", lower, inner)
    return _changed("method", method, picked(settings, METHOD_OPTIONS) | changes)


def shared_arguments(settings: Settings) -> Settings:
    """Some that both `run` and `serve` take."""
    if {"robust", "masked"} <= set(settings.get("aggregator", "").replace("+", ",").split(",")):
        raise SettingError(
            "aggregator", "cannot be both robust and masked: a robust rule must see each client's update."
        )
    aggregator = named_part("aggregator", settings.get("aggregator", "mean"), AGGREGATORS, ff.Aggregator)
    parts = {"aggregator": _changed("aggregator", aggregator, section_of(settings, "aggregator"))}
    if "epsilon" in settings:
        parts["privacy"] = ff.Privacy(
            settings["epsilon"], settings.get("delta", 1e-5), settings.get("privacy_unit", "client")
        )
    else:
        refuse(settings, ("delta", "privacy_unit"), (), "there is no privacy without --epsilon.")
    return parts | picked(settings, ("call_timeout", "parallel_calls", "start_from", "gather"))


def run_arguments(settings: Settings) -> Settings:
    parts = shared_arguments(settings)
    return (
        picked(settings, _RUN_OPTIONS) | parts | accepted("run", settings, run, "problem", "method", "callback", *parts)
    )
