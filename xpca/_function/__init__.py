"""`xpca.pca`, `xpca.svd` and `xpca.whiten`, which treat each item of a batch on its own.

`arguments` checks the call, `prepare` centres and scales each item, a solver finds its axes, and
`result` projects the rows on them. All of that runs in float64 where the device has it. There are
two ways to a solver:

- Where values can be read, `chunks` cuts up the batch, and `solvers.checked` tries the cheap
  methods first, among them subspace iteration.
- Under a tracer, `solvers.direct` takes no decision, and `derivatives` differentiates its answer.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .._backends import Array, backend_of, to_host, tracing
from .._data.lost_digits import require_normal
from .._estimators.parameters import read_eps
from . import arguments, chunks, derivatives, solvers, truncated_svd
from .prepare import Prepared, prepare
from .result import PCAResult, result
from .truncated_svd import SVDResult
from .zca import whitened


def pca(
    X: Any,
    n_components: int | None = None,
    *,
    center: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
) -> PCAResult:
    """A PCA of each (n, d) item of a real or complex (..., n, d) array, on its own device.

    The result is a named tuple of `scores` (..., n, k), `components` (..., k, d),
    `explained_variance` and `explained_variance_ratio` (..., k), and `mean` and `scale` (..., d).
    They are what `PCA` gives for each item, with k = `n_components`, or min(n, d) if that is None.

    `sample_weight` broadcasts to (..., n). Weights are frequencies, and a row of weight 0 may hold
    anything, so a mask gives a ragged batch. An item gives NaN throughout if a row that counts is
    not finite, or if its weights sum to 1.01 or less. The other items are unaffected.

    The function can be compiled, vectorized and differentiated by PyTorch and by JAX.

    >>> import numpy as np
    >>> X = np.array([[[0, 0], [3, 4], [6, 8]], [[1, 0], [1, 2], [1, 4]]])
    >>> found = pca(X, 1)
    >>> found.components.round(6).tolist(), found.explained_variance.round(6).tolist()
    ([[[0.6, 0.8]], [[0.0, 1.0]]], [[25.0], [4.0]])
    """
    X, weights, settings = arguments.read(X, n_components, center, standardize, sample_weight)

    def finish(data: Prepared) -> PCAResult:
        return result(data, _decomposed(data.Z, settings), settings)

    return PCAResult(*_for_each_item(finish, X, weights, settings))


def svd(X: Any, k: int | None = None) -> SVDResult:
    """The truncated SVD of each (n, d) item of `X`, which is not centred, or of one sparse matrix.

    The result is a named tuple of `U` (..., n, k), `S` (..., k) and `Vh` (..., k, d), and k=None
    means min(n, d). The columns of U are orthonormal even past the rank. Batch axes, complex input,
    accuracy, tracers and derivatives are as for `pca`.

    >>> U, S, Vh = svd([[3, 4], [6, 8], [6, 8]], 1)
    >>> (3 * U).round(6).tolist(), S.round(6).tolist(), Vh.round(6).tolist()
    ([[1.0], [2.0], [2.0]], [15.0], [[0.6, 0.8]])
    """
    if arguments.looks_sparse(X):
        arguments.read_count("k", k, *X.shape[-2:])
        return truncated_svd.of_sparse(X, k)
    X, _, settings = arguments.read(X, k, False, False, None, for_svd=True)

    def finish(data: Prepared) -> SVDResult:
        return truncated_svd.of_items(data, _decomposed(data.Z, settings), settings)

    return SVDResult(*_for_each_item(finish, X, None, settings))


def whiten(X: Any, *, eps: float = 0.0, sample_weight: Any = None) -> Array:
    """ZCA whitening: each (n, d) item of `X`, centred, times its own `(C + eps I) ** -0.5`.

    C is the item's covariance, with divisor n - 1. With `eps=0`, null directions give 0. Batch
    axes, weights and tracers are as for `pca`, and derivatives are right even where variances tie.

    >>> whiten([[0, 0], [0, 2], [4, 0], [4, 2], [2, 1]]).round(6).tolist()[:4]
    [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]]
    """
    eps = read_eps("eps", eps)
    X, weights, settings = arguments.read(X, None, True, False, sample_weight)
    input_eps = tracing.eps(X)

    def finish(data: Prepared) -> list[Array]:
        return [whitened(data, eps, input_eps, settings)]

    return _for_each_item(finish, X, weights, settings)[0]


def _decomposed(Z: Array, settings: arguments.Settings) -> solvers.Decomposition:
    if not tracing.is_traced(Z):
        return solvers.checked(Z, settings)
    return derivatives.attach(Z, solvers.direct(tracing.stop_gradient(Z), settings), settings)


def _for_each_item(
    finish: Callable[[Prepared], Sequence[Array]],
    X: Array,
    weights: Array,
    settings: arguments.Settings,
) -> Sequence[Array]:
    if tracing.is_traced(X) or tracing.is_traced(weights):
        with tracing.exact(X):
            return finish(prepare(X, weights, settings))

    def one_chunk(X: Array, weights: Array) -> list[Array]:
        X, offset = arguments.without_large_offset(X, weights, settings)
        data = prepare(X, weights, settings)
        if backend_of(X).flushes and settings.single:
            _require_normal(X, data, settings)
        return list(finish(data if offset is None else data._replace(mean=data.mean + offset)))

    return chunks.map_items(one_chunk, X, weights)


def _require_normal(X: Array, data: Prepared, settings: arguments.Settings) -> None:
    backend, xp = backend_of(X), tracing.namespace(X)
    lengths = xp.linalg.vector_norm(data.Z, axis=-2, keepdims=True)
    deviations = lengths * data.unit * data.scale / data.divisor**0.5

    parts = (xp.real(X), xp.imag(X)) if tracing.is_complex(X) else (X,)
    flags = sum(backend.subnormals(backend.cast(part, xp.float32)) for part in parts)
    subnormals = to_host(xp.sum(flags, axis=-2, keepdims=True))
    require_normal(deviations, subnormals, settings.standardize)
