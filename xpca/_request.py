"""Request: what a fit is asked for, and how many components that comes to."""

from dataclasses import dataclass
from typing import Any

from ._backends import HOST, Array
from ._contract import Contract
from ._mle import most_likely_rank
from ._scaling import Scaling


@dataclass(frozen=True)
class Request:
    n_components: int | float | str | None
    center: bool
    standardize: bool
    tol: float | None = None
    random_state: Any = None

    @property
    def k(self) -> int | None:
        """The number of components, if it is known in advance."""
        return self.n_components if isinstance(self.n_components, int) else None

    @property
    def needs_all(self) -> bool:
        return self.n_components in (None, "mle")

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

    def count(self, squares: Array, scaling: Scaling, contract: Contract) -> int:
        """How many components to keep, given the leading squared singular values on the host.

        The answer is more than `len(squares)` if those do not hold enough of the variance.
        """
        limit = min(scaling.moments.rows, scaling.norms.shape[0])
        if self.k:
            return self.k
        if self.n_components is None:
            return limit
        if self.n_components == "mle":
            return most_likely_rank(squares, scaling.moments.weight, contract)
        if not scaling.total:
            return 1
        # A fraction next to 1 may never be passed, through rounding. Null axes cannot help.
        useful = squares > contract.floor(abs(squares[0]) ** 0.5) ** 2
        short = HOST.xp.cumulative_sum(squares) / scaling.total <= self.n_components
        return min(int((short & useful).sum()) + 1, limit)

    def generator(self) -> Any:
        """The source of start vectors. It is on the host, so that every device gets the same."""
        if hasattr(self.random_state, "standard_normal"):
            return self.random_state
        return HOST.xp.random.default_rng(self.random_state or 0)
