"""A symmetric product over one triangle, for libraries that do not call syrk."""

from collections.abc import Callable

from .base import Array, Backend

PANELS = 8  # with so many, the triangle is 56% of the square
NARROWEST_PANEL = 256  # a narrower product leaves a GPU waiting for memory


def by_panels(block: Array, product: Callable[[Array, Array], Array], backend: Backend) -> Array:
    """`block.T @ block` in the widest type, given `product(a, b)` for `a.T @ b`."""
    d = block.shape[1]
    width = NARROWEST_PANEL * max(1, round(d / PANELS / NARROWEST_PANEL))
    if d <= width:
        return backend.cast(product(block, block), backend.widest)
    scatter = backend.xp.empty((d, d), dtype=backend.widest, device=backend.device)
    for left in range(0, d, width):
        right = left + width
        panel = product(block[:, left:right], block[:, left:])
        scatter[left:right, left:] = panel
        scatter[right:, left:right] = panel[:, width:].T
    return scatter
