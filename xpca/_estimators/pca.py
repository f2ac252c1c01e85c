"""PCA: check the input, solve, and keep the model."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

from .. import _data
from .._backends import Array
from .._data.rows import Rows
from .._solvers.driver import solve
from .._solvers.request import Request
from . import density
from .fitted import Fitted
from .gaps.fit import fit_with_gaps
from .gaps.fitted import empty_columns, narrowed, padded, with_zero_for_unknown_means
from .gaps.projection import after_filling, of_finite_or_nan
from .gaps.table import has_gaps, unmasked
from .model import Model, Prepare
from .parameters import TO_ROUNDING, imputes, read_request, read_solver
from .progress import progress_bar
from .torch import autograd


class PCA(Model):
    """Principal component analysis, in the library and on the device of the data.

    Args:
        n_components: An integer; a fraction in (0, 1) of the variance to keep; "mle" for
            Minka's choice; or None for min(n, d).
        whiten: Scale the scores to unit variance.
        standardize: Divide each column by its standard deviation first.
        center: If false, take the truncated SVD of the data as given.
        feature_weight: A positive weight for each column, applied after standardizing.
        missing: "error" refuses NaN and masked entries. "impute" fills them by iterative PCA.
        svd_solver: "auto", "covariance_eigh", "gram_eigh", "krylov" or "full".
        tol: The relative residual at which "krylov" stops. None means the accuracy contract.
        random_state: An integer, or a NumPy Generator or RandomState. None is a fixed seed.
        progress: Show a progress bar on standard error.
        copy, iterated_power, n_oversamples, power_iteration_normalizer: Accepted for
            scikit-learn's sake. The input is never modified, and iteration stops by itself.

    >>> X = [[0, 0], [3, 4], [6, 8]]
    >>> pca = PCA(n_components=1).fit(X)
    >>> pca.components_
    array([[0.6, 0.8]])
    >>> pca.transform([[9, 12]])
    array([[10.]])
    """

    _kind = "PCA"

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        center: bool = True,
        feature_weight: Array = None,
        missing: str = "error",
        svd_solver: str = "auto",
        tol: float | None = None,
        random_state: Any = None,
        copy: bool = True,
        progress: bool = False,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.center = center
        self.feature_weight = feature_weight
        self.missing = missing
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state
        self.copy = copy
        self.progress = progress
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self:
        """Find the components of (..., d) data. A weight of 3 counts its row three times."""
        request, solver = self._request(), read_solver(self.svd_solver)
        fills, flows = imputes(self.missing), autograd.flows(X, sample_weight)
        with autograd.paused(X):
            rows = _data.read(unmasked(X) if fills else X, sample_weight)
            with progress_bar(self.progress) as bar, rows.backend.exact():
                rows, fit = replace(rows, progress=bar), partial(fit_rows, solver=solver)
                if not (fills and has_gaps(rows)):
                    fitted = fit(rows, request)
                elif flows:
                    raise ValueError(
                        "Gradients do not flow through a fit with gaps. Detach X and "
                        "sample_weight, or fit the table that impute returns."
                    )
                else:
                    fitted = fit_with_gaps(rows, request, fit)

        if flows:
            from .torch.gradients import attach

            def fit_all(X: Array, weights: Array) -> Fitted:
                everything = request._replace(n_components=None)
                return fit_rows(_data.read(X, weights), everything, "auto").in_users_library()

            fitted = attach(fitted.in_users_library(), X, sample_weight, request, fit_all)
        self._fitted, self._names = fitted, rows.names
        return self

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array = None) -> Array:
        """`fit(X).transform(X)`, except that NaN in a row of weight zero scores NaN."""
        return self.fit(X, sample_weight=sample_weight)._transform(X, sample_weight)

    @property
    def n_samples_(self) -> int:
        """The rows fitted, not counting those of weight zero."""
        return self._unedited().rows

    # The next four leave out the columns that had no values, whose NaN means would spread.

    def affine(self) -> tuple[Array, Array]:
        """The (k, d) `weight` and (k,) `bias` for which `transform(X)` is `X @ weight.T + bias`."""
        return Model.affine(self._with_finite_means())

    def to_torch(self) -> Any:
        """A `torch.nn.Module` whose forward is `transform`, with copies of the model as buffers."""
        return Model.to_torch(self._with_finite_means())

    def get_covariance(self) -> Array:
        """The (d, d) covariance of the probabilistic PCA model, in the data's own units."""
        return self._matrix(density.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        return self._matrix(density.precision)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _with_finite_means(self) -> Self:
        twin = copy.copy(self)
        twin._assign(with_zero_for_unknown_means(self._model))
        return twin

    def _matrix(self, derive: Callable[[Fitted], Array]) -> Array:
        """A symmetric matrix of the columns that had values, with NaN for the others."""
        model = self._for_variances()
        empty = empty_columns(model)
        return model.publish(lambda m: padded(padded(derive(narrowed(m)), empty).T, empty).T)

    def _map(
        self,
        model: Fitted,
        X: Array,
        prepare: Prepare,
        gives: str = "",
        takes: str = "d",
        checked: bool = True,
    ) -> Array:
        if imputes(self.missing) or empty_columns(model):
            gapped = partial(after_filling, gives=gives) if takes == "d" else of_finite_or_nan
            X, prepare = unmasked(X), partial(gapped, prepare, checked=checked)
            checked = False  # NaN is expected, so the maps above look for infinity themselves
        return super()._map(model, X, prepare, gives, takes, checked)

    def _request(self) -> Request:
        imputes(self.missing)
        request = read_request(self, self.tol, self.random_state)
        exactly = self.svd_solver == "arpack" and not self.tol
        return request._replace(tol=TO_ROUNDING) if exactly else request


def fit_rows(rows: Rows, request: Request, solver: str, progress: Any = None) -> Fitted:
    rows = rows if progress is None else replace(rows, progress=progress)
    request.check_shape(*rows.shape)
    with rows.backend.exact():
        if rows.present is not None and (count := rows.backend.xp.count_nonzero(rows.present)):
            request.check_shape(int(count), rows.shape[1])
        spectrum, solver = solve(rows, request, solver)
        fitted = Fitted.of(spectrum, solver, rows.dtype, rows.input_eps, rows.origin.empty)
    return fitted.truncated(0) if request.n_components == 0 else fitted
