"""Which routes to try, and in what order: a pure function of the problem's shape.

It compares counts of operations, and knows only two things of a device: whether it has tensor
cores, and whether its float64 is fast. docs/method.md has these rules as a table.
"""

from functools import lru_cache
from typing import Literal, NamedTuple, Self

from .._backends import Backend, DType
from .._data.rows import Rows, Source
from .._data.sparse import scatter_work
from .lanczos import basis_limit
from .request import Request
from .spectrum import SPARE
from .svd import BLOCK_ROWS

COVARIANCE, GRAM, KRYLOV, FULL = "covariance_eigh", "gram_eigh", "krylov", "full"
LARGEST_GPU_EIGH = 23_000  # cuSOLVER's fails on dimensions not much larger
Precision = Literal["half", "single", "double"]  # "half" means tensor cores
Float64 = Literal["fast", "slow", "absent"]


class Problem(NamedTuple):
    n: int
    d: int
    k: int | None  # None for a fraction of the variance
    single: bool = True  # whether float32 products have a chance to meet the contract
    source: Source = "memory"
    density: float | None = None  # if it is sparse
    gpu: bool = False
    tensor_cores: bool = False
    float64: Float64 = "fast"
    to_rounding: bool = False  # whether `tol` is tighter than any test of a product can confirm

    @classmethod
    def of(cls, rows: Rows, request: Request) -> Self:
        backend, (n, d) = rows.backend, rows.shape
        # The last variance that a fraction f keeps may be as small as 1 - f of the mean one.
        fraction = request.n_components if isinstance(request.n_components, float) else 0
        float64: Float64 = "fast" if backend.has_fast_float64() else "slow"
        return cls(
            n,
            d,
            request.k_of(min(n, d)),
            rows.single and request.contract.rtol > 1e-5 and fraction <= 0.95,
            rows.source,
            rows.density,
            backend.gpu,
            backend.has_tensor_cores(),
            float64 if backend.has_float64 else "absent",
            not rows.single and (request.tol or 1) < 1e-9,
        )


class Route(NamedTuple):
    solver: str
    precision: Precision
    transposed: bool  # whether it works on `Z @ Z.T`
    dimension: int  # of the largest matrix that it factors
    memory: int  # its peak, in bytes
    width: int = 0  # of a Lanczos block
    most_steps: int | None = None  # of Lanczos, which are then as much work as the direct route


@lru_cache
def choose(problem: Problem, solver: str = "auto") -> tuple[Route, ...]:
    """The routes in order. Each is tried if the last was rejected, or does not fit in memory."""
    n, d = problem.n, problem.d
    direct = solver if solver in (COVARIANCE, GRAM) else COVARIANCE if n >= d else GRAM
    if problem.source == "loader":  # whose rows cannot be indexed
        direct = COVARIANCE
    dimension = d if direct == COVARIANCE else n
    products = [_direct(problem, direct, p) for p in precisions(problem, dimension)]
    iterations = _iterations(problem, products)
    full = _full(problem)

    if solver == FULL:
        return (full,)
    if problem.to_rounding:
        return *([] if solver in (COVARIANCE, GRAM) else iterations), full, *products
    if solver == "auto" and problem.float64 == "absent" and n * d <= 2**16:
        return (full,)  # on the host, which is quicker for a small table than testing a product
    if solver in (COVARIANCE, GRAM):
        return *products, full
    if n < d and direct == COVARIANCE:
        # The matrix of a wide loader would be larger than its rows, and QR holds those. So Lanczos
        # has no rival there, and no cap.
        return *(route._replace(most_steps=None) for route in iterations), full, *products
    others = [*products, full]
    if iterations and (solver == KRYLOV or _iteration_may_win(problem, iterations[0])):
        return *iterations, *others
    return *others, *iterations


def precisions(problem: Problem, dimension: int) -> list[Precision]:
    """Those in which to form a matrix of that dimension, from the lowest."""
    if problem.float64 == "absent":
        return ["single"]
    # "sent" rows are uploaded in each pass, and a float64 product needs one pass where the others
    # need two. The upload hides its time if float64 is fast, or if the matrix is small.
    is_sent = problem.source == "sent"
    if is_sent and (problem.float64 == "fast" or dimension < 256):
        return ["double"]
    # A GPU with fast float64 multiplies narrow rows as quickly as it reads them.
    if problem.gpu and problem.float64 == "fast" and dimension <= 128:
        return ["double"]
    # A product in low precision needs another pass to check it. That pays only if the product is
    # large, and it usually fails if many components are wanted.
    least = {"file": 768, "loader": None}.get(problem.source, 128)
    if least and problem.gpu:
        least = 1  # there, a float64 copy of the rows costs more than the check
    size = problem.n * problem.d
    if problem.gpu and problem.float64 == "fast":
        large = size > 2**22 or size * dimension > 2**30
    else:
        large = size > 2**18
    few = 4 * (problem.k or 1) <= dimension
    if not (problem.single and least and dimension >= least and large and few):
        return ["double"]
    # Tensor cores wait for memory until the matrix has some hundreds of columns, and for the bus
    # until it has some thousands.
    if problem.tensor_cores and problem.density is None and dimension >= (4096 if is_sent else 512):
        return ["half", "single", "double"]
    return ["single", "double"]


