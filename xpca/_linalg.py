"""Factoring thin matrices with matrix products, which far outrun Householder reflections."""

from ._backends import Array, Backend, DType, to_host


def descending_eigh(matrix: Array, backend: Backend) -> tuple[Array, Array]:
    """Eigenvalues, largest first and on the host, and their eigenvectors as columns."""
    values, vectors = backend.eigh(matrix)
    return to_host(values)[::-1].astype(float), backend.xp.flip(vectors, axis=1)


def orthonormalize(vectors: Array, backend: Backend) -> Array:
    """Orthonormal columns that span the columns of `vectors` (Stathopoulos and Wu's SVQB)."""
    xp, dtype = backend.xp, vectors.dtype
    for _ in range(3):
        gram = backend.scatter(vectors)
        lengths = xp.sqrt(xp.linalg.diagonal(gram))
        lengths = xp.where(lengths > 0, lengths, 1.0)
        values, rotation = backend.eigh(gram / lengths / lengths[:, None])
        condition = float(values[-1] / values[0])
        if not 0 < condition < 0.01 / backend.eps(dtype):
            break  # the columns are dependent, to working precision
        change = rotation / xp.sqrt(values) / lengths[:, None]
        if condition < 4:  # turned back, so that large columns are not mixed into small ones
            return vectors @ backend.cast(change @ rotation.T, dtype)
        vectors = vectors @ backend.cast(change, dtype)
    return xp.linalg.qr(vectors)[0]


def thin_svd(matrix: Array, backend: Backend) -> tuple[Array, Array, Array]:
    """`matrix = left * values @ right.T` for a tall matrix, with the values on the host."""
    basis = orthonormalize(matrix, backend)
    n = matrix.shape[0]
    runs = (slice(i, min(i + 4096, n)) for i in range(0, n, 4096))  # one long sum rounds more
    core = sum(backend.cast(basis[run, :].T @ matrix[run, :], backend.wide) for run in runs)
    left, values, right = small_svd(core, backend)
    return basis @ backend.cast(left, matrix.dtype), values, backend.cast(right, matrix.dtype)


def small_svd(matrix: Array, backend: Backend) -> tuple[Array, Array, Array]:
    """`matrix = left * values @ right.T`, with the values on the host."""
    xp = backend.xp
    left, singular, right = backend.svd(matrix)
    values, right = to_host(singular).astype(float), right.T

    def sharpen(vectors: Array, image: Array) -> Array:
        sharp = xp.linalg.qr(image)[0]
        return xp.where(xp.sum(sharp * vectors, axis=0) < 0, -sharp, sharp)

    # LAPACK stops with up to 50 eps of the largest vector left in the others, which on a tiny
    # one is more than the contract allows. A step of orthogonal iteration takes it out.
    if values[-1] < (1e-5 if matrix.dtype != xp.float32 else 0.2) * values[0]:
        left, right = sharpen(left, matrix @ right), sharpen(right, matrix.T @ left)
    return left, values, right


def identity(size: int, backend: Backend, dtype: DType) -> Array:
    return backend.xp.eye(size, dtype=dtype, device=backend.device)
