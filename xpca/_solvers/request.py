"""What a fit is asked for, and how many components that comes to.

`n_components` may be a count, a fraction of the variance, "mle" or None. Only a count is known
before the solver runs, so the solver asks again as it finds more eigenvalues.
"""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._data.centered import Centered
from .._data.moments import Options
from .._errors import TooFewRowsError
from .contract import FLOAT32, FLOAT64, TIE, Contract
from .mle import most_likely_rank


class Request(NamedTuple):
    n_components: int | float | str | None
    options: Options
    tol: float | None = None
    random_state: Any = None
    contract: Contract = FLOAT64

    def for_results(self, single: bool) -> "Request":
        """This request with the contract for float32 or float64 results, tightened to any `tol`."""
        contract = FLOAT32 if single else FLOAT64
        if self.tol:
            # An iteration goes on to `tol` itself, but a check in float64 can confirm only 1e-9.
            tol = max(self.tol, contract.eps, 1e-9)
            contract = Contract(min(contract.rtol, tol / 2), contract.eps, min(contract.angle, tol))
        return Request(self.n_components, self.options, self.tol, self.random_state, contract)

    @property
    def k(self) -> int | None:
        """The number of components to find, if it is known in advance. That is at least one."""
        return max(1, self.n_components) if isinstance(self.n_components, int) else None

    @property
    def needs_all(self) -> bool:
        return self.n_components in (None, "mle")

    def k_of(self, dimension: int) -> int | None:
        """Like `k`, but a request for every component becomes the matrix's `dimension`."""
        return dimension if self.needs_all else self.k

    def check_shape(self, n: int, d: int) -> None:
        if not n:
            raise TooFewRowsError(
                "PCA needs at least 2 rows to measure variance, but got 0 samples."
            )
        if self.k and self.k > min(n, d):
            # More rows would help a stream, unless the columns are too few as well.
            error = ValueError if self.k > d else TooFewRowsError
            raise error(
                f"n_components={self.k} is more than min(n_samples={n}, n_features={d}). "
                f"Ask for at most {min(n, d)}."
            )
        if self.n_components == "mle" and n < d:
            raise TooFewRowsError(
                f"n_components='mle' needs at least as many rows as columns, but got {n} x {d}. "
                "Give a number of components or a fraction of the variance."
            )
        if self.options.feature_weight:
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

    def needed(self, squares: Array, Z: Centered) -> int:
        """How many eigenvalues must meet the contract, given the leading ones on the host.

        The answer is more than `len(squares)` if those do not hold enough of the variance.
        """
        if not isinstance(self.n_components, float):
            return self.k or Z.most_components
        count = count_for_fraction(squares / (Z.total or 1.0), self.n_components, self.contract)
        return min(count, Z.most_components)

    def kept(self, squares: Array, Z: Centered) -> int:
        """How many of those the model keeps."""
        k = min(self.needed(squares, Z), len(squares))
        if self.n_components == "mle":
            return most_likely_rank(squares[:k], Z.moments.weight, self.contract)
        return k

    def generator(self) -> Any:
        """The source of start vectors. It is on the host, so that every device gets the same."""
        if hasattr(self.random_state, "standard_normal"):
            return self.random_state
        return np.random.default_rng(self.random_state or 0)


def count_for_fraction(shares: Array, fraction: float, contract: Contract) -> int:
    """The fewest leading `shares` whose sum passes `fraction` by more than their rounding.

    Null components cannot help. If the others never pass it, the answer is one more than they are.
    """
    sums = shares[: contract.rank(shares)].cumsum()
    return int((sums <= fraction + contract.eps + TIE * FLOAT64.eps).sum()) + 1
