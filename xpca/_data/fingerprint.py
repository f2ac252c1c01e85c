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

MIXTURES = 8  # they cost a product no more than one would
CHIRP = 1000  # so that neighbours are a hundredth of a radian apart even after a billion rows
# Roundings of a large mean that count as no change: in a value, and in mixing the columns.
VALUE_ROUNDINGS, PRODUCT_ROUNDINGS = 2, 16
EPSILONS = (2.0**-7, 2.0**-10, 2.0**-23)  # of bfloat16, float16 and float32


class Fingerprint(NamedTuple):
    """Sums over the rows, on the host, of their (MIXTURES,) scores."""

    rows: int
    scores: Array
    squares: Array
    by_position: Array  # each times a number that depends on where its row came


@dataclass(frozen=True)
class RandomProjection:
    mixtures: Array  # (d, MIXTURES), such that scores vary by about 1
    origin: Array  # (MIXTURES,), the scores of a typical row
    tolerance: float  # for one row's scores

    @classmethod
    def like(cls, part: Rows) -> "RandomProjection":
        """Every column gets an equal say, whatever its units."""
        backend = part.backend
        sample = np.nan_to_num(to_host(sample_rows(part, part.dtype)).astype(float), posinf=0)
        mean, product_eps = sample.mean(axis=0), backend.eps(part.dtype)
        eps = max(_eps_in_use(sample), product_eps)
        tolerance = eps**0.5
        rounding = (VALUE_ROUNDINGS * eps + PRODUCT_ROUNDINGS * product_eps) * abs(mean)
        units = abs(sample - mean).mean(axis=0) + rounding / tolerance
        varying = max(1, int(np.count_nonzero(units)))
        units = np.where(units > 0, units, units.max() or 1.0) * varying**0.5
        mixtures = np.random.default_rng(0).standard_normal((len(mean), MIXTURES))
        mixtures /= units[:, None]
        origin = backend.asarray(mean @ mixtures, backend.double)
        return cls(backend.asarray(mixtures, part.dtype), origin, float(tolerance))

    def sums(self, batch: Rows, start: int) -> Array:
        """(3, MIXTURES) Its terms in a `Fingerprint`, left on the device."""
        backend, xp, mixtures, origin = batch.backend, batch.backend.xp, self.mixtures, self.origin

        def one_block(where: slice, block: Block) -> Array:
            if not xp.all(xp.isfinite(scores := block.times(mixtures))):  # there may be gaps
                scores = block.map(lambda x: xp.where(xp.isfinite(x), x, 0.0)).times(mixtures)
            scores = backend.cast(scores, backend.double) - origin
            span = start + where.start, start + where.stop
            places = xp.arange(*span, dtype=backend.double, device=backend.device)
            chirp = xp.sin(CHIRP * xp.sqrt(places))  # no shift of the rows leaves it as it was
            return xp.stack([*backend.column_moments(scores), chirp @ scores])

        # Too light to repay threads of our own, which would have to wait for those of BLAS.
        n = batch.shape[0]
        return batch.reduce_blocks(one_block, mixtures.dtype, least=TILE_HEIGHT, thread_rows=n)

    def compare(self, a: Fingerprint, b: Fingerprint) -> tuple[bool, bool]:
        """Whether the rows differ, and whether their order does."""
        size = np.sqrt(np.maximum(a.squares / a.rows, 1.0))
        allowed = self.tolerance * size * a.rows**0.5  # errors of either sign add up as the root
        moved = (abs(a.scores - b.scores) > allowed) | (
            abs(a.squares - b.squares) > 2 * size * allowed
        )
        reordered = abs(a.by_position - b.by_position) > allowed
        return a.rows != b.rows or bool(moved.any()), bool(reordered.any())


def _eps_in_use(sample: Array) -> float:
    """Of the coarsest type that holds it, as a network's output may have been converted since."""
    fractions = np.frexp(sample)[0]
    exact = not (sample % 1).any()
    return next((eps for eps in EPSILONS if not (exact or (2 * fractions % eps).any())), 0.0)
