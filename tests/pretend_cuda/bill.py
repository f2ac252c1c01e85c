"""What the work would take on an H100, by its published rates."""

import math
import weakref
from collections import Counter
from dataclasses import dataclass, field

BYTES_PER_SECOND = 3e12
BUS_BYTES_PER_SECOND = 25e9
FLOPS = {"half": 700e12, "tf32": 350e12, "full": 60e12}  # float32 and float64 are alike
LAUNCH_SECONDS, SHORTEST_KERNEL, WAIT_SECONDS = 5e-6, 2e-6, 15e-6
# Times beside eigh's.
FACTORS = {"_linalg_eigh": 1, "_linalg_svd": 3, "linalg_qr": 0.3, "linalg_cholesky_ex": 0.05}
BATCHED_SIDE = 32  # above it, torch loops over a batch of matrices
BATCHED_QR_ROWS = 256  # up to which R alone has a batched kernel; Q has none
LOOPED_QR_SECONDS = 26e-6  # for each small matrix, as PyTorch's users have reported


@dataclass
class Bill:
    launches: int = 0
    waits: int = 0
    bytes: int = 0
    uploaded: int = 0  # bytes
    held: int = 0  # bytes on the card now
    host: float = 0.0  # the three clocks: launches queue up until the host waits
    device: float = 0.0
    bus: float = 0.0
    busy: Counter = field(default_factory=Counter)  # seconds by operation

    @property
    def seconds(self):
        return max(self.host, self.device)

    def launch(self, name, moved, seconds=0.0, kernels=1):
        seconds = max(seconds, moved / BYTES_PER_SECOND, SHORTEST_KERNEL)
        self.launches += kernels
        self.bytes += moved
        self.host += LAUNCH_SECONDS
        self.device = self.seconds + seconds
        self.busy[name] += seconds

    def wait(self, moved=0):
        self.waits += 1
        self.host = self.device = self.seconds + WAIT_SECONDS + moved / BUS_BYTES_PER_SECOND

    def upload_beside(self, size, after):
        """The time at which a copy on another stream ends."""
        self.uploaded += size
        self.busy["bus"] += size / BUS_BYTES_PER_SECOND
        self.bus = max(self.bus, self.host, after) + size / BUS_BYTES_PER_SECOND
        return self.bus

    def hold(self, storage):
        size = storage.nbytes()
        self.held += size
        weakref.finalize(storage, lambda: setattr(self, "held", self.held - size))

    def factor_on_host(self, shape):
        seconds = 1e-7 * math.prod(shape) * max(1, min(shape[-2:]) / 1000)  # about LAPACK's
        self.host += seconds
        self.busy["host factors"] += seconds


def factor_cost(name, shape, double, looped):
    """The seconds and the kernels. A batch of small matrices is one kernel, unless `looped`."""
    (long, side), count = sorted(shape[-2:], reverse=True), math.prod(shape[:-2])
    one = FACTORS[name] * (2e-4 + 12e-6 * side + 1e-12 * long * side**2) * (1 if double else 0.7)
    if side <= BATCHED_SIDE and not looped:
        return one * (1 + count / 100), 1
    each = LOOPED_QR_SECONDS if name == "linalg_qr" and side <= BATCHED_SIDE else one
    return one + each * (count - 1), count
