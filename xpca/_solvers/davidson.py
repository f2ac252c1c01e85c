"""Refining eigenpairs that are nearly right, by adding their residuals to the basis (Davidson).

Unlike Lanczos, it can start from products that are known, and multiplies only for the pairs that
still need it.
"""

import numpy as np

from .._backends import Array, move, to_host
from .._data.moments import Scaling
from .eigenpairs import Eigenpairs
from .lanczos import Operator, ritz_errors
from .linalg import eigh, orthonormalize, symmetrized
from .request import SPARE, Request

# A direction that has grown large need not show in any residual. So random vectors go along for
# this many steps, to bring it out; and a rough value is taken to reach so many residuals higher.
SEARCH_STEPS, REACH = 3, 2
RESTART = (8, 3)  # times the first basis: the vectors at which it restarts, and those that it keeps


def refine(
    operator: Operator,
    basis: Array,
    images: Array,
    search: Array,
    scaling: Scaling,
    request: Request,
    most_steps: int,
) -> tuple[Eigenpairs, Array] | None:
    """From an orthonormal `basis` and its `images`: the pairs, and their images.

    None if they are too far from it. `search` holds the random vectors.
    """
    backend, xp, first, width = operator.backend, operator.backend.xp, basis, basis.shape[1]
    tight = request._replace(tol=2 * request.contract.rtol)  # a residual alone then proves it
    for step in range(most_steps):
        values, rotation = eigh(symmetrized(basis.T @ images), backend)
        if (k := request.wanted(values, scaling)) >= width:
            return None
        full, watched = len(values) > RESTART[0] * width, min(k + 2 * SPARE, len(values))
        count = max(watched, full * RESTART[1] * width)
        rotation = move(rotation[:, :count], backend, basis.dtype)
        values, vectors, products = values[:count], basis @ rotation, images @ rotation
        residuals = products - vectors * backend.asarray(values, vectors.dtype)
        lengths = to_host(xp.linalg.vector_norm(residuals, axis=0))

        errors, converged = ritz_errors(values, lengths, k, SPARE, tight, backend)
        allowed = tight.allowed(values[:k]) / 2
        rising = values[k:] + REACH * lengths[k:] > values[k - 1] + allowed[-1]
        if converged and not rising.any() and step >= SEARCH_STEPS:
            # As many new directions as were searched for may be only some of those that tie.
            new = k - float(xp.sum((first.T @ vectors[:, :k]) ** 2))
            m = min(k + SPARE, count)
            pairs = Eigenpairs.rough(scaling, values[:m], vectors[:, :m], errors[:m])
            return (pairs, products[:, :m]) if new < search.shape[1] - 1 else None

        rough = np.flatnonzero(np.append(lengths[:k] > allowed, rising))[:width]
        block = xp.take(residuals, backend.asarray(rough), axis=1)
        block = (
            xp.concat([search, block], axis=1) if step < SEARCH_STEPS or not len(rough) else block
        )
        basis, images = (vectors, products) if full else (basis, images)
        block = orthonormalize(block, backend, basis).vectors
        image = operator.times(block)
        search = image[:, : search.shape[1]] if step < SEARCH_STEPS else search
        basis, images = xp.concat([basis, block], axis=1), xp.concat([images, image], axis=1)
    return None
