"""How long block Lanczos will take: at best before it starts, and then from the values it finds."""

import math
from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._costs import ITERATION_MARGINS, ORTHOGONALIZING, SINGLE, Machine
from .._data.moments import Scaling
from .request import OVERSAMPLING, Request

BLOCKS_HELD = 8  # beside 2k vectors, before a restart
SETTLED_SHARE = 1 / 6  # of a young basis's values, that are near their eigenvalues already
OVERRUN = 1.5  # times the steps so far, that an iteration which is late is expected to take
EDGE_FLATTENING = 1.5  # a slow decay means a bulk of noise, whose edge is flatter: by this power
DECAYS = np.geomspace(0.01, 4, 32)  # the powers of 1 / i to choose from: noise, up to steep


class LanczosCost(NamedTuple):
    machine: Machine
    side: int
    width: int  # of a block
    product: float  # seconds to multiply one
    checks_each: bool  # whether the pairs are tested after each step, or only when they are due

    def basis_limit(self, k: int) -> int:
        """Vectors held before a restart."""
        return 2 * k + BLOCKS_HELD * max(self.width, OVERSAMPLING)

    def step_seconds(self, held: float) -> float:
        operations = ORTHOGONALIZING * self.side * held * self.width
        return self.product + self.machine.step + operations / self.machine.rate(SINGLE)

    def seconds(self, k: int, steps: float) -> float:
        """A check is an eigh of the basis. One is due at the end, and each time that it fills."""
        vectors, limit = steps * self.width, self.basis_limit(k)
        held = min(vectors, limit)
        # Of checks made at every step, most are of a smaller basis.
        checks = steps / 3 if self.checks_each else 1 + vectors / limit
        return steps * self.step_seconds(held / 2) + checks * self.machine.eigh_seconds(held)

    def next_check(self, steps: int, needed: float, held: int) -> int:
        """If not at once, then at the forecast; and after that, when a check's time has passed."""
        if self.checks_each:
            return steps + 1
        cost = self.machine.eigh_seconds(held + self.width) / self.step_seconds(held)
        return math.ceil(max(needed, min(steps + cost, OVERRUN * steps)))

    def seconds_left(self, k: int, steps: int, needed: float) -> float:
        return self.seconds(k, max(needed, OVERRUN * steps)) - self.seconds(k, steps)

    def steps(self, k: int, rtol: float, decay: float) -> float:
        """To reach the k-th value, and then Chebyshev's rate for its gap to two blocks further."""
        ratio = (1 + 2 * self.width / k) ** decay
        return 1 + k / self.width + math.log(1 / rtol) / (2 * math.acosh(ratio**0.5))

    def worth(self, k: int | None, rtol: float) -> float:
        """The seconds that another method must take, for this one to be worth a try."""
        steps = ITERATION_MARGINS[k is None] * self.steps(k or OVERSAMPLING, rtol, DECAYS[-1])
        return self.seconds(k or OVERSAMPLING, steps)


def extrapolate(values: Array, side: int, scaling: Scaling, request: Request) -> tuple[int, float]:
    """How many values are wanted, and the power of 1 / i by which they decay.

    Past the settled Ritz values, the spectrum is taken for the power law that holds the rest of
    the total.
    """
    settled = min(max(1, int(SETTLED_SHARE * len(values))), request.k or side)
    last, rest = values[settled - 1], scaling.total - values[:settled].sum()
    first, end = (settled + 0.5) / settled, (side + 0.5) / settled
    sums = last * settled * (end ** (1 - DECAYS) - first ** (1 - DECAYS)) / (1 - DECAYS)
    decay = float(np.interp(-rest, -sums, DECAYS))
    at_edge = min(decay, decay**EDGE_FLATTENING)
    if k := request.k_of(side):
        return k, at_edge
    tail = last * (np.arange(settled + 1, side + 1) / settled) ** -decay
    guess = request.wanted(np.concat([values[:settled], tail]), scaling)
    found = request.wanted(values, scaling)  # too many, if anything, as Ritz values are too small
    return found if found <= len(values) else max(guess, len(values)), at_edge
