"""The one check that a run's parts go together. Every refusal of a combination is here."""

from collections.abc import Iterator
from dataclasses import replace

from frugalfed.aggregation.mean import Mean
from frugalfed.config.run_config import RunConfig
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import must_be_method
from frugalfed.core.needs import Needs, Offers
from frugalfed.core.network import Network
from frugalfed.core.selector import Selector
from frugalfed.data.dataset import Dataset
from frugalfed.methods.newton.limits import why_not_newton
from frugalfed.methods.newton.references import reference_places
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.methods.search.method import FedSearch
from frugalfed.privacy.account import Account
from frugalfed.privacy.planning import declared_steps
from frugalfed.problems.base import ONE_AT_A_TIME
from frugalfed.problems.learning import Learning
from frugalfed.selection.default import selector_of

Refusals = Iterator[InputError]


def check_compatible(config: RunConfig, *, simulated: bool, clients: int | None) -> None:
    """Raise the first refusal, if there is one.

    A server calls this twice: before it waits for any device, with what is known by then, and again with the problem
    that they make. A device calls it too, since it does not take the server's word.

    Args:
        config: Its method must have been chosen.
        simulated: Whether the clients are simulated.
        clients: How many there are, if this party knows.
    """
    must_be_method(config.method)
    checks.share("participation", getattr(config.method, "participation", 1.0))
    checks.step("step_size", getattr(config.method, "step_size", 0.0))
    combination = _Combination(config, simulated, clients)
    for refusal in combination.refusals():
        raise refusal


