"""From the budget that a user asks for to an account, and from an account to its policy."""

from collections.abc import Sequence

from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.data.dataset import Dataset
from frugalfed.data.options import NUMERIC_TASKS
from frugalfed.privacy.account import CLASS_NAMES, EVALUATION, ROW_COUNTS, SCALING, Account, Privacy, open_account
from frugalfed.privacy.by_client import ByClient
from frugalfed.privacy.by_row import ByRow
from frugalfed.privacy.ledger import Charge, no_charge
from frugalfed.privacy.policy import Policy

_POLICIES: dict[str, type[ByClient | ByRow]] = {"client": ByClient, "row": ByRow, "group": ByRow}


def fleet_releases(*, knows_classes: bool) -> list[str]:
    """What a fleet releases once. Its account is planned before any device has come, so it must pay for all."""
    return [SCALING, EVALUATION] if knows_classes else [SCALING, EVALUATION, CLASS_NAMES]


def single_releases(data: Dataset) -> list[str]:
    """What a simulation releases once. A named set's scaling is public, as are test rows that belong to no client."""
    releases = []
    reading = data.reading
    if (data.origin or {}).get("type") != "load_dataset":
        releases.append(SCALING)
    if (data.test_clients >= 0).any() or (reading and reading["options"].test_share):
        releases.append(EVALUATION)
    if reading and not (reading["labels"] or reading["options"].task in NUMERIC_TASKS):
        releases.append(CLASS_NAMES)
    return releases


def declared_steps(method: Method, rounds: int) -> list[int] | None:
    """A client's steps in each round, or None if the method does not declare them all."""
    # The steps do not depend on the model's size, which a fleet does not know yet.
    declarations = [method.declare(round, 1) for round in range(rounds)]
    steps = [declaration.steps for declaration in declarations if declaration is not None]
    return steps if len(steps) == rounds else None


def plan_account(privacy: Privacy, method: Method, rounds: int, singles: Sequence[str]) -> Account:
    """Divide the budget between the rounds and the `singles`, which are released once."""
    if privacy.unit == "client":
        return open_account(privacy, rounds, getattr(method, "participation", 1.0), rounds, tuple(singles))
    steps = declared_steps(method, rounds)
    assert steps is not None
    return open_account(privacy, rounds, 1 / max(steps), sum(steps), (*singles, ROW_COUNTS))


def policy_of(account: Account | None, secret: Secret, charge: Charge = no_charge) -> Policy:
    return Policy(secret) if account is None else _POLICIES[account.unit](account, secret, charge)
