"""A stream that keeps only `max_rank` directions, and so needs no d x d matrix."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from .._backends import Array, Backend
from .._data.labels import Names
from .._data.moments import Options
from .._data.rows import Rows
from .._solvers.request import Request
from .._solvers.sketch import Sketch
from .fitted import Fitted
from .stream import Stream

# A sketch is projected once it has this many times the rank in rows. With fewer, more is lost to
# the projections; with more, each row costs more in the Gram matrix.
GATHERED_RANKS = 4
LEAST_RANK = 16  # for that purpose, since smaller steps would be mostly overhead


@dataclass(frozen=True)
class SketchedStream(Stream):
    """Its `moments` have only the diagonal of the scatter. Nothing waits, and nothing is rough."""

    max_rank: int = 1
    pieces: tuple[Array, ...] = ()  # as in `Sketch`, in the type of the results

    def to(self, origin: Backend) -> Self:
        moved = super().to(origin)
        backend = moved.moments.backend
        return moved._from(self._sketch.to(backend, backend.float_type(moved.single)))

    def solve(self, request: Request, names: Names) -> tuple[Fitted, bool, Self]:
        """It promises lower bounds, and not the contract, so it has nothing to warn of."""
        request = self._checked(request)
        with self.moments.backend.exact():
            spectrum = self._sketch.spectrum(request, self.max_rank)
        fitted = self._fitted(spectrum, "sketch", request, names)
        if not isinstance(fraction := request.n_components, float):
            return fitted, True, self
        if (k := fitted.count_for(fraction)) is None:
            raise ValueError(
                f"n_components={fraction} is out of reach: the max_rank={self.max_rank} directions "
                f"hold {float(spectrum.values @ spectrum.values) / spectrum.scaling.total:.3g} of "
                "the variance. Ask for less, or start again with a larger max_rank."
            )
        return fitted.truncated(k), True, self

    @property
    def _sketch(self) -> Sketch:
        return Sketch(self.moments, self.pieces, self.moments.backend.float_type(self.single))

    @property
    def _height(self) -> int:
        """Of the rows that are added at a time."""
        return max(self.max_rank, LEAST_RANK)

    def _from(self, sketch: Sketch) -> Self:
        return replace(self, moments=sketch.moments, pieces=sketch.pieces)

    def _shortened(self, sketch: Sketch, options: Options) -> Sketch:
        xp = sketch.moments.backend.xp
        if not xp.max(sketch.moments.norms) < xp.finfo(sketch.dtype).max:
            raise ValueError("Input is too large in magnitude for its type. Scale it down first.")
        full = sketch.height > GATHERED_RANKS * self._height
        return sketch.projected(self.max_rank, options) if full else sketch

    def _copy_if_small(self, rows: Rows) -> None:
        return None

    def _with_rows(self, request: Request, rows: Rows) -> Self:
        shorten = partial(self._shortened, options=request.options)
        with self.moments.backend.exact():
            return self._from(self._sketch.with_rows(rows, self._height, shorten))

    def _with_stream(self, other: Self, request: Request) -> Self:
        with self.moments.backend.exact():
            return self._from(self._shortened(self._sketch.merge(other._sketch), request.options))

    def _aged(self, factor: float) -> Self:
        return self._from(self._sketch.aged(factor))