class _Combination:
    def __init__(self, config: RunConfig, simulated: bool, clients: int | None) -> None:
        self.config = config
        self.simulated = simulated
        self.clients = clients
        self.method_name = type(config.method).__name__
        self.aggregator_name = type(config.aggregator).__name__
        needs = config.method.needs
        # A server that takes whatever its devices bring assumes that they will suit its method.
        assumed = Offers(gradients=needs.gradients, lower_level=needs.lower_level, black_box=needs.black_box)
        self.offers: Offers = getattr(config.problem, "offers", assumed)
        self.network: Network | None = getattr(config.problem, "network", None)
        stream = getattr(config.problem, "stream", None)
        self.selector = selector_of(stream) if stream else None

    def refusals(self) -> Refusals:
        config = self.config
        yield from self._unmet(self.method_name, config.method.needs)
        # Only the method has to know of a lower level.
        levels = self.offers.lower_level
        if self.selector:
            yield from self._unmet(self.selector.name, replace(self.selector.needs, lower_level=levels))
        yield from self._unmet(self.aggregator_name, replace(config.aggregator.needs, lower_level=levels))
        yield from self._of_calls()
        yield from self._of_cohorts()
        yield from self._of_whole_models()
        yield from self._of_survival()
        if config.method.needs.hessians:
            yield from self._of_hessians()
        if config.gather:
            yield from self._of_gathering(config.gather)
        if config.privacy:
            yield from self._around_sums("Privacy")
            yield from self._of_privacy()
        if config.aggregator.needs.only_sums:
            yield from self._around_sums(self.aggregator_name)
            if config.plan.diagnostics:
                yield SettingError(
                    "diagnostics", "cannot go with masks, since its figures need each client's own reply."
                )

    def _unmet(self, name: str, needs: Needs) -> Refusals:
        """What one part needs and the run does not offer."""
        offers = self.offers
        participation = getattr(self.config.method, "participation", 1.0)
        if needs.lower_level and not offers.lower_level:
            yield InputError(
                f"{name} needs a problem with a lower level. Give it a Bilevel or Minimax problem, "
                "or an objective of tune-l2 or worst-class; otherwise use FedRZO."
            )
        if offers.lower_level and not needs.lower_level:
            yield InputError(f"{name} cannot solve a problem with a lower level. Use FedRZOBilevel (fedrzo-bilevel).")
        searches_formula = offers.named_parameters and type(self.config.method) is FedSearch
        if needs.black_box and searches_formula and self.selector:
            yield InputError(f"{name} needs the same rows in every round, and cannot go with a stream. Use FedRZO.")
        if needs.black_box and not (offers.black_box or searches_formula):
            yield InputError(
                f"{name} is for a black box with few parameters. To fit a model to rows, use FedAvg or FedRZO."
            )
        if needs.gradients and not offers.gradients:
            yield InputError(f"{name} needs gradients, and this problem offers only values. Use FedRZO.")
        if needs.lower_level and not (offers.gradients or offers.black_box) and self.config.problem is not None:
            yield InputError(f"{name} needs gradients for its lower level, and this model offers only values.")
        if needs.no_constraints and offers.constraints:
            yield InputError(f"{name} cannot keep to the clients' private constraint sets. Use FedRZO.")
        if needs.every_client and participation < 1:
            yield SettingError(
                "participation", f"must be 1, not {participation}: {name} needs every client in every round."
            )
        if needs.simulation and not self.simulated:
            yield InputError(f"{name} is an oracle, and runs only in simulation. A real device cannot do what it asks.")

    def _of_calls(self) -> Refusals:
        calls = self.config.calls
        if calls != ONE_AT_A_TIME and self.config.problem is not None and not self.offers.black_box:
            setting = "call_timeout" if calls.timeout else "parallel_calls"
            yield SettingError(setting, "is for a black box's objectives, and this problem fits a model.")

    def _of_cohorts(self) -> Refusals:
        least = self.config.aggregator.needs.least_cohort
        fleet = self.config.fleet
        if self.config.method.needs.every_reply:
            if least > 1 and not self.config.method.needs.hessians:
                yield InputError(
                    f"{self.aggregator_name} cannot go with {self.method_name}, which needs each client's own values."
                )
            if fleet and fleet.needed(fleet.clients) < fleet.clients:
                yield SettingError(
                    "quorum", f"must be all for {self.method_name}: without one site's part, a point would look better."
                )
        if self.clients is not None and self.clients < least:
            yield InputError(f"{self.aggregator_name} needs at least {least} clients, and there are {self.clients}.")

    def _of_gathering(self, gather: int) -> Refusals:
        """Whatever needs to know a round's clients beforehand, or to ask them twice."""
        config = self.config
        needs = config.method.needs
        fixed_cohorts = {
            self.method_name: needs.every_client or needs.every_reply or needs.lower_level,
            "a black box": self.offers.black_box,
            self.aggregator_name: config.aggregator.needs.only_sums,
            "privacy by client": config.privacy is not None and config.privacy.unit == "client",
            "diagnostics": config.plan.diagnostics,
        }
        for name, needs_one in fixed_cohorts.items():
            if needs_one:
                yield SettingError("gather", f"cannot go with {name}, which needs the same clients to answer together.")
        if getattr(config.method, "participation", 1.0) < 1:
            yield SettingError("participation", "cannot go with `gather`, where the first clients to wake take part.")
        if config.fleet and config.fleet.quorum is not None:
            yield SettingError("quorum", "cannot go with `gather`, which says how many replies a round needs.")
        if gather < config.aggregator.needs.least_cohort:
            yield SettingError(
                "gather", f"must be at least {config.aggregator.needs.least_cohort} for {self.aggregator_name}."
            )
        if self.simulated and self.clients is not None and gather > self.clients:
            yield SettingError(
                "gather", f"must be at most the {self.clients:,} clients that there are, not {gather:,}."
            )

    def _of_whole_models(self) -> Refusals:
        if not (self.network and self.network.stores_scalar_log):
            return
        if self.selector:
            yield SettingError("stream", "cannot go with tune='all', which has only its latest weights at hand.")
        if self.config.privacy or not isinstance(self.config.method, FedRZOScalar):
            yield InputError("tune='all' is trained by fedrzo-scalar alone, and without differential privacy.")

    def _of_hessians(self) -> Refusals:
        config = self.config
        problem = config.problem
        name = self.method_name
        if config.privacy:
            yield InputError(
                f"Privacy cannot account for what {name} releases, since it adds no noise to its Hessians."
            )
        if self.selector:
            yield InputError(f"{name} needs all of a site's rows, and cannot go with a stream. Use FedAvg.")
        if not isinstance(config.aggregator, Mean):
            yield InputError(f"{name} needs exact sums, and cannot go with {self.aggregator_name}. Use FedAvg.")
        if not isinstance(problem, Learning):
            return
        if reason := why_not_newton(problem):
            yield InputError(f"{name} {reason}")
        reference_places(problem.spec.schema, getattr(config.method, "reference", ()))
        masks_hide_it = config.aggregator.needs.only_sums and isinstance(problem.spec, Dataset)
        if masks_hide_it and not all(map(len, problem.data.rows)):
            yield InputError(f"Under masks, {name} needs every client to have rows.")

    def _of_survival(self) -> Refusals:
        problem = self.config.problem
        schema = getattr(getattr(problem, "spec", None), "schema", problem)
        if not getattr(schema, "event", None):
            return
        scalar_log = self.network and self.network.stores_scalar_log
        others = {
            "a stream": self.selector,
            "differential privacy": self.config.privacy,
            "a lower level": self.offers.lower_level,
            "tune='all'": scalar_log,
        }
        for name in filter(others.get, others):
            yield InputError(f"Survival cannot go with {name}, since its loss compares a site's rows with each other.")

    def _around_sums(self, guard: str) -> Refusals:
        """Whatever would reach the server around the masks or the privacy noise."""
        if self.offers.black_box or self.offers.lower_level:
            yield InputError(
                f"{guard} is for fitting a model to rows, and cannot go with a black box or a lower level."
            )
        if self.network and self.network.buffers:
            yield InputError(
                f"{guard} does not cover a module's buffers, such as BatchNorm's. Use GroupNorm or LayerNorm."
            )
        if self.selector and type(self.selector).upload is not Selector.upload:
            yield InputError(
                f"{guard} does not cover what the selector {self.selector.name} uploads. Use rehearsal, fresh or fifo."
            )

    def _of_privacy(self) -> Refusals:
        privacy = self.config.privacy
        plan = self.config.plan
        assert privacy is not None
        if isinstance(privacy, Account) and (plan.rounds is None or plan.rounds > privacy.rounds):
            yield SettingError(
                "rounds", f"must be at most the {privacy.rounds:,} that the privacy budget was planned for."
            )
        if not (rounds := privacy.rounds if isinstance(privacy, Account) else plan.rounds):
            yield SettingError("rounds", "is needed for privacy, since the budget is divided among the rounds.")
            return
        steps = declared_steps(self.config.method, rounds)
        if steps is None:
            yield InputError(
                f"Privacy cannot account for what {self.method_name} releases with these settings. Use fedavg, "
                "fedprox, fedrzo or fedrzo-scalar with the last model as the answer, or give your method a `declare`."
            )
        elif privacy.unit == "client":
            yield from self._of_privacy_by_client()
        else:
            yield from self._of_privacy_by_row(steps)
        if privacy.unit == "group" and not self._has_groups():
            yield SettingError("group", "is needed for privacy by group: name the column that says whose a row is.")
        if plan.diagnostics:
            yield SettingError("diagnostics", "cannot go with privacy, since its figures are not paid for.")
        if not self.simulated and getattr(self.config.problem, "test_client", None) is not None:
            yield SettingError(
                "test_client", "cannot go with privacy in a fleet, whose account counts on every device."
            )

    def _has_groups(self) -> bool:
        problem = self.config.problem
        data = getattr(problem, "spec", None)
        if not isinstance(data, Dataset):
            # A server's devices may each name their own column.
            return True
        return data.groups is not None or bool(data.reading and data.reading["options"].group)

    def _of_privacy_by_client(self) -> Refusals:
        if not self.config.aggregator.is_plain_mean:
            yield InputError(
                f"Privacy by client cannot go with {self.aggregator_name}, since the server adds noise to a plain sum. "
                "Use the unit row."
            )

    def _of_privacy_by_row(self, steps: list[int]) -> Refusals:
        if min(steps) < 1:
            yield InputError(
                f"Privacy by row cannot go with {self.method_name}, whose steps do not each take a sample of their own."
            )
        if self.selector:
            yield InputError(
                "Privacy by row cannot go with a stream, where one row changes which others a selector keeps."
            )
        if self.network and not self.network.rows_independent:
            yield InputError(
                "Privacy by row cannot clip a row's part where a module has dropout, or mixes a batch's rows as batch "
                "statistics and dynamic quantisation do. Take those layers out."
            )
