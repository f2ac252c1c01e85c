"""A stream's scatter matrix held as `R.T @ R`, so that no small component is lost by squaring.

Centred rows are stacked under R as they come, and R is shortened now and then. A QR decomposition
does that with no loss. With `max_rank`, R is instead projected on its leading directions, which
makes it a sketch. That can only take variance away, so each variance is then a lower bound on the
true one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .. import _data
from .._backends import Array, Backend, DType, move
from .._data.centered import Centered, Centering
from .._data.moments import Moments, Options
from .._data.rows import Rows, slices, total
from .._data.scan import scan
from .contract import EIGH_ROUNDING, FLOAT64, WORST_ROUNDINGS, Contract
from .linalg import eigh
from .request import Request
from .solve import solve
from .spectrum import SPARE, Spectrum
from .svd import triangle


class Factor(NamedTuple):
    """The factor R, with the mean and the column squares of the rows that it stands for."""

    moments: Moments  # Their `error` is that of any matrix from which R was made.
    pieces: tuple[Array, ...]  # the rows of R, oldest first, in the data's units
    dtype: DType  # the type of the pieces
    max_rank: int | None = None

    @classmethod
    def of(cls, moments: Moments) -> Self:
        """The factor of a scatter matrix. It is found from the correlations, so that small columns
        keep their digits.
        """
        backend, xp = moments.backend, moments.backend.xp
        if not moments.weight:
            return cls(moments.columns(), (), backend.double)
        lengths = xp.sqrt(moments.squares)
        inverse = xp.where(lengths > 0, 1 / lengths, 0.0)
        values, vectors = eigh(moments.scatter * inverse * inverse[:, None], backend)
        # The root of `eigh`'s rounding would turn a null component into one of 1e-8.
        values = np.where(values > EIGH_ROUNDING * values[0], values, 0.0)
        roots = backend.asarray(values**0.5, backend.double)
        root = move(vectors, backend, backend.double).T * roots[:, None] * moments.norms
        return cls(moments.columns(), (root,), backend.double)

    @property
    def height(self) -> int:
        return sum(piece.shape[0] for piece in self.pieces)

    def merge(self, other: Self, request: Request) -> Self:
        return self._joined(other.to(self.moments.backend, self.dtype))._shortened(request)

    def with_rows(self, rows: Rows, request: Request | None) -> Self:
        """The factor with those rows added. Without a `request` it is never shortened."""
        backend = self.moments.backend
        dtype = rows.dtype if self.max_rank else rows.backend.double
        moments = scan(rows, dtype, products=False, every_column=True)
        batch = replace(moments, error=moments.error * 0).to(backend)
        factor = self._joined(self._replace(moments=batch, pieces=()))
        centering = Centering.of(*moments.mean_in(dtype))
        for part in replace(rows, progress=None).parts():
            weighted = centering._replace(left=part.root_weights(dtype))
            for where, block in part.blocks(self._step, dtype):
                piece = move(weighted.at(where).dense(block), backend, self.dtype)
                factor = factor._replace(pieces=(*factor.pieces, piece))
                factor = factor._shortened(request) if request else factor
        return factor

    def aged(self, decay: float) -> Self:
        pieces = tuple(piece * decay**0.5 for piece in self.pieces)
        return self._replace(moments=self.moments.aged(decay), pieces=pieces)

    def to(self, backend: Backend, dtype: DType) -> Self:
        pieces = tuple(move(piece, backend, dtype) for piece in self.pieces)
        return self._replace(moments=self.moments.to(backend), pieces=pieces, dtype=dtype)

    def pieces_of(self, Z: Centered) -> list[Array]:
        """Rows that have Z's scatter, in the data's units. If Z is not centred, one is the mean."""
        mean = Z.spread.mean * (0.0 if Z.options.center else self.moments.weight**0.5)
        return [*self.pieces, Z.backend.cast(mean[None, :], self.dtype)]

    def centered(self, options: Options) -> Centered:
        """The operator Z for these moments, with the error that its results must be judged by."""
        Z = Centered.of(self.moments, options)
        # A sketch promises no accuracy, so it has no error to judge.
        has_error = self.max_rank is None and Z.moments.unit is None
        error = self.moments.error if has_error else self.moments.error * 0
        return replace(Z, moments=replace(Z.moments, error=error))

    def solve(self, request: Request) -> tuple[Centered, Spectrum]:
        """The components are those of an uncentred fit of R, by the ordinary solver."""
        Z = self.centered(request.options)
        backend, pieces = Z.backend, self.pieces_of(Z)
        if Z.factor is not None:
            pieces = [
                backend.cast(backend.cast(x, backend.double) * Z.factor, x.dtype) for x in pieces
            ]
        most = min(self.max_rank or Z.most_components, Z.most_components)
        plain = Request(
            min(request.k + SPARE, most) if request.k else most,
            Options(center=False),
            contract=request.contract,
        )
        found = solve(_data.read(backend.join(pieces), natively=True), plain)

        square = found.Z.unit**2
        values, vectors, test, error = found.spectrum
        values, discarded = values * square, found.discarded * square
        # What the projections took is known as a difference, and only if it is more than rounding.
        lost = Z.total - found.Z.total * square
        if lost > WORST_ROUNDINGS * backend.eps(self.dtype) * Z.total:
            discarded += lost
        # The other eigenvalues are known only by their sum, so each is given their mean.
        others = Z.dimension - len(values)
        values = np.concat([values, np.full(others, discarded / max(1, others))])
        return Z, Spectrum(values, vectors, test, error)

    @property
    def _step(self) -> int:
        """The rows that are added at a time. R is shortened when it has four times as many."""
        d = self.moments.shift.shape[0]
        # With fewer rows the steps would be mostly overhead, and each QR adds a little rounding.
        return max(self.max_rank, 16) if self.max_rank else max(d, 2**18 // d)

    def _joined(self, other: Self) -> Self:
        """Stack the two factors. The distance between their means takes one more row."""
        a, b = self.moments, other.moments
        between, merged = a.backend.cast(a.between(b), self.dtype), a.merge(b)
        # Stacking rows rounds nothing.
        merged = replace(merged, error=a.error + b.error if merged.unit is None else a.error * 0)
        return self._replace(moments=merged, pieces=(*self.pieces, *other.pieces, between[None, :]))

    def _shortened(self, request: Request) -> Self:
        backend, xp = self.moments.backend, self.moments.backend.xp
        if not xp.max(self.moments.norms) < xp.finfo(self.dtype).max:
            raise ValueError("Input is too large in magnitude for its type. Scale it down first.")
        if self.height <= 4 * self._step:
            return self
        d = self.moments.shift.shape[0]
        if self.max_rank is None or self.max_rank >= d:
            return self._replace(
                pieces=(move(triangle(self.pieces, backend), backend, self.dtype),)
            )
        return self._replace(pieces=(self._projected(self.max_rank, request),))

    def _projected(self, rank: int, request: Request) -> Array:
        """`U.T @ R`, for the leading left singular vectors U.

        If `R @ R.T` is off by `share` times an eigenvalue, that vector turns by about `share`, and
        the projection loses `share**2` of its variance. So `share = sqrt(rtol)` is close enough.
        """
        share, options = request.contract.rtol**0.5, request.options
        U = None if options.feature_weight else self._vectors_of_gram(rank, share)
        if U is None:
            U = self._vectors_by_solver(rank, share, options)
        backend = self.moments.backend
        U = move(U, backend, self.dtype)
        if missing := rank - U.shape[1]:
            # R keeps `rank` rows, so that a later `feature_weight` can ask for as many components.
            zeros = backend.asarray(np.zeros((self.height, missing)), self.dtype)
            U = backend.xp.concat([U, zeros], axis=1)
        return backend.xp.concat([U.T @ slab for slab in self._slabs()], axis=1)

    def _vectors_of_gram(self, rank: int, share: float) -> Array:
        """U as the leading eigenvectors of `R @ R.T`, with no check on the rows.

        It is None if the squares could overflow or underflow, or if the product's rounding is more
        than `share` times the least eigenvalue that is kept.
        """
        backend = self.moments.backend
        if not self.moments.in_safe_range:
            return None
        values, U = eigh(total(backend.scatter(slab.T) for slab in self._slabs()), backend)
        # The product is off by up to a few roundings of its largest eigenvalue.
        rounding = 4 * backend.eps(self.dtype) * values[0]
        return U[:, :rank] if rounding < share * values[rank - 1] else None

    def _vectors_by_solver(self, rank: int, share: float, options: Options) -> Array:
        """U from an uncentred fit of `R.T`, which is slower but serves any spectrum."""
        backend, d = self.moments.backend, self.moments.shift.shape[0]
        rows = _data.read(backend.join(list(self.pieces)).T, natively=True)
        if weights := options.feature_weight:
            # The features are its rows, and a fit needs their weights to add up to more than 1.
            rows = replace(
                rows, weights=backend.asarray(weights, backend.double) * (2 / max(weights))
            )
        # This has float64's eps, so that the solver takes no value for null. Its test for that goes
        # by the columns' lengths, which here are mixtures of all the features and say nothing.
        loose = Contract(rtol=share / 2, eps=FLOAT64.eps, angle=0.1)
        count = min(rank, d - len(options.unweighted))
        plain = Request(count, Options(center=False), contract=loose)
        return solve(rows, plain, "covariance_eigh").spectrum.vectors

    def _slabs(self) -> Iterator[Array]:
        """R, some columns at a time, since a whole copy would double the memory."""
        backend, d = self.moments.backend, self.moments.shift.shape[0]
        for columns in slices(d, 2**16 if backend.gpu else 2**12):
            yield backend.join([piece[:, columns] for piece in self.pieces])
