"""A symmetric product over one triangle, for libraries that do not call syrk."""

import math
from collections.abc import Callable

from .base import Array, Backend

MOST_PANELS = 8  # with so many, the triangle is 56% of the square
NARROWEST_PANELS = (256, 512)  # in full and half precision; narrower ones wait for memory
PANEL_WORK = 2**36  # half-precision products that take a GPU as long as launching a panel does
FULL_PRECISION_WORK = 16  # half-precision products that take as long as one in full precision


def by_panels(block: Array, product: Callable[[Array, Array], Array], backend: Backend) -> Array:
    """`block.T @ block` in double precision, given `product(a, b)` for `a.T @ b`."""
    (n, d), half = block.shape, block.itemsize == 2
    work, narrowest = n * d * d * (1 if half else FULL_PRECISION_WORK), NARROWEST_PANELS[half]
    panels = min(MOST_PANELS, max(1, work // PANEL_WORK))
    width = narrowest * math.ceil(d / panels / narrowest)
    if d <= width:
        return backend.cast(product(block, block), backend.double)
    scatter = backend.xp.empty((d, d), dtype=backend.double, device=backend.device)
    for left in range(0, d, width):
        right = left + width
        panel = product(block[:, left:right], block[:, left:])
        scatter[left:right, left:] = panel
        scatter[right:, left:right] = panel[:, width:].T
    return scatter
