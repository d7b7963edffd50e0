"""What `train` and `compare` do with their options."""

from typing import Any

from frugalfed.api.baselines import ALONE, POOLED
from frugalfed.api.compare import Entry, compare
from frugalfed.api.comparison import Comparison
from frugalfed.api.contenders import Contender
from frugalfed.api.result import Result
from frugalfed.api.run import run
from frugalfed.cli.options import parts
from frugalfed.cli.options.catalogue import number_or_text
from frugalfed.cli.options.settings import Settings, combinations
from frugalfed.config.serialiser import fields_of
from frugalfed.core import checks
from frugalfed.data.dataset import Dataset
from frugalfed.storage.folder import RunFolder

# Lists of these are tuned on validation rows. A list of anything else gives a row for each value.
_TUNED = ("step_size", "radius")


def train(settings: Settings) -> Result:
    arguments = parts.run_arguments(settings)
    if "out" in arguments:
        RunFolder(arguments["out"]).check_free()
    problem = parts.build_problem(settings)
    return run(problem, parts.build_method(settings, parts.plain_method(settings, problem)), **arguments)


def _model_lists(given: Settings, named: dict[str, Settings]) -> dict[str, list[Any]]:
    """Take a list of L2 weights out of the settings, to be tuned."""
    listed = given["set"].get("model.l2")
    if not isinstance(listed, list | str):
        return {}
    for settings in named.values():
        settings["set"] = {name: value for name, value in settings["set"].items() if name != "model.l2"}
    return {"l2": listed if isinstance(listed, list) else [number_or_text(item) for item in listed.split(",")]}


def _without(settings: Settings, fields: set[str]) -> Settings:
    """The settings without these of a method's, whether they came as options or by `--set`."""
    assignments = {
        name: value
        for name, value in settings["set"].items()
        if not (name.startswith("method.") and name.split(".")[1] in fields)
    }
    return {name: value for name, value in settings.items() if name not in fields} | {"set": assignments}


def compare_lists(given: Settings, seeds: int, target: float | None) -> Comparison:
    checks.whole("seeds", seeds)
    named, grid = combinations(given, _TUNED)
    grid |= _model_lists(given, named)
    method_names = {name: settings.get("method") for name, settings in named.items()}
    baselines = {name: method for name, method in method_names.items() if method in (ALONE, POOLED)}
    # A baseline runs under the first method.
    first_method = next((method for name, method in method_names.items() if name not in baselines), "fedavg")
    named |= {name: named[name] | {"method": first_method} for name in baselines}
    loaded: dict[object, Dataset] = {}

    def data(settings: Settings) -> Dataset:
        split = settings.get("clients"), settings.get("partition")
        if split not in loaded:
            loaded[split] = parts.build_data(settings)
        return loaded[split]

    problems = {name: parts.build_problem(settings, data) for name, settings in named.items()}
    methods = {name: parts.plain_method(named[name], problem) for name, problem in problems.items()}
    all_fields = {field for method in methods.values() for field in fields_of(method)}
    entries: dict[str, Entry] = {}
    for name, settings in named.items():
        # A setting that only some of the methods have is for those.
        foreign = all_fields - set(fields_of(methods[name]))
        method = parts.build_method(_without(settings, foreign), methods[name])
        entries[name] = Contender(problems[name], method, baselines.get(name))
    arguments = parts.run_arguments(next(iter(named.values())))
    first = arguments.pop("seed", 0)
    return compare(
        next(iter(problems.values())), entries, seeds=range(first, first + seeds), grid=grid, target=target, **arguments
    )
