"""Anderson's acceleration of a fixed-point iteration x <- f(x) (Walker and Ni, 2011).

The next point is a combination of the last few images f(x), whose weights sum to 1 and make the
same combination of their residuals f(x) - x as short as it can be.
"""

import numpy as np

from .._backends import Array, backend_of, to_host


class Anderson:
    def __init__(self) -> None:
        self._images: list[Array] = []
        self._residuals: list[Array] = []

    def next(self, point: Array, image: Array) -> Array:
        """The combination of the latest images whose residuals come nearest to cancelling."""
        backend, xp = backend_of(point), backend_of(point).xp
        # Eight past steps are kept. More gain little, and each takes two copies of the point.
        self._images = [*self._images[-8:], image]
        self._residuals = [*self._residuals[-8:], xp.reshape(image - point, (-1,))]
        residuals = xp.stack(self._residuals)
        gram = to_host(residuals @ residuals.T).astype(float)
        squares = gram.diagonal()
        # If the residual has grown to twice its best length, the past steps are no guide.
        if not squares.all() or squares[-1] > 4 * squares.min():
            del self._images[:-1], self._residuals[:-1]
            return image
        # The residuals are scaled to unit length, since they shrink by orders of magnitude.
        inverse = squares**-0.5
        ridge = len(gram) * backend.eps(point.dtype) * np.eye(len(gram))
        weights = inverse * np.linalg.solve(gram * inverse * inverse[:, None] + ridge, inverse)
        pairs = zip((weights / weights.sum()).tolist(), self._images, strict=True)
        step = image - point + sum(weight * (past - image) for weight, past in pairs)
        # A step against the plain one heads for a fixed point that repels. So go the other way.
        return point + xp.where(xp.sum(step * (image - point)) < 0, -step, step)
