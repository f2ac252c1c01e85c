"""Request: what a fit is asked for, and how many components that comes to."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._data.moments import Options, Scaling
from .contract import FLOAT32, FLOAT64, TIE, Contract
from .mle import most_likely_rank

OVERSAMPLING = 16  # pairs beyond those wanted, which set them apart from the rest of the spectrum
POLISHED_SHARE = 1 / 3  # of the side, past which it is quicker to polish the last pairs than these


class Request(NamedTuple):
    n_components: int | float | str | None
    options: Options
    tol: float | None = None
    random_state: Any = None
    contract: Contract = FLOAT64

    def for_results(self, single: bool) -> "Request":
        return self._replace(contract=FLOAT32 if single else FLOAT64)

    @property
    def k(self) -> int | None:
        """The number of components to find, if it is known in advance. That is at least one."""
        return max(1, self.n_components) if isinstance(self.n_components, int) else None

    @property
    def needs_all(self) -> bool:
        return self.n_components in (None, "mle")

    def k_of(self, side: int) -> int | None:
        return side if self.needs_all else self.k

    def check_shape(self, n: int, d: int) -> None:
        if not n:
            raise ValueError("PCA needs at least 2 rows to measure variance, but got 0 samples.")
        if self.k and self.k > min(n, d):
            raise ValueError(
                f"n_components={self.k} is more than min(n_samples={n}, n_features={d}). "
                f"Ask for at most {min(n, d)}."
            )
        if self.n_components == "mle" and n < d:
            raise ValueError(
                f"n_components='mle' needs at least as many rows as columns, but got {n} x {d}. "
                "Give a number of components or a fraction of the variance."
            )
        self.check_width(d)

    def check_width(self, d: int) -> None:
        if self.k and self.k > d:
            raise ValueError(f"n_components={self.k} is more than n_features={d}.")
        if (weights := self.options.feature_weight) and len(weights) != d:
            raise ValueError(f"feature_weight has {len(weights)} values, but X has {d} features.")
        if self.k and self.k > (weighted := d - len(self.options.unweighted)):
            raise ValueError(
                f"n_components={self.k} is more than the {weighted} features whose "
                "feature_weight is not zero."
            )

    def wanted(self, squares: Array, scaling: Scaling) -> int:
        """How many components to keep, given the leading squared singular values on the host.

        The answer is more than `len(squares)` if those do not hold enough of the variance.
        """
        if k := self.k:
            return k
        limit = scaling.most_components
        if self.n_components is None:
            return limit
        if self.n_components == "mle":
            return most_likely_rank(squares[:limit], scaling.moments.weight, self.contract)
        return min(self.count_for_fraction(squares, scaling.total), limit)

    def count_for_fraction(self, squares: Array, total: float) -> int:
        # A fraction next to 1 may never be passed, through rounding. Null axes cannot help.
        shares = squares[: self.contract.rank(squares)].cumsum() / total
        passed = shares > float(self.n_components or 1) + TIE * FLOAT64.eps  # by more than rounding
        return int((~passed).sum()) + 1

    def allowed(self, squares: Array, largest: Array = None) -> Array:
        """`Contract.allowed`, or what `tol` allows if that is more."""
        allowed = self.contract.allowed(squares, largest)
        return np.maximum(allowed, 2 * self.tol * squares) if self.tol else allowed

    def with_spare(self, k: int, side: int) -> int:
        """Pairs for a solver to pass on. Given all of them, the driver can polish just the last."""
        return side if self.needs_all or k > POLISHED_SHARE * side else min(side, k + OVERSAMPLING)

    def generator(self) -> Any:
        """The source of start vectors. It is on the host, so that every device gets the same."""
        if hasattr(self.random_state, "standard_normal"):
            return self.random_state
        return np.random.default_rng(self.random_state or 0)