def dtype_for(precision: Precision, rows: Rows) -> DType:
    backend, xp = rows.backend, rows.backend.xp
    if precision != "half":
        return backend.float_type(single=precision == "single")
    # float16 rounds a float32 eight times less than bfloat16 does, if the values are in its range.
    return xp.bfloat16 if rows.input_eps == backend.eps(xp.bfloat16) else xp.float16


def matrix_memory(dimension: int, d: int, k: int | None) -> int:
    """The bytes to form a matrix and solve it. For many pairs, `eigh` needs a workspace too."""
    copies = 4 if 10 * (k or 1) <= dimension else 7
    return 8 * (copies * dimension**2 + (k or 1) * d)


def can_factor(dimension: int, backend: Backend) -> bool:
    return not (backend.gpu and dimension > LARGEST_GPU_EIGH)


def _direct(problem: Problem, solver: str, precision: Precision) -> Route:
    dimension = problem.d if solver == COVARIANCE else problem.n
    memory = matrix_memory(dimension, problem.d, problem.k)
    return Route(solver, precision, solver == GRAM, dimension, memory)


def _full(problem: Problem) -> Route:
    n, d = problem.n, problem.d
    transposed = n < d and problem.source != "loader"
    size = min(n, d) * (n if transposed else d)  # of a triangle
    memory = 8 * ((BLOCK_ROWS + 4) * size + (problem.k or 1) * d)
    return Route(FULL, "double", transposed, 0, memory)


def _iterations(problem: Problem, products: list[Route]) -> list[Route]:
    """Block Lanczos in each precision; none if its basis would fill the whole space."""
    n, d, k = problem.n, problem.d, problem.k or 1
    # A list is slow to read by columns, also if it is sent, and a loader cannot be.
    transposed = n < d and problem.source not in ("list", "sent", "loader")
    dimension, width = n if transposed else d, _width(problem)
    if k + SPARE + 3 * width > dimension or 3 * k > min(n, d) + SPARE:
        return []
    basis = min(dimension, basis_limit(k, width))
    available: list[Precision] = ["single", "double"] if problem.single else ["double"]
    if problem.float64 == "absent":
        available = ["single"]
    routes = []
    for precision in available:
        rival = products[0] if precision == "single" else products[-1]
        steps = int(_direct_work(problem, rival) / _step_work(problem, width, precision))
        size = 4 if precision == "single" else 8
        memory = 2 * size * basis * dimension + 8 * (4 * basis**2 + 3 * (k + SPARE) * d)
        routes.append(Route(KRYLOV, precision, transposed, basis, memory, width, max(steps, 2)))
    return routes


def _width(problem: Problem) -> int:
    """Of a Lanczos block. A narrow one needs fewer operations, and a wide one fewer passes."""
    if problem.source == "loader":  # a pass may run a network
        return min(2 * max(problem.k or 128, 32), problem.n) + 2 * SPARE
    k = problem.k or 32
    # Under 16 vectors, a product is no quicker. A sparse one takes as long as it has vectors.
    least = 32 if k > 24 and problem.density is None else 16
    return max(least, k // 64 * 16)


def _iteration_may_win(problem: Problem, route: Route) -> bool:
    """Whether its cap allows the steps that a spectrum like 1 / i needs, and the final pass."""
    vectors = 3 * (problem.k or 128) + SPARE
    return (route.most_steps or 0) >= (5 if problem.single else 8) + vectors / route.width


# Work is counted in the multiply-adds of a large float32 product.


def _direct_work(problem: Problem, route: Route) -> float:
    """One triangle of the product, its passes, and the eigenpairs of the matrix."""
    n, d, dimension = problem.n, problem.d, route.dimension
    product = n * d * dimension / 2 * _weight(problem, route.precision)
    if problem.density is not None and not route.transposed:
        product *= min(scatter_work(problem.density, d, problem.gpu).values())
    vectors = min(4 * (problem.k or dimension) + 128, 4 * dimension)
    passes = 1 + route.transposed + (route.precision != "double")  # to centre, and to check
    # A GPU without float64 leaves the matrix to the host, which is some hundred times slower.
    on_host = problem.gpu and problem.float64 == "absent"
    solving = vectors * dimension**2 * (200 if on_host else _weight(problem, "double"))
    return product + passes * _read_work(problem) + solving


def _step_work(problem: Problem, width: int, precision: Precision) -> float:
    """One pass, with two thin products."""
    entries: float = problem.n * problem.d
    if problem.density is not None:  # a sparse product is this much slower for each stored entry
        entries *= problem.density * (125 if problem.gpu else 12)
    reading = _read_work(problem) * (2 if precision == "double" else 1)
    return reading + 2 * width * entries * _weight(problem, precision)


def _read_work(problem: Problem) -> float:
    """A pass reads each stored entry, and has some fixed work: on a GPU, launches and waits."""
    each = {"memory": 25, "list": 25, "filled": 75, "file": 200, "loader": 2500, "sent": 5000}
    entries = problem.n * problem.d * (problem.density or 1)
    return entries * each[problem.source] + (2e10 if problem.gpu else 1e7)


def _weight(problem: Problem, precision: Precision) -> float:
    if precision == "double":
        return 32 if problem.float64 == "slow" else 2
    return 1 / 8 if precision == "half" else 1
