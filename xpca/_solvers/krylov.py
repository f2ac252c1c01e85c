"""The leading components by iteration, on the data's shorter side and without forming a matrix."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .._backends import HOST, Array, DType, to_host
from .._centered import Centered
from .._contract import Contract
from .._linalg import descending_eigh, orthonormalize, thin_svd
from .._request import Request
from .._rows import Rows
from .._scaling import Scaling
from .._scan import scan_columns
from .._spectrum import Spectrum
from . import select
from .lanczos import SAFETY, Goal, Operator, Pairs, estimated_errors, lanczos


def krylov(rows: Rows, request: Request, may_give_up: bool = False) -> Spectrum | None:
    """None if `may_give_up` and a direct solver would be quicker than going on."""
    backend, (n, d) = rows.backend, rows.shape
    scaling = scan_columns(rows, request)
    contract = Contract.of(backend, rows.dtype)
    count = partial(request.count, scaling=scaling, contract=contract)
    problem = select.Problem.of(rows, request)
    width = min(n, d) if request.needs_all else select.block_width(request.k, rows.sparse)
    patience = select.Patience(problem, scaling.total, count, may_give_up)
    goal = Goal(count, contract, request.tol, width, patience)

    def tall(dtype: DType) -> Centered:
        data = Centered.of(rows, scaling, dtype)
        return data if n >= d else data.transpose()

    for dtype in [rows.dtype] if rows.dtype == backend.wide else [rows.dtype, backend.wide]:
        data = tall(dtype)
        operator = Operator(data.normal_times, min(n, d), backend, dtype)
        with data.repeated_products():
            pairs = lanczos(operator, goal, request.generator())
            if may_give_up and not pairs.converged:
                return None
            noise, wanted = operator.noise(pairs.values[0]), pairs.values[: pairs.k]
            allowed = HOST.xp.maximum(contract.allowance(wanted), (request.tol or 0) * wanted)
            if pairs.converged and noise <= allowed[-1] and _sums_are_short(rows):
                return _leading(scaling, abs(wanted) ** 0.5, pairs.vectors, rows)
            if not pairs.converged or (_after_extraction(pairs, noise) <= allowed).all():
                # Sparse kernels round more, so the last word goes to the widest type.
                data = tall(backend.wide) if rows.sparse else data
                spectrum = _extract(data, scaling, pairs, noise > allowed[-1], rows)
                return spectrum if pairs.converged else replace(spectrum, blur=wanted[-1] or noise)
            if rows.sparse and dtype != backend.wide:
                continue
            rounds = select.POLISH_ROUNDS if dtype != backend.wide or may_give_up else 50
            spectrum = _polish(data.carefully(), scaling, pairs, count, rounds, rows)
        if not spectrum.blur:
            break
    return spectrum


def _sums_are_short(rows: Rows) -> bool:
    """Whether the Ritz pairs are the answer as they stand: tall data in small dense blocks."""
    return rows.shape[0] >= rows.shape[1] and not rows.sparse and not rows.backend.gpu


def _after_extraction(pairs: Pairs, noise: float) -> Array:
    """What is left of rounding `noise` once the data is measured along all the Ritz vectors."""
    gaps = pairs.values[: pairs.k] - pairs.values[-1] - noise
    return noise * HOST.xp.where(gaps > 2 * SAFETY * noise, 2 * SAFETY * noise / gaps, 1.0)


def _extract(data: Centered, scaling: Scaling, pairs: Pairs, spare: bool, rows: Rows) -> Spectrum:
    """Measure the data along the Ritz vectors, which squares the error of their values.

    With the `spare` vectors too, this also undoes any mixing of the wanted ones with them.
    """
    backend, k = data.backend, min(pairs.k, pairs.vectors.shape[1])
    vectors = pairs.vectors if spare else pairs.vectors[:, :k]
    vectors = orthonormalize(backend.cast(vectors, data.dtype), backend)
    if rows.shape[0] < rows.shape[1]:
        vectors, values, _ = thin_svd(data.times(vectors), backend)
    elif spare and rows.dtype == backend.wide:  # squaring again would bring the noise back
        _, values, rotation = thin_svd(data.times(vectors), backend)
        vectors = vectors @ rotation
    else:
        squares, rotation = descending_eigh(data.scatter_along(vectors), backend)
        vectors, values = vectors @ backend.cast(rotation, data.dtype), abs(squares) ** 0.5
    return _leading(scaling, values[:k], vectors, rows)


def _leading(scaling: Scaling, values: Array, vectors: Array, rows: Rows) -> Spectrum:
    slack = Contract.of(rows.backend, rows.dtype).rtol * scaling.total / 2
    return Spectrum.leading(scaling, values, vectors[:, : values.shape[0]], slack)


def _polish(
    data: Centered,
    scaling: Scaling,
    pairs: Pairs,
    count: Callable[[Array], int],
    rounds: int,
    rows: Rows,
) -> Spectrum:
    """Subspace iteration with an SVD between the products, for components lost in squaring.

    It converges at once where the spectrum falls steeply, as it does past the data's rank.
    """
    backend, xp, contract = data.backend, data.backend.xp, Contract.of(rows.backend, rows.dtype)
    image = data.times(pairs.vectors)
    for _ in range(rounds):
        left = orthonormalize(image, backend)
        right, values, rotation = thin_svd(data.transpose_times(left), backend)
        left, image = left @ rotation, data.times(right)
        miss = image - left * backend.asarray(values, data.dtype)
        residuals = to_host(xp.linalg.vector_norm(miss, axis=0))

        k = min(count(values**2), values.shape[0])
        errors = estimated_errors(values, residuals, k, (values.shape[0] - k) // 2)
        errors = HOST.xp.minimum(SAFETY * errors, 2 * residuals[:k])
        allowed = contract.rtol * values[:k] + contract.floor(values[0])
        settled = right.shape[0] == right.shape[1] or (errors <= allowed).all()
        if settled:
            break
    spectrum = _leading(scaling, values[:k], left if rows.shape[0] < rows.shape[1] else right, rows)
    blur = float((errors * (2 * values[:k] + errors)).max())
    return spectrum if settled else replace(spectrum, blur=blur)
