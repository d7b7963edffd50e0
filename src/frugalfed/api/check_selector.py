"""`ff.check_selector`: the checks that any selector should pass."""

from frugalfed.api.conformance import Subject, verdict
from frugalfed.core.selector import Selector, must_be_selector
from frugalfed.methods.fedavg import FedAvg


def check_selector(selector: Selector) -> list[str]:
    """Try a selector under FedAvg, and return the checks' names. Raises `Nonconforming` with each that fails.

    Args:
        selector: The selector to check.
    """
    must_be_selector(selector)
    subject = Subject(FedAvg(step_size=0.05, local_steps=2, participation=0.7), selector)
    more = {"counts": subject.slots, "regression": subject.regression, "live buffer": subject.live_buffer}
    return verdict(selector.name, subject.checks() | more)
