"""Make a simulation private: plan its account, and fit its encoding anew with noise."""

from frugalfed.aggregation.accounting import SCALING, Account, Privacy
from frugalfed.core.errors import InputError
from frugalfed.data import private_scaling
from frugalfed.problems.learning import Learning
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.privacy import own_histogram, plan_privacy, pooled_schema, singles_of


def account_for(privacy: Privacy | None, parts: Parts, rounds: int | None) -> Account | None:
    if privacy is None:
        return None
    if type(problem := parts.problem) is not Learning:
        raise InputError("Privacy is for fitting a model to rows, and cannot go with a black box or a lower level.")
    return plan_privacy(privacy, parts.method, parts.aggregator, problem.stream, rounds, singles_of(problem.data))


def with_private_scaling(parts: Parts) -> Parts:
    problem, account = parts.problem, parts.privacy
    if not (account and account.release(SCALING) and isinstance(problem, Learning)):
        return parts
    data = problem.settings()["data"]
    numbers, _ = private_scaling.raw_columns(data.schema, data.features, data.labels)
    told = (
        own_histogram(account, [values[rows] for values in numbers], parts.secret.child("client", name))
        for name, rows in zip(data.names, data.rows, strict=True)
    )
    schema = pooled_schema(account, data.schema, told, parts.secret)
    return parts._replace(problem=problem.but(data=private_scaling.encoded_anew(data, schema)))
