"""The symmetric product `Z.T @ Z` over one triangle, for libraries that do not call syrk.

The columns are cut into panels. Each panel is multiplied only by the columns from its own onwards,
and the result is mirrored.
"""

import math
from collections.abc import Callable

from .base import Array, Backend


def by_panels(block: Array, product: Callable[[Array, Array], Array], backend: Backend) -> Array:
    """`block.T @ block` in double precision, given `product(a, b)` for `a.T @ b`."""
    n, d = block.shape
    # Work is counted in half-precision multiply-adds. A narrower panel would be bound by memory.
    if block.itemsize == 2:
        work, narrowest = n * d * d, 512
    else:
        work, narrowest = 16 * n * d * d, 256
    # Launching a panel takes as long as 2**36 of that work. Eight panels cover 56% of the square,
    # so more would gain little.
    panels = min(8, max(1, work // 2**36))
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
