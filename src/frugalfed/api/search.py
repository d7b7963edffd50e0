"""`ff.Search`: a search whose calls the user makes, and tells the results of."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from frugalfed.api.minimize import black_box_of
from frugalfed.api.result import Result, as_result
from frugalfed.api.start_from import Earlier, black_box_start, earlier_run
from frugalfed.config.run_config import library_versions
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.seeds import key_of
from frugalfed.core.types import Array, Metrics
from frugalfed.methods.bayes.by_hand import Notebook
from frugalfed.methods.bayes.method import FedBayes, check_size
from frugalfed.methods.search.answer import doubt_about
from frugalfed.problems.simulator import Evaluation, as_row
from frugalfed.runtime.numerics import repeatable
from frugalfed.storage.arrays import pack
from frugalfed.storage.folder import SUMMARY, RunFolder
from frugalfed.storage.outcome import solution_of

_NOTEBOOK = "search.safetensors"


@dataclass(frozen=True)
class Call:
    """One cost to measure: that of `parameters` at `site`. Calls are numbered from 1."""

    number: int
    site: str
    parameters: Any


class Search:
    """A search by hand, for costs that take a measurement or a batch job. It chooses calls as `FedBayes` does.

    Args:
        bounds: A (min, max) pair, a `Range` or a `Choice` for each parameter, by name or in a list.
        sites: The sites' names. Left out, there is one site.
        max_calls: The budget, over all the sites. It can be raised when the search is opened again.
        out: A folder that keeps every call and every cost at once. The same search on the same folder goes on.
        seed: Fixes every draw.
        x0: The start. Left out, it is the middle of the bounds.
        start_from: An earlier search or its folder, whose answer is the start and whose evaluations are used.

    Example:
        search = ff.Search(bounds, sites=["north", "south"], max_calls=60, out="runs/a")
        while calls := search.ask(4):
            for call in calls:
                search.tell(call, measured(call.site, call.parameters))
    """

    def __init__(
        self,
        bounds: Any,
        sites: Sequence[str] = ("site",),
        max_calls: int | None = None,
        out: str | os.PathLike[str] | None = None,
        seed: int = 0,
        *,
        x0: Any = None,
        start_from: Earlier | None = None,
    ) -> None:
        self._problem = black_box_of(dict.fromkeys(_site_names(sites), _by_hand), x0, bounds, None)
        check_size(self._problem.x0.size, len(self._problem.names))
        checks.whole("seed", seed, 0)
        if max_calls is not None:
            checks.whole("max_calls", max_calls, len(self._problem.names))
        self._max_calls = max_calls
        self._folder = None if out is None else RunFolder(out)
        self._settings: dict[str, Any] = {
            "name": None,
            "by_hand": True,
            "method": {"type": FedBayes.__name__},
            "seed": int(seed),
            "plan": {"max_calls": max_calls},
            **self._problem.description(),
            "versions": library_versions(),
            "fingerprint": self._problem.fingerprint(),
        }
        # The numbers of the calls that this object has handed out.
        self._handed_out: set[int] = set()
        if self._folder is None:
            self._notebook = self._new_notebook(start_from)
            return
        with self._folder.claimed() as description:
            if description:
                self._check_same(self._folder, description)
            begun = any((self._folder.path / name).exists() for name in (_NOTEBOOK, SUMMARY))
            self._notebook = self._stored(self._folder) if begun else self._new_notebook(start_from)
            if description and max_calls is None:
                self._max_calls = description["plan"]["max_calls"]
                self._settings["plan"] = description["plan"]
            self._folder.save_description(self._settings)
            self._keep(self._notebook)

    def _new_notebook(self, start_from: Earlier | None) -> Notebook:
        problem = self._problem
        start = problem.start(0) if start_from is None else black_box_start(earlier_run(start_from), problem)
        key = key_of(self._settings["seed"], "search")
        return Notebook.first(key, start["x"], len(problem.names), start.get("earlier"))

    def _check_same(self, folder: RunFolder, description: dict[str, Any]) -> None:
        if "by_hand" not in description:
            folder.check_free()
        if any(description[name] != self._settings[name] for name in ("fingerprint", "seed")):
            raise InputError(
                f"{folder.path} holds a search with other bounds, sites, x0 or seed. Give the same ones, or use a new "
                "folder with `start_from` this one."
            )

    def _stored(self, folder: RunFolder) -> Notebook:
        if not (folder.path / _NOTEBOOK).exists():
            raise InputError(f"{folder.path} has lost its {_NOTEBOOK}. Use a new folder with `start_from` this one.")
        return Notebook(**folder.arrays(_NOTEBOOK))

    @contextmanager
    def _latest(self) -> Iterator[Notebook]:
        """Another process may have asked or told since the last time."""
        if self._folder is None:
            yield self._notebook
            return
        with self._folder.reopening():
            self._notebook = self._stored(self._folder)
            yield self._notebook

    def _keep(self, notebook: Notebook) -> None:
        """The notebook is all that the search needs. The other files are for `load`, `report` and people."""
        if self._folder:
            self._folder.write(_NOTEBOOK, pack(vars(notebook)))
            self._folder.save_solution(self._result(notebook))
        self._notebook = notebook

    def _call(self, notebook: Notebook, place: int) -> Call:
        problem = self._problem
        return Call(place + 1, problem.names[notebook.sites[place]], problem.argument(notebook.points[place]))

    @property
    def pending(self) -> list[Call]:
        """The calls that were handed out, by any process, and have not been told."""
        with self._latest() as notebook:
            return [self._call(notebook, place) for place in notebook.pending]

    def ask(self, count: int = 1) -> list[Call]:
        """Up to `count` calls to make. The list is empty only at the end.

        A search that was opened again first repeats the calls that were never told. So does one with no others left.
        """
        checks.whole("count", count, most=1000)
        with self._latest() as notebook, repeatable(self._problem):
            places = [place for place in notebook.pending if place not in self._handed_out][:count]
            before = notebook.asked
            notebook = notebook.after_asking(count - len(places), self._problem.space, self._max_calls)
            self._keep(notebook)
        places = [*places, *range(before, notebook.asked)] or notebook.pending[:count]
        self._handed_out.update(places)
        return [self._call(notebook, place) for place in places]

    def tell(self, call: Call | int, cost: float | Evaluation) -> None:
        """Record a call's result. Calls can be told in any order.

        Args:
            call: A call from `ask`, or its number.
            cost: A number or an `Evaluation`. NaN says that the call failed.
        """
        try:
            row = as_row(cost)
        except TypeError:
            raise SettingError(
                "cost", f"must be a number, an ff.Evaluation, or NaN if it failed, not {cost!r:.80}."
            ) from None
        with self._latest() as notebook, repeatable(self._problem):
            place = self._place_of(call, notebook)
            if place in notebook.pending:
                _check_limits(row, notebook.results[notebook.sites == notebook.sites[place]])
                self._keep(notebook.after_telling(place, row, self._problem.space))
            elif not np.array_equal(row, notebook.results[place], equal_nan=True):
                raise InputError(f"Call {place + 1} was told before, with the cost {notebook.results[place, 0]:g}.")

    def _place_of(self, call: Call | int, notebook: Notebook) -> int:
        number = call.number if isinstance(call, Call) else call
        checks.whole("call", number)
        if number > notebook.asked:
            raise SettingError("call", f"{number} was never asked for. This search has made {notebook.asked:,}.")
        if isinstance(call, Call) and not _same_call(call, self._call(notebook, number - 1)):
            raise SettingError("call", f"{number} has been changed, or belongs to another search.")
        return int(number) - 1

    def result(self) -> Result:
        """The answer so far, as `minimize` gives it. Its status is `unfinished` until the last call has been told."""
        with self._latest() as notebook:
            return self._result(notebook)

    def _result(self, notebook: Notebook) -> Result:
        state = notebook.state()
        history = notebook.history()
        reason = notebook.reason_to_end(self._max_calls)
        doubt = doubt_about(state, notebook.plan["origin"]) if reason else None
        summary: Metrics = {
            "status": "finished" if reason else "unfinished",
            "stopped_by": reason or "nothing yet",
            "method": FedBayes.__name__,
            "seed": self._settings["seed"],
            "rounds": history[-1]["round"],
            **self._problem.facts(),
            **{name: value for name, value in history[-1].items() if name != "round"},
            "warnings": [doubt] if doubt else [],
        }
        return as_result(replace(solution_of(self._problem, state, {}, summary, history), settings=self._settings))


def _by_hand(parameters: Any) -> float:
    raise AssertionError("a search by hand calls no objective")


def _site_names(sites: Any) -> list[str]:
    names = [] if isinstance(sites, str) or not hasattr(sites, "__iter__") else list(sites)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise SettingError(
            "sites", f"must be a list of different names, such as ['north', 'south'], not {sites!r:.80}."
        )
    return list(map(str, names))


def _same_call(one: Call, other: Call) -> bool:
    named = isinstance(one.parameters, dict)
    same = one.parameters == other.parameters if named else np.array_equal(one.parameters, other.parameters)
    return bool(one.site == other.site and np.all(same))


def _check_limits(row: Array, earlier: Array) -> None:
    """A limit that was forgotten would count as kept. `earlier` has the same site's results."""
    given = np.isfinite(row[1:]).sum()
    usual = np.isfinite(earlier[:, 1:]).sum(axis=1).max()
    if np.isfinite(row[0]) and given < usual:
        raise SettingError(
            "cost", f"has {given} limits, but this site has told {usual} before. Give them all, in an ff.Evaluation."
        )
