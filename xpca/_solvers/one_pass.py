"""The scatter matrix of rows that cannot be read again.

Each batch is tested while it is at hand, by Freivalds's test, with the tolerance T of the rows so
far. More rows only add to the matrix, so T only grows, and an earlier T serves until the batches
have used it up. What they have used is kept in `Moments.error`, so that it is saved and merged with
them, and can be judged again if the parameters change.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .. import _data
from .._backends import Array, DType, backend_of, move
from .._data.centered import Centered
from .._data.lost_digits import count_subnormals
from .._data.moments import Moments
from .._data.rows import Rows, total
from .._data.scan import scan
from .contract import FLOAT64
from .direct import product_error, solve_in_float64
from .eigenpairs import iterate_on
from .factor import Factor
from .request import Request
from .spectrum import SPARE, Spectrum, sorted_spectrum
from .tolerance import Probes, Tolerance, error_bounds


class BatchTest(NamedTuple):
    """The tolerance T of the rows so far, with the probes by which later batches are tested.

    The probes give one number, the share q of T that a batch's error takes. That is stored in
    `Moments.error` as `q * unit_error`, so that `used` gives q back. A stream's error is therefore
    an estimate, where a fit's is a bound.
    """

    request: Request
    counts: tuple[int, float]  # the number and the total weight of the rows that T comes from
    spectrum: Spectrum  # the eigenpairs of those rows
    probes: Probes
    factor: Array  # (d,), from the data's units to those of T
    unit_error: Array  # (d,), an error in proportion to the columns that would just use T up
    of_solving: float  # the share of T that one float64 rounding of each entry would take

    @classmethod
    def of(cls, moments: Moments, request: Request, start: Array = None) -> Self:
        Z = Centered.of(moments, request.options)
        spectrum = solve_matrix(Z, request, start)
        T, backend, xp = leading_tolerance(Z, request, spectrum), Z.backend, Z.backend.xp
        if request.contract.eps == FLOAT64.eps:
            # Later rows may make an unwanted axis a wanted one, so it is held to the same limit. A
            # float32 stream could never meet that limit, so it is only judged when it is read.
            T = T._replace(t=np.concat([T.t[: T.k], T.t[T.k :].clip(max=T.t[: T.k].min())]))
        # A column that has been constant so far has no factor, but a later batch may vary in it.
        counted = backend.asarray(request.options.feature_weight or 1.0, backend.double)
        factor = xp.sign(counted) * xp.ones_like(Z.squares) / Z.unit
        if Z.factor is not None:
            factor = xp.where(Z.squares > 0, Z.factor, factor)
        # An error as large as the columns themselves would take this share of T.
        exposure = T.proved_error(moments.squares * factor * factor)
        unit_error = moments.squares / (exposure or 1.0)
        of_solving = FLOAT64.eps * exposure
        counts = (moments.rows, moments.weight)
        return cls(request, counts, spectrum, Probes.of(T), factor, unit_error, of_solving)

    def measured_error(self, batch: Centered, dtype: DType) -> Array:
        """The error of the batch's product by Freivalds's test, in the form of `Moments.error`."""
        backend, probes = batch.backend, self.probes
        factor = move(self.factor, backend, backend.double)[:, None]
        vectors = move(probes.vectors, backend, backend.double) * factor
        image = product_error(batch, batch.moments.scatter, vectors, dtype) * factor
        place = backend_of(probes.vectors)
        return max(probes.errors(move(image, place, place.double))) * self.unit_error

    def aged(self, decay: float) -> Self | None:
        """The test once its rows weigh `decay` times as much, or None if they are all but gone."""
        if decay < 1e-6:
            return None
        return self._replace(factor=self.factor / decay**0.5, unit_error=self.unit_error * decay)

    def used(self, moments: Moments) -> float:
        """The share of T that the error of these moments takes."""
        error = moments.error
        if not self.request.options.center:  # adding the mean's square to the matrix rounds it
            error = error + moments.backend.eps(error.dtype) * moments.weight * moments.mean**2
        return self.probes.T.proved_error(error * self.factor * self.factor)


def with_product(
    moments: Moments,
    batch_test: BatchTest | None,
    rows: Rows,
    request: Request,
    dtype: DType,
    start: Array,
) -> tuple[Moments, BatchTest] | None:
    """Multiply the rows in `dtype` and add them to the moments, if that precision is enough.

    It returns the new moments with the test for the next batch, or None if the product is rejected.
    """
    batch = scan(rows, dtype, products=True, every_column=request.options.rescales)
    if not request.options.rescales:  # A later `standardize` would need each column's count.
        batch.subnormals = count_subnormals(rows, batch.deviations, each_column=True)
    if not batch.weight and batch_test:
        return moments, batch_test
    if batch.unit is not None or moments.unit is not None or _has_faint_column(batch, rows):
        return None
    merged = moments.merge(replace(batch, error=batch.error * 0).to(moments.backend))
    Z = Centered.unscaled(batch, rows)
    if batch_test and batch_test.request == request:
        measured = replace(merged, error=merged.error + batch_test.measured_error(Z, dtype))
        if batch_test.used(measured) <= 1:
            return measured, batch_test
    return _if_accepted(merged, moments, Z, request, dtype, start)


def as_product(factor: Factor, request: Request) -> tuple[Moments, BatchTest] | None:
    """The moments with `R.T @ R` as their matrix, or None if float64 is not enough for that."""
    columns, backend = factor.moments, factor.moments.backend
    rows = _data.read(backend.join(list(factor.pieces)), natively=True)
    product = scan(rows, backend.double, products=True, every_column=False)
    product = product.about(product.shift * 0, product.shift * 0)
    if product.unit is not None or columns.unit is not None:
        return None
    merged, Z = replace(columns, scatter=product.scatter), Centered.unscaled(product, rows)
    return _if_accepted(merged, replace(columns, weight=0.0), Z, request, backend.double, None)


def survives_merge(merged: Moments, earlier_error: Array, request: Request) -> bool:
    """Whether adding matrices up has left their small components whole."""
    if merged.unit is not None or not has_enough_rows(merged.rows, merged.weight, merged, request):
        return False
    added = replace(merged, error=abs(merged.error - earlier_error))
    return BatchTest.of(merged, request).used(added) <= 1 / 2


def has_enough_rows(count: int, weight: float, moments: Moments, request: Request) -> bool:
    """Whether a matrix can stand for so many rows. With fewer, it is better to keep the rows.

    No product resolves a null component to float64's contract, and with fewer rows than columns
    some are null. In float32 that matters only if they are among those wanted.
    """
    d = moments.shift.shape[0]
    if request.contract.eps == FLOAT64.eps:
        least = d
    else:
        least = request.k_of(d) or 1
    return weight > 2 and count > least


def solve_matrix(Z: Centered, request: Request, start: Array = None) -> Spectrum:
    """The eigenpairs of the matrix as it stands. There are no rows to go back to."""
    S, error = Z.scatter(Z.backend.double)
    return solve_in_float64(Z, request, S, error * 0, start)


def solve_summary(
    summary: Moments | Factor, batch_test: BatchTest | None, request: Request
) -> tuple[Centered, Spectrum]:
    """The eigenpairs of everything that a stream has added up."""
    if isinstance(summary, Factor):
        return summary.solve(request)
    Z = Centered.of(summary, request.options)
    if batch_test and (batch_test.request, batch_test.counts) == (
        request,
        (summary.rows, summary.weight),
    ):
        return Z, batch_test.spectrum  # They were found already, to test the last batch.
    return Z, solve_matrix(Z, request)


def solve_with_later_rows(
    summary: Moments | Factor, rows: Rows | None, decay: float, request: Request, start: Array
) -> tuple[Centered, Spectrum] | None:
    """The eigenpairs of a stream times `decay` and some later rows, by Lanczos from `start`.

    This is quicker than adding a few rows to a large matrix. It is None if Lanczos does not
    converge.
    """
    if isinstance(summary, Factor):
        matrix, recent = None, summary
    else:
        matrix, recent = summary.scatter, Factor(summary.columns(), (), summary.backend.double)
    backend = recent.moments.backend
    if decay != 1:
        recent = recent.aged(decay)
    if rows is not None:
        recent = recent.with_rows(rows, None)
    if recent.moments.unit is not None:
        return None
    Z = recent.centered(request.options)
    pieces, factor = recent.pieces_of(Z), 1.0 if Z.factor is None else Z.factor[:, None]

    def times(vectors: Array) -> Array:
        vectors = vectors * factor
        product = total(backend.multiply(x.T, backend.multiply(x, vectors)) for x in pieces)
        if matrix is not None:
            product += decay * backend.multiply(matrix.T, vectors)
        return product * factor

    spectrum = iterate_on(times, Z, request, backend, start)
    if spectrum is None:
        return None
    error = spectrum.error + leading_tolerance(Z, request, spectrum).eigh_error()
    return (Z, spectrum) if error <= 1 else None


def with_stream_error(Z: Centered, spectrum: Spectrum, request: Request) -> Spectrum:
    """The spectrum, judged by the error that the stream's products have left in the matrix.

    It is judged afresh because the parameters may have changed since the batches were accepted.
    """
    error = Z.in_own_units(Z.moments.error)
    T = Tolerance.of(Z, request, spectrum.values, spectrum.vectors)
    # Probes overstate a norm about threefold, so half of what they found is still cautious.
    share = T.leading(spectrum.vectors.shape[1]).proved_error(error) / 2
    if share > 1:
        # A value that cannot be told from that error becomes zero, so that it is not whitened.
        values, vectors = spectrum.values.copy(), spectrum.vectors
        found = values[: vectors.shape[1]]
        found[found <= np.minimum(*error_bounds(error, vectors))] = 0
        spectrum = sorted_spectrum(found, vectors, "probed", share)
    return spectrum._replace(test="probed", error=max(share, spectrum.error))


def leading_tolerance(Z: Centered, request: Request, spectrum: Spectrum) -> Tolerance:
    m = min(request.needed(spectrum.values, Z) + SPARE, spectrum.vectors.shape[1])
    return Tolerance.of(Z, request, spectrum.values, spectrum.vectors).leading(m)


def _if_accepted(
    merged: Moments, earlier: Moments, batch: Centered, request: Request, dtype: DType, start: Array
) -> tuple[Moments, BatchTest] | None:
    """Test the batch afresh, by the tolerance of the `merged` rows. It is None if that fails."""
    batch_test = BatchTest.of(merged, request, start)
    # Solving rounds the matrix again, when there are no rows left to check that against.
    if batch_test.of_solving > 1 / 4:
        return None
    merged = replace(merged, error=merged.error + batch_test.measured_error(batch, dtype))
    before = batch_test.used(earlier)
    # The batch may use what the earlier rows have left of T, and at least its own share by weight.
    # It must take only half of that, so that this test serves until the rows have doubled.
    left = max(1 - before, 1 - earlier.weight / merged.weight)
    if batch_test.used(merged) - before > left / 2:
        return None
    return merged, batch_test


def _has_faint_column(moments: Moments, rows: Rows) -> bool:
    """Whether a column's squares underflow in float64. A later `standardize` would need them."""
    if rows.single:
        return False
    sizes = abs(moments.mean) + moments.deviations
    return bool(moments.backend.xp.any((sizes > 0) & (sizes < 1e-130)))
