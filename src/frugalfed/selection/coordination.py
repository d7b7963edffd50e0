"""ODE's coordination: which client stores which labels, and the label weights that undo the skew."""

from dataclasses import dataclass

import numpy as np

from frugalfed.core import checks
from frugalfed.core.network import Network
from frugalfed.core.selector import Selector, Store
from frugalfed.core.types import Array, Payload, State
from frugalfed.selection.fresh import weights_by_rate


def plan_slots(
    rates: Array, sizes: Array, clients_per_label: int | None = None, labels_per_client: int | None = None
) -> Array:
    """D[c, y], the slots of client c for label y, from the arrival rates V[c, y].

    Every label that has been seen gets a slot while there is one to spare, and every client with data uses its slots.
    The two limits give way if that needs it.
    """
    receives = rates > 0
    seen = np.flatnonzero(receives.any(axis=0))
    active = receives.any(axis=1)
    wanted = clients_per_label or -(-int(sizes[active].sum()) // max(len(seen), 1))
    room = np.minimum(sizes, labels_per_client or sizes)
    chosen = np.zeros(rates.shape, bool)
    load = np.zeros(len(sizes), np.int64)
    # The labels that the fewest clients receive choose first.
    for label in seen[np.argsort(receives[:, seen].sum(axis=0), kind="stable")]:
        free = np.flatnonzero(receives[:, label] & (load < room))
        fastest = free[np.argsort(-rates[free, label], kind="stable")[:wanted]]
        chosen[fastest, label] = True
        load[fastest] += 1
    for label in seen[~chosen[:, seen].any(axis=0)]:
        _squeeze_in(chosen, rates, sizes, label)
    idle = np.flatnonzero(active & ~chosen.any(axis=1))
    chosen[idle, rates[idle].argmax(axis=1)] = True

    each, extra = np.divmod(sizes, np.maximum(chosen.sum(axis=1), 1))
    # Slots left over go to a client's fastest labels.
    rank = np.argsort(np.argsort(np.where(chosen, -rates, np.inf), axis=1, kind="stable"), axis=1)
    return chosen * (each[:, None] + (rank < extra[:, None]))


def _squeeze_in(chosen: Array, rates: Array, sizes: Array, label: int) -> None:
    """Give a label that nobody stores to its fastest client. A full one must drop a label that another stores too."""
    owners = [client for client in np.argsort(-rates[:, label], kind="stable") if rates[client, label] > 0]
    for client in owners:
        if chosen[client].sum() >= sizes[client]:
            holders = np.where(chosen[client], chosen.sum(axis=0), 0)
            if holders.max() < 2:
                continue
            chosen[client, holders.argmax()] = False
        chosen[client, label] = True
        return


def label_weights(rates: Array, slots: Array) -> Array:
    """γ_y: a label's share of the arrivals over its share of the slots; 1 if it has no slots."""
    arriving = rates.sum(axis=0)
    stored = slots.sum(axis=0)
    ratio = arriving / np.maximum(stored, 1e-300) * (stored.sum() / max(arriving.sum(), 1e-300))
    return np.where(stored > 0, ratio, 1.0)


@dataclass(frozen=True, kw_only=True)
class Coordinated(Selector):
    """The base of the selectors that keep a queue for each label.

    The server plans the queues' sizes from the arrival rates that clients count.

    Left out, `labels_per_client` is the slots, and `clients_per_label` is all slots over all labels.
    """

    coordinate: bool = True
    clients_per_label: int | None = None
    labels_per_client: int | None = None
    weighting: str = "paper"

    def __post_init__(self) -> None:
        checks.flag("coordinate", self.coordinate)
        checks.one_of("weighting", self.weighting, ("paper", "rates"))
        for name in ("clients_per_label", "labels_per_client"):
            if getattr(self, name) is not None:
                checks.whole(name, getattr(self, name))

    def open(self, store: Store) -> None:
        if self.coordinate:
            # Until a plan arrives, the fullest label gives way.
            store.state["quota"] = np.zeros(store.classes)

    def upload(self, store: Store) -> Payload:
        return {"rates": store.rates.astype(np.float32), "slots": store.slots} if self.coordinate else {}

    def download(self, store: Store, payload: Payload) -> None:
        if "quota" in payload:
            store.state |= {name: payload[name].astype(np.float64) for name in ("quota", "label_weights")}

    def weights(self, store: Store) -> tuple[Array, float]:
        if not self.coordinate:
            return super().weights(store)
        if self.weighting == "rates":
            return weights_by_rate(store)
        weights = store.state.get("label_weights", np.ones(store.classes))[store.queues(store.samples())]
        return weights, float(weights.sum())

    def broadcast(self, state: State, client: int) -> Payload:
        if client >= len(state.get("plan", ())):
            return {}
        return {"quota": state["plan"][client], "label_weights": state["label_weights"]}

    def doubt(self, state: State) -> str | None:
        """Warn if the weights skew the objective.

        The paper's weights restore each label's share, but not each client's share of that label.
        """
        if self.weighting != "paper" or "plan" not in state or len(state["plan"]) != len(state["rates"]):
            return None
        weighed = state["plan"] * state["label_weights"]
        arriving = state["rates"]
        moved = abs(weighed / weighed.sum() - arriving / arriving.sum()).sum() / 2
        if moved <= 0.4:
            return None
        return (
            f"The ODE paper's weights move {moved:.0%} of the objective between clients and labels, since the clients' "
            "rates differ. That may cost accuracy. Use ode-rates, or weighting='rates'."
        )

    def accepts(self, upload: Payload, classes: int, network: Network) -> bool:
        rates = upload.get("rates", ())
        slots = upload.get("slots")
        fits = np.shape(rates) == (classes,) and min(rates) >= 0 and isinstance(slots, int) and 0 < slots < 2**31
        return bool(fits) or not self.coordinate

    def collect(self, state: State, uploads: dict[int, Payload], clients: int) -> State:
        if not self.coordinate:
            return state
        classes = len(next(iter(uploads.values()))["rates"])
        rates = np.zeros((clients, classes), np.float32)
        sizes = np.zeros(clients, np.int64)
        if earlier_clients := len(state.get("sizes", ())):
            rates[:earlier_clients] = state["rates"]
            sizes[:earlier_clients] = state["sizes"]
        before = rates.copy()
        for client, upload in uploads.items():
            rates[client] = upload["rates"]
            sizes[client] = upload["slots"]
        rounds = state.get("rounds", 0) + 1
        state = state | {"rates": rates, "sizes": sizes, "rounds": rounds}
        # A plan that changed with every count would keep emptying queues, so it waits for a new label, or for a
        # quarter more rounds.
        is_due = rounds >= 1.25 * state.get("planned", 0)
        senders = list(uploads)
        if is_due or (rates[senders] > 0).sum() > (before[senders] > 0).sum():
            plan = plan_slots(rates, sizes, self.clients_per_label, self.labels_per_client)
            weights = label_weights(rates, plan).astype(np.float32)
            state |= {"plan": plan.astype(np.int32), "label_weights": weights, "planned": rounds}
        return state
