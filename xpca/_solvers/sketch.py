"""Sketch: a scatter matrix as `R.T @ R` for a few rows R, in place of the matrix itself.

Rows are added to R as they come. To keep R short, it is projected on its leading directions. That
only ever takes variance away, so each variance of a sketch is a lower bound on the true one.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from .. import _data
from .._backends import Array, Backend, DType, move
from .._data.centered import Centering
from .._data.moments import Moments, Options, Scaling, unit_for
from .._data.rows import Rows, total
from .._data.scan import scan
from . import driver
from .contract import WORST_ROUNDINGS
from .eigenpairs import Spectrum
from .linalg import eigh
from .request import Request

SLAB_COLUMNS = {"cpu": 2**12, "gpu": 2**16}  # of R that are joined at a time, to spare a whole copy
RESOLVED = 100  # roundings of the Gram matrix, above which the last kept value is chosen well


class Sketch(NamedTuple):
    moments: Moments  # exact, but with only the diagonal of the scatter
    pieces: tuple[Array, ...]  # of R, oldest first, in the data's units
    dtype: DType  # of those

    @property
    def height(self) -> int:
        return sum(piece.shape[0] for piece in self.pieces)

    def merge(self, other: "Sketch") -> "Sketch":
        """The distance between the two means takes one more row."""
        other = other.to(self.moments.backend, self.dtype)
        between = self.moments.backend.cast(self.moments.between(other.moments), self.dtype)
        pieces = *self.pieces, *other.pieces, between[None, :]
        return Sketch(self.moments.merge(other.moments), pieces, self.dtype)

    def with_rows(
        self, rows: Rows, height: int, shorten: Callable[["Sketch"], "Sketch"]
    ) -> "Sketch":
        """Add the centred rows, so many at a time, and `shorten` the sketch after each time."""
        moments = scan(rows, rows.dtype, products=False, every_column=True)
        sketch, backend = self.merge(Sketch(moments, (), self.dtype)), self.moments.backend
        centering = Centering.of(*moments.mean_in(rows.dtype))
        for part in replace(rows, progress=None).parts():
            weighted = centering._replace(left=part.root_weights(rows.dtype))
            for where, block in part.blocks(height, rows.dtype):
                piece = move(weighted.at(where).dense(block), backend, self.dtype)
                sketch = shorten(sketch._replace(pieces=(*sketch.pieces, piece)))
        return sketch

    def aged(self, factor: float) -> "Sketch":
        pieces = tuple(piece * factor**0.5 for piece in self.pieces)
        return Sketch(self.moments.aged(factor), pieces, self.dtype)

    def to(self, backend: Backend, dtype: DType) -> "Sketch":
        pieces = tuple(move(piece, backend, dtype) for piece in self.pieces)
        return Sketch(self.moments.to(backend), pieces, dtype)

    def projected(self, rank: int, options: Options) -> "Sketch":
        """With R along its `rank` leading directions, which its Gram matrix gives."""
        backend, xp, norms = self.moments.backend, self.moments.backend.xp, self.moments.norms
        weights = backend.asarray(options.feature_weight or 1.0, backend.double) ** 0.5
        weights = weights / xp.max(weights)
        largest = backend.cast(xp.max(norms * weights), self.dtype)
        unit = float(unit_for(largest, backend))  # which that type can hold, and the squares too
        factor = backend.cast(xp.ones_like(norms) * weights / unit, self.dtype)
        width = SLAB_COLUMNS["gpu" if backend.gpu else "cpu"]
        slabs = [slice(j, min(j + width, norms.shape[0])) for j in range(0, norms.shape[0], width)]

        def root(columns: slice) -> Array:
            # Newest first, so that a sum takes in their many small terms before the few large ones.
            return xp.concat([piece[:, columns] for piece in self.pieces[::-1]])

        def gram(columns: slice, dtype: DType) -> Array:
            plain = unit == 1 and not options.feature_weight
            scaled = root(columns) if plain else root(columns) * factor[columns]
            return backend.scatter(backend.cast(scaled, dtype).T)

        for dtype in dict.fromkeys([self.dtype, backend.double]):
            values, vectors = eigh(total(gram(columns, dtype) for columns in slabs), backend)
            if values[rank - 1] > RESOLVED * backend.eps(dtype) * values[0]:
                break
        leading = move(vectors[:, :rank], backend, self.dtype).T
        return self._replace(pieces=(xp.concat([leading @ root(at) for at in slabs], axis=1),))

    def spectrum(self, request: Request, rank: int) -> Spectrum:
        """The k leading components, or else as many as `rank`. They are an uncentred fit of R."""
        scaling, backend = Scaling.of(self.moments, request.options), self.moments.backend
        # The mean takes one more row, which is zeros if the data is to be centred.
        mean = self.moments.mean * (0.0 if request.options.center else self.moments.weight**0.5)
        pieces = *self.pieces, mean[None, :]
        root = backend.xp.concat([backend.cast(x * scaling.factor, self.dtype) for x in pieces])
        k = request.k or min(rank, scaling.most_components)
        plain = Request(k, Options(center=False), contract=request.contract)
        found, _ = driver.solve(_data.read(root, natively=True), plain, "auto")

        values = found.values * found.scaling.unit
        discarded = scaling.total - float(values @ values)
        real = discarded > WORST_ROUNDINGS * request.contract.eps * scaling.total
        return found._replace(scaling=scaling, values=values, discarded=discarded * real)
