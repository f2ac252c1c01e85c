"""Stream: what an IncrementalPCA remembers of the batches that it has seen."""

from dataclasses import dataclass, replace

from ._backends import Array, Backend
from ._moments import Moments


@dataclass(frozen=True)
class Stream:
    moments: Moments
    single: bool  # whether results are float32
    like: Array  # an empty array of the user's library and device

    def merge(self, other: "Stream") -> "Stream":
        """Both streams, in the place and type of this one."""
        backend = self.moments.backend
        with backend.exact():
            return replace(self, moments=self.moments.merge(other.moments.to(backend)))

    def to(self, home: Backend) -> "Stream":
        single = self.single or home.wide == home.xp.float32
        return Stream(self.moments.to(home.worker()), single, home.empty)
