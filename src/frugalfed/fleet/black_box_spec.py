"""The part of a black box that all parties share, as plain numbers."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.problems.bilevel import Bilevel, Minimax
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.constraints import Ball, Box, HalfSpace, Simplex
from frugalfed.problems.ranges import Choice, Option, Range

_SETS: dict[str, Any] = {kind.__name__: kind for kind in (Box, Ball, HalfSpace, Simplex)}


def _elsewhere(*arguments: Any) -> float:
    raise AssertionError("a server calls no objective")


def _first_difference(name: str, given: Any, wanted: Any) -> str:
    while isinstance(given, list | tuple) and isinstance(wanted, type(given)) and len(given) == len(wanted):
        place = next(place for place in range(len(given)) if given[place] != wanted[place])
        name = f"{name}[{place}]"
        given = given[place]
        wanted = wanted[place]
    return f"its problem's {name} is {str(given)[:200]}, and the run's is {str(wanted)[:200]}"


class ProblemSpec(msgspec.Struct, tag="black box", frozen=True):
    """A black box without its objectives. Of a client's private set it tells only that there is one."""

    kind: Literal["BlackBox", "Bilevel", "Minimax"]
    x0: list[float]
    scale: list[float]
    bounds: tuple[list[float], list[float]] | None
    constrained: bool
    y0: list[float] | None = None
    y_set: tuple[Literal["Box", "Ball", "HalfSpace", "Simplex"], dict[str, float | list[float]]] | None = None
    names: list[str] = []
    # The parameters that are integers, and those on a log scale.
    integer: list[int] = []
    log: list[int] = []
    # The options of each choice, by name. It is left out of a message if there is no choice.
    choices: dict[str, list[Option]] | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def of(cls, problem: BlackBox) -> "ProblemSpec":
        bounds = (problem.bounds.low.tolist(), problem.bounds.high.tolist()) if problem.bounds else None
        shared = (problem.x0.tolist(), problem.scale.tolist(), bounds, problem.offers.constraints)
        kinds: dict[str, Any] = {
            part: np.flatnonzero(getattr(problem.space, part)).tolist() for part in ("integer", "log")
        }
        kinds["names"] = problem.parameter_names
        if problem.choices:
            kinds["choices"] = {name: list(choice.options) for name, choice in problem.choices.items()}
        if not isinstance(problem, Bilevel):
            return cls("BlackBox", *shared, **kinds)
        y_set: Any = problem.y_set
        if y_set is not None:
            if type(y_set) not in _SETS.values():
                raise SettingError(
                    "y_set", "must be a Box, Ball, HalfSpace or Simplex in a fleet, since no code travels."
                )
            y_set = type(y_set).__name__, {name: np.asarray(value).tolist() for name, value in vars(y_set).items()}
        return cls(
            "Minimax" if isinstance(problem, Minimax) else "Bilevel", *shared, problem.y0.tolist(), y_set, **kinds
        )

    def conflict(self, agreed: "ProblemSpec") -> str | None:
        """How it differs from the run's, if it does."""
        try:
            self.problem(["anyone"])
        except (ValueError, TypeError, LookupError) as error:
            return f"its problem is not sound: {str(error)[:200]}"
        for name in ("kind", "names", "choices", "x0", "bounds", "integer", "log", "scale", "y0", "y_set"):
            if getattr(self, name) != getattr(agreed, name):
                return _first_difference(name, getattr(self, name), getattr(agreed, name))
        return None

    def problem(self, names: Iterable[str], objective: Callable[..., Any] = _elsewhere) -> BlackBox:
        sides = enumerate(zip(*self.bounds, strict=True)) if self.bounds else ()
        ranges: Any = [Range(*pair, integer=place in self.integer, log=place in self.log) for place, pair in sides]
        x0: Any = dict(zip(self.names, self.x0, strict=True)) if self.names else self.x0
        if self.choices:
            ranges = dict(zip(self.names, ranges, strict=True))
            for name, options in self.choices.items():
                ranges[name] = Choice(options)
                x0[name] = dict(enumerate(options))[x0[name]]
        functions = dict.fromkeys(names, objective)
        shared = {"bounds": ranges or None, "scale": self.scale}
        if self.kind == "BlackBox":
            problem = BlackBox(functions, x0, **shared)
        else:
            y_set = self.y_set and _SETS[self.y_set[0]](**self.y_set[1])
            kind = Minimax if self.kind == "Minimax" else Bilevel
            problem = kind(functions, functions, x0, self.y0 or [], None, y_set, **shared)  # type: ignore[arg-type]
        problem.offers = replace(problem.offers, constraints=self.constrained)
        return problem
