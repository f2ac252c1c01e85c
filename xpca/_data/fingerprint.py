"""Telling whether two passes gave the same rows, and whether in the same order.

A network rounds differently in another batch, so a hash of the bits would not do. Each row is
reduced to a few random mixtures of its columns, and sums of those are compared. The rows count as
the same if they agree to half of their digits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backends import Array, to_host
from .centered import TILE_HEIGHT
from .rows import Block, Rows
from .scan import sample_rows


class Fingerprint(NamedTuple):
    """Sums over the rows of their scores under a `RandomProjection`, on the host."""

    rows: int
    scores: Array
    squares: Array
    by_position: Array  # each times a number that depends on where its row came


@dataclass(frozen=True)
class RandomProjection:
    """Eight random mixtures of the columns. A product takes no longer for eight than for one."""

    mixtures: Array  # (d, 8), scaled so that the scores vary by about 1
    origin: Array  # (8,), the scores of a typical row
    tolerance: float  # how far one row's scores may differ between passes

    @classmethod
    def like(cls, part: Rows) -> "RandomProjection":
        """A projection for rows like these, in which every column counts alike."""
        backend = part.backend
        sample = np.nan_to_num(to_host(sample_rows(part, part.dtype)).astype(float), posinf=0)
        mean, product_eps = sample.mean(axis=0), backend.eps(part.dtype)
        eps = max(_eps_in_use(sample), product_eps)
        tolerance = eps**0.5
        # A large mean may be rounded twice in a value, and 16 times in mixing the columns.
        rounding = (2 * eps + 16 * product_eps) * abs(mean)
        units = abs(sample - mean).mean(axis=0) + rounding / tolerance
        varying = max(1, int(np.count_nonzero(units)))
        units = np.where(units > 0, units, units.max() or 1.0) * varying**0.5
        mixtures = np.random.default_rng(0).standard_normal((len(mean), 8))
        mixtures /= units[:, None]
        origin = backend.asarray(mean @ mixtures, backend.double)
        return cls(backend.asarray(mixtures, part.dtype), origin, float(tolerance))

    def sums(self, batch: Rows, start: int) -> Array:
        """The batch's terms in the three sums of a `Fingerprint`, left on the device."""
        backend, xp, mixtures, origin = batch.backend, batch.backend.xp, self.mixtures, self.origin

        def one_block(where: slice, block: Block) -> Array:
            scores = block.times(mixtures)
            if not xp.all(xp.isfinite(scores)):  # The rows may have gaps.
                scores = block.map(lambda x: xp.where(xp.isfinite(x), x, 0.0)).times(mixtures)
            scores = backend.cast(scores, backend.double) - origin
            span = start + where.start, start + where.stop
            places = xp.arange(*span, dtype=backend.double, device=backend.device)
            # A chirp has no period, so no shift of the rows leaves this sum as it was. The factor
            # keeps neighbours a hundredth of a radian apart even after a billion rows.
            chirp = xp.sin(1000 * xp.sqrt(places))
            return xp.stack([*backend.column_moments(scores), chirp @ scores])

        # Too light to repay threads of our own, which would have to wait for those of BLAS.
        n = batch.shape[0]
        return batch.reduce_blocks(one_block, mixtures.dtype, least=TILE_HEIGHT, thread_rows=n)

    def compare(self, a: Fingerprint, b: Fingerprint) -> tuple[bool, bool]:
        """Whether the rows differ, and whether their order does."""
        size = np.sqrt(np.maximum(a.squares / a.rows, 1.0))
        allowed = self.tolerance * size * a.rows**0.5  # errors of either sign add up as the root
        other_scores = abs(a.scores - b.scores) > allowed
        other_squares = abs(a.squares - b.squares) > 2 * size * allowed
        moved = other_scores | other_squares
        reordered = abs(a.by_position - b.by_position) > allowed
        return a.rows != b.rows or bool(moved.any()), bool(reordered.any())


def _eps_in_use(sample: Array) -> float:
    """The epsilon of the coarsest type that holds the sample, or 0 for integers and float64.

    A network may have computed in half precision, and its output been converted since.
    """
    if not (sample % 1).any():
        return 0.0
    significands = 2 * np.frexp(sample)[0]
    for eps in 2.0**-7, 2.0**-10, 2.0**-23:  # bfloat16, float16 and float32
        if not (significands % eps).any():
            return eps
    return 0.0
