"""Stream: what an IncrementalPCA remembers of the batches that it has seen."""

from dataclasses import dataclass, replace

from ._backends import Array, Backend, backend_of
from ._moments import Moments


@dataclass(frozen=True)
class Stream:
    moments: Moments
    like: Array  # an empty array of the library, device and type that results take

    def merge(self, other: "Stream") -> "Stream":
        """Both streams, in the place and type of this one."""
        backend = self.moments.backend
        with backend.exact():
            return replace(self, moments=self.moments.merge(other.moments.to(backend)))

    def to(self, home: Backend, single: bool) -> "Stream":
        """This stream with its results on `home`, in float32 if `single`."""
        like = home.asarray([], home.xp.float32 if single else home.wide)
        return Stream(self.moments.to(home.open(like[None, :])[1]), like)

    @property
    def single(self) -> bool:
        return self.like.dtype == backend_of(self.like).xp.float32
