"""PCA: validate, choose, solve, publish."""

from dataclasses import replace
from typing import Any, Self

from ._backends import Array
from ._fitted import Fitted
from ._input import Input, read
from ._interop import autograd
from ._model import Model
from ._parameters import read_request, read_solver
from ._progress import progress_bar
from ._request import Request
from ._solvers import solve


class PCA(Model):
    """Principal component analysis, in the library and on the device of the data.

    Args:
        n_components: An integer; a fraction in (0, 1) of the variance to keep; "mle" for
            Minka's choice; or None for min(n, d).
        whiten: Scale the scores to unit variance.
        standardize: Divide each column by its standard deviation first.
        center: If false, take the truncated SVD of the data as given.
        svd_solver: "auto", "covariance_eigh", "gram_eigh", "krylov" or "full".
        tol: The relative residual at which "krylov" stops. None means the accuracy contract.
        random_state: An integer, or a NumPy Generator or RandomState. None is a fixed seed.
        copy: Accepted for scikit-learn's sake. The input is never modified.
        progress: Show a progress bar on standard error.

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
        svd_solver: str = "auto",
        tol: float | None = None,
        random_state: Any = None,
        copy: bool = True,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.center = center
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state
        self.copy = copy
        self.progress = progress

    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> Self:
        """Find the components of (..., d) data. A weight of 3 counts its row three times."""
        request, solver = self._request(), read_solver(self.svd_solver)
        with autograd.paused(X):
            data = read(X, sample_weight)
            with progress_bar(self.progress) as bar:
                fitted = fit_rows(data, request, solver, bar)

        if autograd.flows(X, sample_weight):
            from ._interop.gradients import attach

            def fit_all(X: Array, weights: Array) -> Fitted:
                everything = replace(request, n_components=None)
                return fit_rows(read(X, weights), everything, "auto").at_home()

            fitted = attach(fitted.at_home(), X, sample_weight, request, fit_all)
        self._fitted, self._names = fitted, data.rows.names
        return self

    def fit_transform(self, X: Array, y: object = None, sample_weight: Array = None) -> Array:
        """`fit(X).transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @property
    def n_samples_(self) -> int:
        """The rows fitted, not counting those of weight zero."""
        return self._model.rows

    def _request(self) -> Request:
        return read_request(self, self.tol, self.random_state)


def fit_rows(data: Input, request: Request, solver: str, progress: Any = None) -> Fitted:
    rows = data.rows if progress is None else replace(data.rows, progress=progress)
    request.check_shape(*rows.shape)
    with rows.backend.exact():
        if rows.weights is not None and (count := rows.backend.xp.count_nonzero(rows.weights)):
            request.check_shape(int(count), rows.shape[1])
        return Fitted.of(*solve(rows, request, solver), rows.dtype, data.home.empty)
