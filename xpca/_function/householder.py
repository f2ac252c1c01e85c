"""The QR decomposition of many narrow matrices at once, by Householder's reflections.

On a GPU, the libraries form Q for one matrix after another, which takes about 25 microseconds for
each. Here every step is a few operations on the whole batch, and there is one step for each column
(Golub and Van Loan, Matrix Computations, section 5.2).
"""

from array_api_compat import device

from .. import steps
from .._backends import Array, tracing


def qr(A: Array) -> tuple[Array, Array]:
    """Q and R of each tall (n, d) item."""
    xp = tracing.namespace(A)
    if not is_quicker(A):
        return xp.linalg.qr(A)
    normals, R = _triangularize(A)
    Q = xp.eye(*A.shape[-2:], dtype=A.dtype, device=device(A))
    for normal in reversed(normals):
        Q = _reflect(Q, normal)
    return Q, R


def triangle(A: Array) -> Array:
    """R alone."""
    return _triangularize(A)[1] if is_quicker(A) else tracing.namespace(A).linalg.qr(A)[1]


def is_quicker(A: Array) -> bool:
    """Whether these reflections beat the library's QR.

    The launches for one column take about as long as the library does for four whole items.
    """
    if not tracing.is_on_cuda(A):
        return False
    items, d = tracing.count_items(A), A.shape[-1]
    return items > 1 and d <= tracing.BATCHED_DIMENSION and items >= 4 * d


def _triangularize(A: Array) -> tuple[list[Array], Array]:
    """The unit normal of each column's reflection, and the R that they leave."""
    xp, (n, d) = tracing.namespace(A), A.shape[-2:]
    identity = xp.eye(n, d, dtype=A.dtype, device=device(A))
    lower = xp.tril(xp.ones_like(identity))
    normals = []
    for j in range(d):
        # x is column j from the diagonal down, scaled so that its squares do not underflow.
        x = A[..., j : j + 1] * lower[:, j : j + 1]
        peak = xp.max(xp.abs(x), axis=-2, keepdims=True)
        x = x / xp.where(peak > 0, peak, 1.0)
        # The normal is x + sign(x[j]) ‖x‖ e_j. With that sign, nothing cancels.
        top = x[..., j : j + 1, :]
        sign = xp.where(top == 0, xp.ones_like(top), top / xp.abs(top))
        normal = x + sign * _length(x) * identity[:, j : j + 1]
        normals.append(normal / xp.where(peak > 0, _length(normal), 1.0))
        A = _reflect(A, normals[-1])
    return normals, xp.triu(A[..., :d, :])


def _reflect(A: Array, normal: Array) -> Array:
    """`(I - 2 v v*) A` for the (..., n, 1) unit normal v."""
    return A - normal * (2 * (steps._adjoint(normal) @ A))


def _length(column: Array) -> Array:
    xp = tracing.namespace(column)
    return xp.sqrt(xp.sum(xp.abs(column) ** 2, axis=-2, keepdims=True))
