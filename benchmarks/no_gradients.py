"""Your own loss, a formula and a quantised network, each beside its usual rival. docs/no-gradients.md has the results."""

import numpy as np


def missed_costs(times):
    """A missed row of the second class costs `times` false alarms."""
    costs = np.array([[0, 1], [times, 0]])
    return lambda predicted, labels: costs[labels, predicted.argmax(axis=1)]


def off_by_a_tenth(predicted, labels):
    return abs(predicted - labels) > 0.1 * labels


# These tables and costs were fixed before any was measured, and the defaults were chosen on others.
STEPPED = {
    "churn": ("modeldata", "mlc_churn", "churn", "yes", missed_costs(4)),
    "credit": ("modeldata", "credit_data", "Status", "bad", missed_costs(5)),
    "diamonds": ("ggplot2", "diamonds", "price", None, off_by_a_tenth),
}
