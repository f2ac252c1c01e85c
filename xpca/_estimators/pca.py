"""PCA: check the input, solve, and keep the model."""

from functools import partial
from typing import Any, Self

from .. import _data
from .._backends import Array, tracing
from .._data.rows import Rows
from .._data.subnormals import require_normal_rows
from .._solvers.driver import solve
from .._solvers.request import Request
from . import textbook
from .fitted import Fitted, check_integers
from .gaps.fit import fit_with_gaps
from .gaps.table import has_gaps
from .model import Model
from .parameters import TO_ROUNDING, read_request, read_solver, require
from .progress import progress_bar
from .torch import autograd
from .traced import require_eager

OVERSAMPLES = 10  # scikit-learn's default
NO_GRADIENTS = (
    "Gradients do not flow through a fit with gaps. Detach X and sample_weight, or fit the table "
    "that impute returns."
)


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
        n_oversamples: int = OVERSAMPLES,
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

    @tracing.uncompiled
    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self:
        """Find the components of (..., d) data. A weight of 3 counts its row three times."""
        request, solver = self._request(), read_solver(self.svd_solver)
        require_eager(X, sample_weight, self.feature_weight)
        fills, flows = self._fills_gaps(), autograd.flows(X, sample_weight)
        with autograd.paused(X), progress_bar(self.progress) as bar:
            rows = _data.read(_data.unmasked(X) if fills else X, sample_weight, progress=bar)
            with rows.backend.exact():
                if not (fills and has_gaps(rows)):
                    fitted = fit_rows(rows, request, solver)
                elif flows:
                    raise ValueError(NO_GRADIENTS)
                else:
                    fitted = fit_with_gaps(rows, request, partial(fit_rows, solver=solver))

        if flows:
            from .torch.gradients import attach

            fitted = attach(fitted, X, sample_weight, request.options)
        self._fitted, self._names = fitted, rows.names
        return self

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array = None) -> Array:
        """`fit(X).transform(X)`, except that NaN in a row of weight zero scores NaN."""
        return self.fit(X, sample_weight=sample_weight)._transform(X, sample_weight)

    @property
    def n_samples_(self) -> int:
        """The rows fitted, not counting those of weight zero."""
        return self._unedited().rows

    def _fills_gaps(self) -> bool:
        valid = isinstance(self.missing, str) and self.missing in ("error", "impute")
        require(valid, "missing", self.missing, "'error' or 'impute'")
        return self.missing == "impute"

    def _request(self) -> Request:
        self._fills_gaps()
        request = read_request(self, self.tol, self.random_state)
        # Whoever raises scikit-learn's n_oversamples is asking for the most accurate axes.
        oversampled = self.svd_solver == "randomized" and self.n_oversamples > OVERSAMPLES
        exactly = (self.svd_solver == "arpack" or oversampled) and not self.tol
        return request._replace(tol=TO_ROUNDING) if exactly else request


def fit_rows(rows: Rows, request: Request, solver: str) -> Fitted:
    """The model of complete rows. Call it inside `rows.backend.exact()`."""
    request = request.for_results(rows.single)
    request.check_shape(*rows.shape)
    if rows.present is not None and (count := rows.backend.xp.count_nonzero(rows.present)):
        request.check_shape(int(count), rows.shape[1])
    small = None
    if solver in ("auto", textbook.SOLVER):
        small = _data.within_memory(partial(textbook.fit, request=request), rows)
    if isinstance(small, Fitted):
        fitted = small
    else:
        spectrum, solver = solve(rows, request, solver, first=small)
        moments = spectrum.scaling.moments
        check_integers(moments, rows.input_eps, request.contract, rows.names)
        require_normal_rows(rows, moments.deviations, request.options.rescales)
        fitted = Fitted.of(spectrum, solver, rows.single, rows.input_eps, rows.origin.empty)
    return fitted.finished(request.n_components)
