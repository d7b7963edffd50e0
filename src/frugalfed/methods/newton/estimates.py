"""From a finished fit to a study's estimates, and to warnings where a term has no honest interval."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from frugalfed.core.notices import counted, some_of
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.schema import Category, Schema
from frugalfed.methods.newton.directions import Directions
from frugalfed.methods.newton.levels import Level, levels_of
from frugalfed.methods.newton.likelihoods import Likelihood
from frugalfed.methods.newton.references import reference_places
from frugalfed.models.explaining import Term, category_terms, linear_terms, missing_term

# A level with fewer events than this, or fewer groups, gives no interval.
_FEWEST = 5
# With fewer events for each coefficient than the first, there is a warning. Below the second there are no intervals.
_EVENTS_TO_TRUST = 5
_EVENTS_NEEDED = 2
# Robust errors from fewer groups than this tend to be too small.
_GROUPS_TO_TRUST = 30
# Counts that vary so many times as much as Poisson's make the intervals clearly too narrow.
_OVERDISPERSED = 1.5
# A total loss below this means that every row is on its own side of the boundary.
SEPARATED_LOSS = math.log(2)
# The labels' own rounding leaves a variance of about this, in a fit that is otherwise exact.
_EXACT = 1e-12


def _names(terms: Sequence[Term]) -> str:
    return some_of([term.name for term in terms if term.column] or [term.name for term in terms])


class Estimates:
    """The estimates of a fit without a penalty.

    Args:
        likelihood: What was fitted.
        fit: FedNewton's last state.
        references: The reference levels that the user named.
    """

    def __init__(self, likelihood: Likelihood, fit: State, references: Sequence[str]) -> None:
        self._likelihood = likelihood
        self._fit = fit
        self._schema: Schema = likelihood.task.schema
        self._label = self._schema.event or self._schema.label.name
        self._rows, self._events, self._groups, _, grouped = map(round, fit["counts"].tolist())
        self._robust = grouped > 0
        self._directions = Directions(fit["first_hessian"], fit["hessian"], fit["gradient"])
        self._freedom = self._rows - self._directions.rank
        self._dispersion = likelihood.dispersion(fit["total"], self._freedom)
        # For each level that has rows: its rows, events and groups.
        self._levels = {
            level: counts[:3]
            for level, counts in zip(levels_of(self._schema), fit["levels"].T, strict=True)
            if counts[0] and not counts[3]
        }
        self._references = self._reference_places(references)
        self._terms = self._listed_terms()
        self.warnings: list[str] = []
        # The names of the terms without an estimate, and of those with one but without an interval.
        self._undecided: set[str] = set()
        self._unsure: set[str] = set()
        self._check_decided()
        if len(self._undecided) < len(self._terms):
            self._check_events()
            self._check_levels()
            self.warnings += self._doubts()

    def _categorical(self) -> list[Category]:
        return [column for column in self._schema.columns if isinstance(column, Category)]

    def _reference_places(self, references: Sequence[str]) -> dict[str, int]:
        """A column's named level, or else its first, unless that has no rows."""
        named = reference_places(self._schema, references)
        places = {}
        for column in self._categorical():
            present = [Level(name, column.name) in self._levels for name in category_terms(column)]
            place = named.get(column.name, 0)
            places[column.name] = place if present[place] else int(np.argmax(present))
        return places

    def _listed_terms(self) -> list[Term]:
        """Each term's value is the row that gives its estimate from the coefficients."""
        factor, _ = self._likelihood.in_units()
        unit = factor * np.eye(self._schema.width + 1)
        left_out = {Level(missing_term(column), column.name) for column in self._schema.columns}
        left_out |= {Level(name, column.name) for column in self._categorical() for name in category_terms(column)}
        left_out -= self._levels.keys()
        return [
            term
            for term in linear_terms(self._schema, unit[:-1], unit[-1], self._references)
            if term.value.any() and (term.name, term.column) not in left_out
            if term.column or self._likelihood.has_intercept
        ]

    def _set_undecided(self, terms: Sequence[Term], warning: str) -> None:
        if terms := [term for term in terms if term.name not in self._undecided]:
            self._undecided.update(term.name for term in terms)
            self.warnings.append(warning.replace("TERMS", _names(terms), 1))

    def _check_decided(self) -> None:
        terms = self._terms
        directions = self._directions
        label = repr(self._label)
        if self._likelihood.ratio and not self._likelihood.scarcest(self._events, self._rows):
            self._set_undecided(terms, f"There is no estimate for TERMS, since all rows have one outcome of {label}.")
        constant = "" if self._likelihood.has_intercept else ", or constant within each site"
        self._set_undecided(
            [term for term in terms if directions.repeats(term.value)],
            f"There is no estimate for TERMS. Such columns are collinear{constant}, so the rows cannot tell their "
            "effects apart. Name one of them in `drop`.",
        )
        if self._fit["separated"]:
            strongest = sorted(terms, key=lambda term: -abs(np.sum(term.effect * self._fit["coefficients"])))
            self._set_undecided(
                strongest,
                f"There are no estimates: TERMS together separate the outcomes of {label} completely, and the first "
                "of them the most. Use fewer columns or more rows, or give the model an l2 to predict with it.",
            )
        self._set_undecided(
            [term for term in terms if directions.runs_off(term.value)],
            f"There is no finite estimate for TERMS, because of separation: some of their rows have only one outcome "
            f"of {label}. Merge rare categories, or name the column in `drop`.",
        )

    def _check_events(self) -> None:
        size = self._directions.rank
        if self._likelihood.ratio is None:
            if self._freedom < 1 or self._dispersion < _EXACT:
                self._unsure.update(term.name for term in self._terms)
                self.warnings.append(f"The columns give {self._label!r} exactly, so there are no intervals.")
            return
        events = int(self._likelihood.scarcest(self._events, self._rows))
        too_few = f"Column {self._label!r} has too few events: {events:,}, for {counted(size, 'coefficient')}."
        if events < max(_FEWEST, _EVENTS_NEEDED * size):
            self._unsure.update(term.name for term in self._terms)
            self.warnings.append(f"{too_few} There are no intervals. Use fewer columns.")
        elif events < _EVENTS_TO_TRUST * size:
            self.warnings.append(f"{too_few} The estimates may be too large, and their intervals are rough.")

    def _resting_on(self, level: Level) -> set[str]:
        """The names of the terms that compare this level with another."""
        own = {term.name for term in self._terms if term.column == level.column}
        if level.name in own:
            return {level.name}
        # It is a reference level, which the intercept stands for too.
        return own | {term.name for term in self._terms if term.column is None}

    def _check_levels(self) -> None:
        lacking: dict[str, list[str]] = {}
        for level, (rows, events, groups) in self._levels.items():
            few_events = self._likelihood.ratio and self._likelihood.scarcest(events, rows) < _FEWEST
            if few_events or (self._robust and groups < _FEWEST):
                terms = self._resting_on(level)
                if terms - self._undecided - self._unsure:
                    self._unsure |= terms
                    what = f"too few events in {self._label!r}" if few_events else "too few groups"
                    lacking.setdefault(what, []).append(level.name)
        for what, names in lacking.items():
            self.warnings.append(
                f"The rows with {some_of(names)} have {what} for an interval, which needs {_FEWEST}. "
                "Merge rare categories, or name the column in `drop`."
            )

    def _doubts(self) -> Iterator[str]:
        if self._robust and self._groups < _FEWEST:
            self._unsure.update(term.name for term in self._terms)
            yield f"There are no intervals, since robust errors need more than {counted(self._groups, 'group')}."
        elif self._robust and self._groups < _GROUPS_TO_TRUST:
            yield f"With only {self._groups} groups, robust standard errors tend to be too small."
        freedom = max(self._freedom, 1)
        excess = self._fit["misfit"] / freedom
        if not self._robust and excess > max(_OVERDISPERSED, 1 + 3 * math.sqrt(2 / freedom)):
            yield (
                f"The counts in {self._label!r} vary {excess:.2g} times as much as Poisson's model allows, so the "
                "intervals are too narrow. For robust ones, name a column of identifiers in `group`."
            )

    def _covariance(self) -> Array:
        inverse = self._directions.inverse
        if not self._robust:
            return self._dispersion * inverse
        # The usual allowance for a small sample. Cox's model goes without, as in R and statsmodels.
        allowance = self._groups / max(self._groups - 1, 1) * (self._rows - 1) / max(self._freedom, 1)
        return inverse @ self._fit["spread"] @ inverse * (allowance if self._likelihood.has_intercept else 1)

    def _degrees_of_freedom(self) -> float:
        if self._robust:
            return self._groups - 1
        return math.inf if self._likelihood.ratio else self._freedom

    def _entry(self, term: Term, covariance: Array) -> Metrics:
        from scipy.special import stdtr, stdtrit

        entry: Metrics = {"term": term.name, **dict.fromkeys(("estimate", "std_error", "low", "high", "p"))}
        if term.name in self._undecided:
            return entry
        shift = 0.0 if term.column else self._likelihood.in_units()[1]
        estimate = float(term.value @ self._fit["coefficients"]) + shift
        error = math.sqrt(max(term.value @ covariance @ term.value, 0))
        entry |= {"estimate": estimate, "std_error": error}
        if term.name in self._unsure or not error:
            return entry
        freedom = self._degrees_of_freedom()
        half = float(stdtrit(freedom, 0.975)) * error
        p = float(2 * stdtr(freedom, -abs(estimate) / error))
        return entry | {"low": estimate - half, "high": estimate + half, "p": p}

    def findings(self) -> Metrics:
        """The summary's `estimates`, and its `fit`, which says what they are and what they rest on."""
        covariance = self._covariance()
        about = {
            "ratio": self._likelihood.ratio,
            "of": self._schema.classes[1] if self._schema.classes else None,
            "label": self._label,
            "rows": self._rows,
            "events": self._events if self._likelihood.ratio else None,
            "groups": self._groups if self._robust else None,
            "references": {
                column.name: column.categories[self._references[column.name]] for column in self._categorical()
            },
        }
        return {"estimates": [self._entry(term, covariance) for term in self._terms], "fit": about}
