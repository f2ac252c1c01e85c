"""PCA: check the input, solve, and keep the model."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

from .. import _data
from .._backends import Array, tracing
from .._data import frames
from .._data.batches import is_batches
from .._data.lost_digits import require_exact_integers
from .._data.pairs import refuse_mask
from .._data.rows import Rows
from .._gaps.fit import fit_with_gaps
from .._gaps.table import has_gaps
from .._model.edits import Editable
from .._model.fitted import Fitted
from .._model.from_covariance import fit_matrix
from .._model.from_sklearn import converted, is_sklearn_pca
from .._solvers.request import Request
from .._solvers.solve import solve
from .base import BasePCA
from .parameters import (
    TO_ROUNDING,
    Missing,
    Solver,
    is_number,
    read_missing,
    read_n_samples,
    read_request,
    read_solver,
)
from .sklearn import defaults_of, not_fitted

OVERSAMPLES = 10  # scikit-learn's default
NO_GRADIENTS = (
    "Gradients do not flow through a fit with gaps. Detach X and sample_weight, or fit the table "
    "that impute returns."
)


class PCA(BasePCA):
    """Principal component analysis, in the library and on the device of the data.

    Args:
        n_components: An integer; a fraction in (0, 1) of the variance to keep; "mle" for
            Minka's choice; or None for min(n, d).
        whiten: Scale the scores to unit variance.
        whiten_eps: Added to each variance before whitening, to hold down the smallest.
        standardize: Divide each column by its standard deviation first.
        center: If false, take the truncated SVD of the data as given.
        feature_weight: A weight for each column, applied after standardizing. 0 leaves it out.
        missing: "error" refuses NaN and masked entries. "mean" fills them with their column's
            mean, and "impute" by iterative PCA.
        device: Where the work is done. None is where the data lives. With "cuda", "cuda:1", "mps"
            or a library's device, the data is sent there in blocks, and the results come back.
            "auto" takes a GPU if there is one and the data is large enough to gain.
        svd_solver: "auto", "covariance_eigh", "gram_eigh", "krylov" or "full".
        tol: The relative residual at which "krylov" stops. None means the accuracy contract.
        random_state: An integer, or a NumPy Generator or RandomState. None is a fixed seed.
        progress: Show a progress bar on standard error.
        n_oversamples: Above 10, with "randomized" and no `tol`, iterate down to rounding.
        copy, iterated_power, power_iteration_normalizer: Accepted for scikit-learn's sake.
            The input is never modified, and iteration stops by itself.

    >>> X = [[0, 0], [3, 4], [6, 8]]
    >>> pca = PCA(n_components=1).fit(X)
    >>> pca.components_
    array([[0.6, 0.8]])
    >>> pca.transform([[9, 12]])
    array([[10.]])
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        whiten_eps: float = 0.0,
        standardize: bool = False,
        center: bool = True,
        feature_weight: Array = None,
        missing: Missing = "error",
        device: Any = None,
        svd_solver: Solver = "auto",
        tol: float | None = None,
        random_state: Any = None,
        copy: bool = True,
        progress: bool = False,
        iterated_power: int | str = "auto",
        n_oversamples: int = OVERSAMPLES,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.whiten_eps = whiten_eps
        self.standardize = standardize
        self.center = center
        self.feature_weight = feature_weight
        self.missing = missing
        self.device = device
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state
        self.copy = copy
        self.progress = progress
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    @tracing.uncompiled
    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self:
        """Find the components of (..., d) data, or of batches that can be read again.

        Those are a list of arrays, something like a DataLoader, or a function that returns an
        iterable. A weight of 3 counts its row three times.
        """
        request, solver = self._request(), read_solver(self.svd_solver)
        tracing.require_eager(X, sample_weight, self.feature_weight)
        if y is not None:
            refuse_mask(X, y, sample_weight)
        missing, flows = self._missing(), tracing.flows(X, sample_weight)

        def fit(rows: Rows) -> Fitted:
            if missing == "error" or not has_gaps(rows):
                return fit_rows(rows, request, solver)
            if flows:
                raise ValueError(NO_GRADIENTS)
            return fit_with_gaps(rows, request, missing, partial(fit_rows, solver=solver))

        with tracing.paused(X):
            rows = _data.read(X, sample_weight, gaps=missing != "error")
            if self.feature_weight is not None:
                frames.check_by_column("feature_weight", self.feature_weight, rows.names)
            fitted = _data.run_fit(fit, rows, self.device, self.progress)

        if missing != "error":
            fitted = replace(fitted, missing=missing)
        if sample_weight is not None:
            fitted = replace(fitted, had_weights=True)
        if flows:
            from .._torch.gradients import attach

            fitted = attach(fitted, X, sample_weight)
        self._editable, self._names = Editable(fitted), rows.names
        return self

    @tracing.uncompiled
    def fit_covariance(self, C: Array, n_samples: float, mean: Array = None) -> Self:
        """Find the components of a (d, d) covariance of `n_samples` rows, with divisor n - 1.

        It may have been shrunk, estimated robustly or published. No `mean` means zeros.

        >>> PCA(1).fit_covariance([[9, 12], [12, 16]], 3).explained_variance_.round(6)
        array([25.])
        """
        request, _ = self._request(), read_solver(self.svd_solver)
        tracing.require_eager(C, mean, self.feature_weight)
        if any(map(tracing.is_differentiated, (C, mean))):
            raise ValueError("Gradients do not flow through fit_covariance. Detach C and mean.")
        if is_batches(C):
            raise TypeError(f"C must be one matrix, not a {type(C).__name__} of them.")
        rows = _data.read_detached(C)
        for name, value in (
            ("C", C.T if frames.axes(C) else None),
            ("mean", mean),
            ("feature_weight", self.feature_weight),
        ):
            frames.check_by_column(name, value, rows.names)
        fit = partial(fit_matrix, n=read_n_samples(n_samples), mean=mean, request=request)
        with tracing.paused(C):
            fitted = _data.run_fit(fit, rows, self.device)
        self._editable, self._names = Editable(fitted), rows.names
        return self

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """The model of a fitted scikit-learn `PCA` or `IncrementalPCA`, with its parameters.

        It gives the same scores, and has the same variances, ratios and column names.
        """
        if not is_sklearn_pca(fitted):
            raise TypeError(
                "Expected a PCA or an IncrementalPCA of sklearn.decomposition, but got "
                f"{type(fitted).__module__}.{type(fitted).__name__}."
            )
        if not hasattr(fitted, "components_"):
            raise not_fitted(fitted)
        known = [name for name in defaults_of(cls.__init__) if name in vars(fitted)]
        pca = cls(**{name: getattr(fitted, name) for name in known})
        pca._start_from(converted(fitted))
        if hasattr(fitted, "feature_names_in_"):
            pca.feature_names_in_ = fitted.feature_names_in_
        return pca.set_output(
            transform=vars(fitted).get("_sklearn_output_config", {}).get("transform")
        )

    @property
    def n_samples_(self) -> int:
        """The rows fitted, not counting those of weight zero."""
        return self._unedited.rows

    def _missing(self) -> str:
        return read_missing(self.missing)

    def _request(self) -> Request:
        self._missing()
        request = read_request(self, self.tol, self.random_state)
        # Whoever raises scikit-learn's n_oversamples is asking for the most accurate axes.
        raised = self.svd_solver == "randomized" and is_number(self.n_oversamples)
        oversampled = raised and self.n_oversamples > OVERSAMPLES
        exactly = (self.svd_solver == "arpack" or oversampled) and not self.tol
        return request._replace(tol=TO_ROUNDING) if exactly else request


def fit_rows(rows: Rows, request: Request, solver: str) -> Fitted:
    """The model of complete rows. Call it inside `rows.exact()`."""
    request = request.for_results(rows.single)
    solution = solve(rows, request, solver)
    if rows.may_hold_integers:
        require_exact_integers(rows, solution.Z.moments, request.contract.rtol)
    fitted = Fitted.of(solution, rows.single, rows.stored_eps, rows.origin.empty)
    return fitted.finished(request.n_components)
