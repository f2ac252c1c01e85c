"""Solving a stream again, from the components of the last time that it was solved.

Adding a batch to the d x d matrix would take longer than the whole solution. So the latest rows
stay apart, and the iteration multiplies by both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, move, to_host
from .._costs import machine_for
from .._data.moments import Moments, Scaling, diagonal
from .._data.rows import Rows, total
from .eigenpairs import Eigenpairs
from .lanczos import Operator, ritz_errors
from .linalg import eigh, orthonormalize, symmetrized
from .probes import mixtures
from .request import OVERSAMPLING, Request
from .sketch import Sketch
from .symmetric import product_seconds

WIDEST = 1 / 16  # of the side: a few steps with a wider basis take as long as eigh
PIECE_ROWS = 512  # that repay a piece its own products
FEWEST_STEPS = 12  # to allow, however quick eigh would be
# A direction that has grown large need not show in any residual. So random vectors go along for
# this many steps, to bring it out; and a rough value is taken to reach so many residuals higher.
SEARCH_STEPS, REACH = 3, 2
RESTART = (8, 3)  # times the first basis: the vectors at which it restarts, and those that it keeps


class WarmStart(NamedTuple):
    """What one solution leaves for the next. All but `vectors` hold until the matrix changes.

    The scatter of all the rows is `decay` times the sum of the matrix and the pieces' scatters.
    """

    vectors: Array  # (d, m), the leading ones
    moments: Moments | None = None  # of all the rows, with only the diagonal of that scatter
    pieces: tuple[Array, ...] = ()  # as in a `Sketch`
    decay: float = 1.0
    batches: int = 0  # that the pieces stand for
    images: Array = None  # of the vectors, under that scatter with `factor` on both sides
    factor: Array = None  # (d, 1)

    @classmethod
    def after(cls, pairs: Eigenpairs, k: int, request: Request) -> "WarmStart | None":
        """From a fresh solution; None if the next should be fresh too."""
        view = cls(pairs.vectors[:, : min(k + OVERSAMPLING, len(pairs.values))])
        return cls(view.vectors + 0) if view.suits(request) else None

    def suits(self, request: Request) -> bool:
        d, width = self.vectors.shape
        return not request.needs_all and (request.k or 0) < width <= WIDEST * d

    def upon(self, matrix: Moments) -> "WarmStart":
        columns = self.moments or replace(matrix, scatter=diagonal(matrix.scatter))
        return self._replace(moments=columns)

    def add(self, rows: Rows, decay: float, batches: int) -> "WarmStart":
        assert self.moments
        backend, kept, images = rows.backend, self.pieces, self.images
        sketch = Sketch(self.moments.aged(decay), (), backend.double)
        sketch = sketch.with_rows(replace(rows, dtype=backend.double), rows.shape[0], lambda s: s)
        piece = backend.xp.concat(sketch.pieces)
        if images is not None:
            images = decay * images + self.factor * _times(piece, self.factor * self.vectors)
        # The new piece grows by as much as the others should shrink, which spares copying them.
        decay = max(decay * self.decay, backend.eps(backend.double) ** 2)
        piece /= decay**0.5
        if kept and kept[-1].shape[0] < PIECE_ROWS:
            kept, piece = kept[:-1], backend.xp.concat([kept[-1], piece])
        pieces, batches = (*kept, piece), self.batches + batches
        return WarmStart(self.vectors, sketch.moments, pieces, decay, batches, images, self.factor)

    def solve(self, matrix: Moments, request: Request) -> "tuple[Eigenpairs, WarmStart] | None":
        """None if a fresh start is better."""
        assert self.moments
        backend, xp, moments = matrix.backend, matrix.backend.xp, self.moments
        squarable = matrix.unit is None and moments.unit is None
        if not squarable or self.decay < backend.eps(backend.double):
            return None
        scaling, (d, width) = Scaling.of(moments, request.options), self.vectors.shape
        factor, mean = scaling.factor[:, None], moments.mean[:, None]

        def times(vectors: Array) -> Array:
            vectors = vectors * factor
            terms = [backend.multiply(matrix.scatter.T, vectors)] if matrix.weight else []
            product = self.decay * total([*terms, *(_times(x, vectors) for x in self.pieces)])
            if not request.options.center:
                product += moments.weight * mean @ (mean.T @ vectors)
            return product * factor

        # Whatever is new lies along the latest rows, so the search starts there if they are known.
        search = backend.asarray(mixtures(d, seed=self.batches), backend.double)
        search = factor * _times(self.pieces[-1], factor * search) if self.pieces else times(search)
        known = self.images is not None and request.options.center and xp.all(factor == self.factor)
        images = self.images if known else times(self.vectors)
        operator, machine = Operator(times, d, backend, backend.double), machine_for(backend)
        affordable = machine.eigh_seconds(d) / (product_seconds(machine, d, width) + machine.step)
        steps = max(FEWEST_STEPS, int(affordable))
        found = _davidson(operator, self.vectors, images, search, scaling, request, steps)
        if not found:
            return None
        pairs, images = found
        if not request.options.center:  # `add` leaves out the mean's part in them
            images = None
        return pairs, self._replace(vectors=pairs.vectors, images=images, factor=factor)


def _times(rows: Array, vectors: Array) -> Array:
    """`rows.T @ rows @ vectors`"""
    multiply = backend_of(rows).multiply
    return multiply(rows.T, multiply(rows, vectors))


def _davidson(
    operator: Operator,
    basis: Array,
    images: Array,
    search: Array,
    scaling: Scaling,
    request: Request,
    most_steps: int,
) -> tuple[Eigenpairs, Array] | None:
    """From an orthonormal `basis` and its `images`: the pairs, and their images.

    Davidson's method adds the residuals to the basis. Unlike Lanczos, it can start from products
    that are known, and multiplies only for the pairs that still need it. `search` holds the random
    vectors. The answer is None if the pairs are too far from the basis.
    """
    backend, xp, first, width = operator.backend, operator.backend.xp, basis, basis.shape[1]
    tight = request._replace(tol=2 * request.contract.rtol)  # a residual alone then proves it
    for step in range(most_steps):
        values, rotation = eigh(symmetrized(basis.T @ images), backend)
        if (k := request.wanted(values, scaling)) >= width:
            return None
        full, watched = len(values) > RESTART[0] * width, min(k + 2 * OVERSAMPLING, len(values))
        count = max(watched, full * RESTART[1] * width)
        rotation = move(rotation[:, :count], backend, basis.dtype)
        values, vectors, products = values[:count], basis @ rotation, images @ rotation
        residuals = products - vectors * backend.asarray(values, vectors.dtype)
        lengths = to_host(xp.linalg.vector_norm(residuals, axis=0))

        errors, converged = ritz_errors(values, lengths, k, OVERSAMPLING, tight, backend)
        allowed = tight.allowed(values[:k]) / 2
        rising = values[k:] + REACH * lengths[k:] > values[k - 1] + allowed[-1]
        if converged and not rising.any() and step >= SEARCH_STEPS:
            # As many new directions as were searched for may be only some of those that tie.
            new = k - float(xp.sum((first.T @ vectors[:, :k]) ** 2))
            m = min(k + OVERSAMPLING, count)
            pairs = Eigenpairs.unchecked(scaling, values[:m], vectors[:, :m], errors[:m])
            return (pairs, products[:, :m]) if new < search.shape[1] - 1 else None

        unconverged = np.flatnonzero(np.append(lengths[:k] > allowed, rising))[:width]
        block = xp.take(residuals, backend.asarray(unconverged), axis=1)
        if step < SEARCH_STEPS or not len(unconverged):
            block = xp.concat([search, block], axis=1)
        basis, images = (vectors, products) if full else (basis, images)
        block = orthonormalize(block, backend, basis).vectors
        image = operator.times(block)
        search = image[:, : search.shape[1]] if step < SEARCH_STEPS else search
        basis, images = xp.concat([basis, block], axis=1), xp.concat([images, image], axis=1)
    return None
