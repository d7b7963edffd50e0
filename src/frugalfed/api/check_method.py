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
    # A sum over all of a client's rows does not go through the model's own calls.
    counts = {} if method.needs.hessians else {"counts": subject.counts}
    return verdict(type(method).__name__, subject.checks() | counts)
