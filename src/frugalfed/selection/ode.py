"""ODE: keep the samples whose gradients best agree with the global one (Gong et al. 2023)."""

from dataclasses import dataclass

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Needs
from frugalfed.core.network import Network
from frugalfed.core.selector import Samples, Store, Uploads
from frugalfed.core.types import Array, Payload, State
from frugalfed.selection.coordination import Coordinated


@dataclass(frozen=True, kw_only=True)
class ODE(Coordinated):
    """A selector that keeps the samples whose gradients best agree with the global gradient (Gong et al. 2023).

    A sample's value is ⟨∇l, ĝ⟩, where ∇l is its gradient and ĝ is an estimate of the global one. A client uses the
    model and the estimate that it last received.

    Args:
        coordinate: Whether the server plans which client stores which labels.
        clients_per_label: The most clients that store one label. Left out, it is all slots over all labels.
        labels_per_client: The most labels that one client stores. Left out, it is its slots.
        weighting: `paper` for the ODE paper's label weights, or `rates` to weigh a sample by its client's rate of its
            label.
        estimate: How the server forms ĝ. `round` is the rate-weighted mean of one round's uploads, and `printed` is the
            paper's running sum.
        last_layer: Whether to use only the last layer's gradient.
        exact: Whether to use the current model and the true gradient. This is an oracle, for simulations only.
        exact_sample: The number of rows that the oracle takes its gradient over.
        local_estimate: The samples whose mean gradient a client uploads. `arrivals` is all of them. `stored` is the
            paper's ablation, which ignores those that were dropped.
    """

    estimate: str = "round"
    last_layer: bool = False
    exact: bool = False
    exact_sample: int = 2048
    local_estimate: str = "arrivals"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("estimate", self.estimate, ("round", "printed"))
        checks.one_of("local_estimate", self.local_estimate, ("arrivals", "stored"))
        checks.flag("last_layer", self.last_layer)
        checks.flag("exact", self.exact)
        checks.whole("exact_sample", self.exact_sample)
        if self.exact and self.last_layer:
            raise SettingError("last_layer", "cannot go with exact, which values the whole gradient. Choose one.")

    @property
    def name(self) -> str:
        name = "ode"
        if self.exact:
            name += "-exact"
        if self.last_layer:
            name += "-last-layer"
        if self.weighting == "rates":
            name += "-rates"
        return name

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(gradients=not self.last_layer, simulation=self.exact)

    def _part(self, network: Network) -> slice:
        return network.last_layer if self.last_layer else slice(None)

    def _arguments(self, store: Store, samples: Samples) -> tuple[Array, Array, Array, Array]:
        """The arguments of the network's `values`: the model, ĝ at full size, the features and the labels."""
        model = store.state["model"]
        direction = store.state.get("estimate")
        if direction is None or direction.size != model.size:
            direction = np.zeros_like(model)
            direction[self._part(store.network)] = store.state.get("estimate", 0)
        return model, direction, samples.features, samples.labels

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        if self.local_estimate == "stored":
            return store.network.values(*self._arguments(store, arrivals), last_layer=self.last_layer)
        values, total = store.network.values_and_sum(*self._arguments(store, arrivals), last_layer=self.last_layer)
        total = total[self._part(store.network)]
        if "sum" in store.state:
            total += store.state["sum"]
        store.state |= {"sum": total, "summed": store.state.get("summed", 0) + len(arrivals)}
        return values

    def upload(self, store: Store) -> Payload:
        payload = super().upload(store) | {"rate": float(store.rates.sum())}
        if "sum" in store.state:
            payload["estimate"] = store.state.pop("sum") / store.state.pop("summed")
        elif self.local_estimate == "stored" and not self.exact:
            stored = store.samples()
            if len(stored):
                _, total = store.network.values_and_sum(*self._arguments(store, stored), last_layer=self.last_layer)
                payload["estimate"] = total[self._part(store.network)] / len(stored)
        return payload

    def download(self, store: Store, payload: Payload) -> None:
        super().download(store, payload)
        if "estimate" in payload:
            store.state["estimate"] = payload["estimate"]
        if self.exact:
            return
        stored = store.samples()
        if len(stored):
            values = store.network.values(*self._arguments(store, stored), last_layer=self.last_layer)
            store.state["priorities"] = values.astype(np.float64)

    def broadcast(self, state: State, client: int) -> Payload:
        payload = super().broadcast(state, client)
        return payload | {"estimate": state["estimate"]} if "estimate" in state else payload

    def accepts(self, upload: Payload, classes: int, network: Network) -> bool:
        if "estimate" in upload:
            estimate = np.asarray(upload["estimate"])
            rate = upload.get("rate")
            size = len(range(network.size)[self._part(network)])
            if estimate.shape != (size,) or estimate.dtype != np.float32 or not (isinstance(rate, float) and rate > 0):
                return False
        return super().accepts(upload, classes, network)

    def collect(self, state: State, uploads: dict[int, Payload], clients: int) -> State:
        state = super().collect(state, uploads, clients)
        fresh = {client: upload for client, upload in uploads.items() if "estimate" in upload}
        if not fresh:
            return state
        if self.estimate == "round":
            averaged = uploads if isinstance(uploads, Uploads) else Uploads(uploads)
            return state | {"estimate": averaged.mean("estimate", "rate")}
        terms = {client: upload["rate"] * upload["estimate"] for client, upload in fresh.items()}
        # ĝ += Σ ζ_c (ĝ_c − ĝ_c before). The division by the total rate comes last, since rates are still being counted.
        state = dict(state)
        for client, term in terms.items():
            state["total"] = state.get("total", 0) + (term.astype(np.float64) - state.get(f"term {client}", 0))
            state["rate"] = state.get("rate", 0) + fresh[client]["rate"] - state.get(f"rate {client}", 0)
            state |= {f"term {client}": term, f"rate {client}": fresh[client]["rate"]}
        return state | {"estimate": (state["total"] / state["rate"]).astype(np.float32)}
