"""What `train` and `compare` do with their options."""

from typing import Any

from frugalfed.api import building
from frugalfed.api.baselines import ALONE, POOLED
from frugalfed.api.comparing import Entry, compare
from frugalfed.api.comparison import Comparison
from frugalfed.api.contenders import Contender
from frugalfed.api.describing import fields_of
from frugalfed.api.options import number_or_text
from frugalfed.api.running import run
from frugalfed.api.settings import Settings, combinations
from frugalfed.core import checks
from frugalfed.data.dataset import Dataset
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.result import Result

# Lists of these are tuned on validation rows. A list of anything else gives a row for each value.
_TUNED = ("step_size", "radius")


def train(settings: Settings) -> Result:
    arguments = building.run_arguments(settings)
    if "out" in arguments:
        RunFolder(arguments["out"]).check_free()
    problem = building.build_problem(settings)
    return run(problem, building.build_method(settings, building.plain_method(settings, problem)), **arguments)


def _model_lists(given: Settings, named: dict[str, Settings]) -> dict[str, list[Any]]:
    """Take a list of L2 weights out of the settings, to be tuned."""
    if not isinstance(listed := given["set"].get("model.l2"), list | str):
        return {}
    for settings in named.values():
        settings["set"] = {name: value for name, value in settings["set"].items() if name != "model.l2"}
    return {"l2": listed if isinstance(listed, list) else [number_or_text(own) for own in listed.split(",")]}


def compare_lists(given: Settings, seeds: int, target: float | None) -> Comparison:
    checks.whole("seeds", seeds)
    named, grid = combinations(given, _TUNED)
    grid |= _model_lists(given, named)
    baselines = {name: own["method"] for name, own in named.items() if own.get("method") in (ALONE, POOLED)}
    first_method = next((own.get("method") for name, own in named.items() if name not in baselines), "fedavg")
    named |= {name: named[name] | {"method": first_method} for name in baselines}
    loaded: dict[object, Dataset] = {}

    def data(settings: Settings) -> Dataset:
        split = settings.get("clients"), settings.get("partition")
        if split not in loaded:
            loaded[split] = building.build_data(settings)
        return loaded[split]

    problems = {name: building.build_problem(settings, data) for name, settings in named.items()}
    methods = {name: building.plain_method(named[name], problem) for name, problem in problems.items()}
    fields = {name: fields_of(method) for name, method in methods.items()}
    somebodys = {field for own in fields.values() for field in own}
    entries: dict[str, Entry] = {}
    for name, settings in named.items():
        # A setting that only some of the methods have is for those.
        foreign = somebodys - set(fields[name])
        own = {key: value for key, value in settings.items() if key not in foreign}
        own["set"] = {
            key: value
            for key, value in settings["set"].items()
            if not (key.startswith("method.") and key.split(".")[1] in foreign)
        }
        entries[name] = Contender(problems[name], building.build_method(own, methods[name]), baselines.get(name))
    arguments = building.run_arguments(next(iter(named.values())))
    first = arguments.pop("seed", 0)
    return compare(
        next(iter(problems.values())), entries, seeds=range(first, first + seeds), grid=grid, target=target, **arguments
    )
