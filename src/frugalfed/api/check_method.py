"""`ff.check_method`: the checks that any method should pass."""

from frugalfed.api.conformance import BlackBoxSubject, Subject, verdict
from frugalfed.core.method import Method, must_be_method


def check_method(method: Method) -> list[str]:
    """Try a method on small problems, and return the checks' names. Raises `Nonconforming` with each that fails.

    Args:
        method: The method to check.
    """
    must_be_method(method)
    subject = BlackBoxSubject(method, None) if method.needs.black_box else Subject(method, None)
    return verdict(type(method).__name__, subject.checks() | {"counts": subject.counts})
