"""The cost table: what each machine, kind of work and container takes.

Estimates only rank the routes, so a model machine will do.
"""

import math
from typing import NamedTuple

from ._backends import Backend

HALF, SINGLE, DOUBLE = 2, 4, 8  # precisions, as the bytes in a number; HALF means tensor cores


class Machine(NamedTuple):
    flops: tuple[float, float, float]  # a second in a large product, in each precision
    stream: float  # float32 elements a second that a thin product reads
    eigh: tuple[float, float, float]  # seconds for a side of 1: cubic, square and linear terms
    converting: float  # reads that a change of precision adds to a pass
    step: float  # fixed seconds in a pass or a Lanczos step
    affordable_side: int  # of a matrix worth forming on the chance that a loader's rows are many
    largest_eigh: float = math.inf

    def rate(self, precision: int) -> float:
        return self.flops[(HALF, SINGLE, DOUBLE).index(precision)]

    def eigh_seconds(self, side: float) -> float:
        cubic, square, linear = self.eigh
        return ((cubic * side + square) * side + linear) * side


class Costs(NamedTuple):
    """What a container's work takes, as multiples of a dense array's in memory."""

    read: float = 1.0
    multiply: float = 1.0  # by a few vectors
    scatter: float = 1.0
    by_columns: float = 1.0  # to read its transpose; infinite if the rows have no fixed order


# Machines. The CPU is two cores with OpenBLAS, and the GPU is an H100.
CPU = Machine(
    flops=(0, 1e11, 5e10),
    stream=2e9,
    eigh=(1.5e-10, 9e-8, 0),
    converting=1,
    step=2.5e-4,
    affordable_side=4096,
)
GPU = Machine(
    flops=(6e14, 5e13, 5e13),
    stream=6e11,
    eigh=(1.3e-12, 0, 1e-5),
    converting=4,
    step=8e-4,
    affordable_side=16_384,
    largest_eigh=23_000,  # cuSOLVER's fails on sides not much larger
)
TENSOR_CORES = (8, 0)  # the compute capability from which they take bfloat16
FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}  # those of the data centre cards
SLOW_FLOAT64 = 32  # times as long, or more, that the other cards take

# Work.
RESULT_MOVES = 4  # times that a thin product's result is written or read
ORTHOGONALIZING = 8  # operations for each entry of a Lanczos basis and vector of a block
QR_SLOWDOWN = 10  # of a blocked QR, against a symmetric product of the same rows
# How long an iteration takes is known only once it has begun. So it is tried only where, on the
# steepest spectrum, it would be this many times quicker: for a given k, and for a fraction.
ITERATION_MARGINS = (2, 8)

# Containers.
FILE_COSTS = Costs(read=8)  # measured on a cached HDF5 file
LOADER_READ = 100  # about that of decoding images; most networks are far dearer still
LIST_BY_COLUMNS = 3  # which are copied out of every batch
GAPS_READ = 2  # more, to fill or pick the values of a slab

# Sparse containers: measured times for a stored entry, beside those for a dense element.
SPARSE_READ = 6
SPARSE_FETCH = 3  # more, from a cached file
SPARSE_MULTIPLY = {"cpu": 12, "gpu": 125}
BREAK_EVEN_DENSITY = 0.03  # where a sparse-by-sparse scatter is as quick as a dense one
PANEL_COSTS = (0.15, 9)  # to make the panels, and to multiply by them
DENSIFYING_COST = 1.3
PANEL_WIDTH = 256  # columns of a dense panel that stays in cache
FEWEST_PANELS = 4  # with fewer, their triangle is most of the square


def machine_for(backend: Backend) -> Machine:
    if not backend.gpu:
        return CPU
    (half, single, double), capability = GPU.flops, backend.capability()
    if not capability or capability < TENSOR_CORES:
        half = 0
    if capability and capability not in FAST_FLOAT64:
        double /= SLOW_FLOAT64
    return GPU._replace(flops=(half, single, double))


def scatter_costs(density: float, d: int, gpu: bool) -> dict[str, float]:
    """The ways to form a sparse block's scatter, and their times beside a dense block's."""
    if gpu:  # cuSPARSE's sparse-by-sparse product fails, or gives zeros, past about 1e9 terms
        return {"dense": DENSIFYING_COST}
    costs = {"dense": 1.0, "sparse": (density / BREAK_EVEN_DENSITY) ** 2}
    if d >= FEWEST_PANELS * PANEL_WIDTH:
        costs["panels"] = PANEL_COSTS[0] + PANEL_COSTS[1] * density
    return {way: DENSIFYING_COST * cost for way, cost in costs.items()}


def sparse_costs(density: float, d: int, gpu: bool, stored: bool = False) -> Costs:
    read = SPARSE_READ + SPARSE_FETCH * stored
    multiply = SPARSE_MULTIPLY["gpu" if gpu else "cpu"]
    return Costs(read * density, multiply * density, min(scatter_costs(density, d, gpu).values()))
