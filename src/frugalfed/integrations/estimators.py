"""scikit-learn estimators that train in a simulated federation."""

import warnings
from dataclasses import replace
from typing import Any, Self

import narwhals
import narwhals.selectors
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

import frugalfed as ff
from frugalfed.config.serialiser import fields_of
from frugalfed.core.checks import suggestion
from frugalfed.core.types import Array
from frugalfed.models.dense import DenseNetwork

_ARGUMENTS = """

    `X` may have NaN, and a frame may have columns of categories. `fit(X, y, clients=site)` gives each row's client.
    Without `clients`, the rows are divided at random. After fitting, `result_` holds the run's whole `Result`.

    Args:
        model: The model to train, such as `MLP()`. Left out, it is `Linear()`.
        method: The training method. Left out, it is `FedAvg()`.
        rounds: How many rounds to run.
        aggregator: How the clients' replies are combined. Left out, it is `Mean()`.
        privacy: A `Privacy`, for differential privacy over all that the run releases.
        random_state: Fixes every random draw.
    """


class _Federated(BaseEstimator):  # type: ignore[misc]
    """The part that the classifier and the regressor share."""

    def __init__(
        self,
        model: Any = None,
        method: Any = None,
        *,
        rounds: int = 200,
        aggregator: Any = None,
        privacy: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.method = method
        self.rounds = rounds
        self.aggregator = aggregator
        self.privacy = privacy
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """A part's settings, such as `model__l2`, give a changed copy of that part."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        usual = {"model": ff.Linear(), "method": ff.FedAvg(), "aggregator": ff.Mean()}
        for name in [name for name in params if "__" in name]:
            role, _, setting = name.partition("__")
            part: Any = self.get_params().get(role) or usual.get(role)
            if setting not in fields_of(part):
                raise ff.InputError(f"{name} is not a setting of {self!r}. {suggestion(setting, fields_of(part))}")
            setattr(self, role, replace(part, **{setting: params[name]}))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, X: Any, *, fitting: bool = False) -> Any:
        if not fitting:
            check_is_fitted(self)
        frame = narwhals.from_native(X, pass_through=True, eager_only=True)
        if isinstance(frame, narwhals.DataFrame):
            # scikit-learn takes booleans for 0 and 1.
            frame = frame.with_columns(narwhals.selectors.boolean().cast(narwhals.Float64))
            X = frame.to_native()
            if not all(kind.is_numeric() for kind in frame.schema.values()):
                return validate_data(self, X, reset=fitting, skip_check_array=True)
        fewest_rows = 2 if fitting else 1
        numbers = validate_data(self, X, reset=fitting, ensure_all_finite="allow-nan", ensure_min_samples=fewest_rows)
        return dict(zip(self._columns, numbers.astype(np.float64).T, strict=True))

    @property
    def _columns(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)]))

    def _labels(self, X: Any, y: Any, **checks: Any) -> Array:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        labels = column_or_1d(check_array(y, ensure_2d=False, input_name="y", **checks), warn=True)
        check_consistent_length(X, labels)
        return labels

    def _fit(self, rows: Any, labels: Array, clients: Any, task: str) -> Self:
        if isinstance(self.random_state, int | np.integer):
            seed = int(self.random_state)
        else:
            seed = int(check_random_state(self.random_state).randint(2**31))
        # Choosing columns is the pipeline's job, so numbers are kept even where they look like identifiers.
        if isinstance(rows, dict):
            keep = list(rows)
        else:
            kinds = narwhals.from_native(rows, eager_only=True).schema
            keep = [name for name, kind in kinds.items() if kind.is_numeric()]
        data = ff.read_table(
            rows, labels, None if clients is None else np.asarray(clients), test=0, task=task, keep=keep, seed=seed
        )
        shared = {"aggregator": self.aggregator, "privacy": self.privacy, "seed": seed, "progress": False}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Column .* gives the label away|Several rows share each value")
            self.result_ = ff.run(ff.Learning(data, self.model), self.method or ff.FedAvg(), self.rounds, **shared)
        self._trained: Any = self.result_.model
        if self._trained and isinstance(self._trained.network, DenseNetwork):
            # In float32 a row's last bits depend on its place among the rows, and scikit-learn expects them not to.
            self._trained = replace(self._trained, parameters=self._trained.parameters.astype(np.float64))
        return self


class FederatedClassifier(ClassifierMixin, _Federated):  # type: ignore[misc]
    __doc__ = "A scikit-learn classifier that is trained by simulated clients." + _ARGUMENTS

    def fit(self, X: Any, y: Any, clients: Any = None) -> Self:
        rows = self._rows(X, fitting=True)
        labels = self._labels(X, y, dtype=None)
        check_classification_targets(labels)
        self.classes_, places = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ff.InputError("y has only one class, so there is nothing to learn.")
        if len(self.classes_) > 2 and isinstance(self.model, ff.ReLUNetwork):
            raise ff.InputError("ReLUNetwork has one output, so it cannot tell three classes apart. Use ff.MLP.")
        return self._fit(rows, places, clients, "classify")

    def predict_proba(self, X: Any) -> Array:
        rows = self._rows(X)
        return self._trained.probabilities(rows)

    def predict(self, X: Any) -> Array:
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]


class FederatedRegressor(RegressorMixin, _Federated):  # type: ignore[misc]
    __doc__ = "A scikit-learn regressor that is trained by simulated clients." + _ARGUMENTS

    def fit(self, X: Any, y: Any, clients: Any = None) -> Self:
        return self._fit(self._rows(X, fitting=True), self._labels(X, y, dtype=np.float64), clients, "regress")

    def predict(self, X: Any) -> Array:
        rows = self._rows(X)
        return self._trained.predict(rows)
