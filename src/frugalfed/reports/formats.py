"""Figures as text."""

from collections.abc import Sequence

import numpy as np

from frugalfed.core.types import Metrics

SHARES = ("accuracy", "balanced_accuracy", "worst_class_accuracy", "sensitivity", "specificity")
# These come with an interval, or a constant answer's figure, or both.
JUDGED = (
    "test_loss",
    "concordance",
    "deviance",
    "auc",
    "accuracy",
    "average_precision",
    "sensitivity",
    "specificity",
    "brier_score",
    "calibration_error",
    "rmse",
    "mae",
    "r2",
)
_THREE_PLACES = ("concordance", "auc", "average_precision", "brier_score", "calibration_error", "r2")
# The figures that a task gives at every evaluation. A run has one of them.
MAIN = ("accuracy", "rmse", "deviance", "concordance")
# A figure that is listed here is shown by the command line, a comparison and the report.
SCORES = {
    "accuracy": "Test accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "worst_class_accuracy": "Worst class",
    "auc": "AUC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "brier_score": "Brier score",
    "calibration_error": "Calibration error",
    "concordance": "Concordance",
    "deviance": "Test deviance",
    "rmse": "Test RMSE",
    "mae": "Test MAE",
    "r2": "R²",
    "test_loss": "Test loss",
    "loss": "Training loss",
    "held_out_loss": "Held-out loss",
    "l2": "Mean L2 weight",
    "constraint_violation": "Constraint violation",
}
COSTS = {
    "step_size": "Step size",
    "function_calls": "Function calls",
    "failed_calls": "Failed calls",
    "gradient_calls": "Gradient calls",
    "exchanges": "Exchanges",
    "bytes_up": "Bytes up",
    "bytes_down": "Bytes down",
    "max_stored_samples": "Stored samples",
    "arrivals": "Live rows used",
    "unlabelled_rows": "Unlabelled rows",
    "malformed_rows": "Malformed rows",
    "unknown_labels": "Unknown labels",
    "train_seconds": "Training seconds",
}
DIAGNOSTICS = {
    name: name.replace("_", " ").capitalize()
    for name in ("stationarity", "consensus_error", "delay", "gradient_divergence")
}
TITLES = SCORES | COSTS | DIAGNOSTICS | {"round": "Rounds", "rounds": "Rounds", "bytes": "Bytes, up and down"}


def higher_is_better(key: str) -> bool:
    return key in (*SHARES, "concordance", "auc", "average_precision", "r2")


def figure(key: str, value: float) -> str:
    if key in _THREE_PLACES:
        return f"{value:.3f}"
    if key in SHARES:
        return f"{value:.1%}"
    if key.startswith("bytes"):
        value = float(f"{value:.3g}")
        power = min((len(f"{value:.0f}") - 1) // 3, 4)
        return f"{value / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
    if abs(value) < 1e15 and (float(value).is_integer() or abs(value) >= 1000):
        return f"{value:,.0f}"
    return f"{value:.4g}"


def with_spread(key: str, values: Sequence[float]) -> str:
    """The mean, and for a score over several seeds their standard deviation."""
    mean = figure(key, float(np.mean(values)))
    if len(values) < 2 or key not in (*SHARES, *JUDGED, "loss", "held_out_loss"):
        return mean
    spread = float(np.std(values, ddof=1))
    if key in SHARES:
        return f"{mean} ± {100 * spread:.1f}"
    if key in _THREE_PLACES:
        return f"{mean} ± {spread:.3f}"
    return f"{mean} ± {spread:.2g}"


def interval(key: str, figures: Metrics) -> str:
    return " to ".join(figure(key, end) for end in figures.get("intervals", {}).get(key, ()) if end is not None)


def constant(key: str, figures: Metrics) -> str:
    value = figures.get("constant", {}).get(key)
    return "" if value is None else figure(key, value)


def last_time(key: str, figures: Metrics) -> str:
    value = figures.get("last_time", {}).get(key)
    return "" if value is None else figure(key, value)


def repeats_another(key: str, figures: Metrics) -> bool:
    """A count's test loss is its deviance."""
    return key == "test_loss" and "deviance" in figures


def markdown_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """Aligned, so that it reads well in a terminal too."""
    cells = [[" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
