"""The learning problems, by the names that options give them."""

from frugalfed.problems.learning import Learning
from frugalfed.problems.tune_l2 import TuneL2
from frugalfed.problems.worst_class import WorstClass

OBJECTIVES: dict[str, type[Learning]] = {"plain": Learning, "tune-l2": TuneL2, "worst-class": WorstClass}
