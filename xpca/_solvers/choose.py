"""Which routes to try, and in what order. The choice is a pure function of the problem's shape.

There are three kinds of route. A direct one forms `Z.T @ Z` or `Z @ Z.T` and finds its eigenpairs.
Block Lanczos forms no matrix, but reads the rows once in each step. QR and SVD are slow and sure.

The choice compares counts of operations, and never seconds. Of a device it knows only whether it is
a GPU, has tensor cores and has fast float64. docs/method.md has the rules as a table.
"""

from functools import lru_cache
from typing import Literal, NamedTuple, Self

from .._backends import Backend, DType
from .._data.rows import Rows, Source
from .._data.sparse import quickest_scatter
from .lanczos import basis_limit
from .request import Request
from .spectrum import SPARE
from .svd import BLOCK_ROWS

COVARIANCE, GRAM, KRYLOV, FULL = "covariance_eigh", "gram_eigh", "krylov", "full"
LARGEST_GPU_EIGH = 23_000  # cuSOLVER's `eigh` fails on matrices that are not much larger.
Precision = Literal["half", "single", "double"]  # "half" means tensor cores
Float64 = Literal["fast", "slow", "absent"]


class Problem(NamedTuple):
    """Everything that the choice of a route depends on."""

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
        # A fraction f may keep a variance as small as 1 - f times the mean one. Above f = 0.95, a
        # float32 product is unlikely to resolve that.
        fraction = request.n_components if isinstance(request.n_components, float) else 0
        float64: Float64 = "fast" if backend.has_fast_float64() else "slow"
        return cls(
            n=n,
            d=d,
            k=request.k_of(min(n, d)),
            single=rows.single and request.contract.rtol > 1e-5 and fraction <= 0.95,
            source=rows.source,
            density=rows.density,
            gpu=backend.gpu,
            tensor_cores=backend.has_tensor_cores(),
            float64=float64 if backend.has_float64 else "absent",
            to_rounding=not rows.single and (request.tol or 1) < 1e-9,
        )


class Route(NamedTuple):
    """One way to solve a problem: a solver, and the precision of its products."""

    solver: str
    precision: Precision
    transposed: bool  # whether it works on `Z @ Z.T`
    dimension: int  # of the largest matrix that it factors
    memory: int  # its peak, in bytes
    width: int = 0  # of a Lanczos block
    most_steps: int | None = None  # the Lanczos steps that are as much work as the direct route


@lru_cache
def choose(problem: Problem, solver: str = "auto") -> tuple[Route, ...]:
    """The routes in order. Each is tried if the last was rejected, or does not fit in memory."""
    n, d = problem.n, problem.d
    if problem.source == "loader":
        direct = COVARIANCE  # The Gram matrix needs the rows by index, and a loader has no index.
    elif solver in (COVARIANCE, GRAM):
        direct = solver
    else:
        direct = COVARIANCE if n >= d else GRAM
    dimension = d if direct == COVARIANCE else n
    products = [_direct(problem, direct, p) for p in precisions(problem, dimension)]
    iterations = _iterations(problem, products)
    full = _full(problem)

    if solver == FULL:
        return (full,)
    if solver in (COVARIANCE, GRAM):
        return (full, *products) if problem.to_rounding else (*products, full)
    if problem.to_rounding:
        return *iterations, full, *products
    if solver == "auto" and problem.float64 == "absent" and n * d <= 2**16:
        # QR then runs on the host, which for a small table is quicker than testing a product.
        return (full,)
    if n < d and direct == COVARIANCE:
        # This is a wide loader. Its d x d matrix would be larger than the data, and QR stores all
        # the data. Only Lanczos saves memory, so it may take as many steps as it needs.
        return *(route._replace(most_steps=None) for route in iterations), full, *products
    if iterations and (solver == KRYLOV or _iteration_may_win(problem, iterations[0])):
        return *iterations, *products, full
    return *products, full, *iterations


def precisions(problem: Problem, dimension: int) -> list[Precision]:
    """The precisions in which to try forming a matrix of that dimension, from the lowest."""
    if problem.float64 == "absent":
        return ["single"]
    if not (problem.single and _low_precision_pays(problem, dimension)):
        return ["double"]
    # Under 512 columns the product is bound by the card's memory, so half precision gains nothing.
    # If the rows are uploaded in each pass, it is bound by the upload until 4,096.
    least = 4096 if problem.source == "sent" else 512
    if problem.tensor_cores and problem.density is None and dimension >= least:
        return ["half", "single", "double"]
    return ["single", "double"]


def _low_precision_pays(problem: Problem, dimension: int) -> bool:
    """Whether a product in low precision saves more than the second pass that must test it."""
    if problem.source == "loader":
        return False  # A second pass may run a whole network again.
    if 4 * (problem.k or 1) > dimension:
        return False  # The test usually fails when many components are wanted.
    # Each pass uploads "sent" rows again. That hides the time of a float64 product, if float64 is
    # fast or the matrix is small.
    if problem.source == "sent" and (problem.float64 == "fast" or dimension < 256):
        return False

    size = problem.n * problem.d
    if problem.gpu and problem.float64 == "fast":
        # A float64 copy of the rows costs more than the test, once the work outweighs its launches.
        return size > 2**22 or size * dimension > 2**30
    if problem.gpu:
        return size > 2**18
    # The product's work for each entry grows with the dimension, and that of a pass does not.
    return size > 2**18 and dimension >= (768 if problem.source == "file" else 128)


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
    triangle = min(n, d) * (n if transposed else d)  # the entries of the factor R
    memory = 8 * ((BLOCK_ROWS + 4) * triangle + (problem.k or 1) * d)
    return Route(FULL, "double", transposed, dimension=0, memory=memory)


def _iterations(problem: Problem, products: list[Route]) -> list[Route]:
    """A block Lanczos route for each precision, unless its basis would fill the whole space."""
    n, d, k = problem.n, problem.d, problem.k or 1
    # The transpose is read by columns. That is slow for a list of batches or for rows that are
    # uploaded, and impossible for a loader.
    transposed = n < d and problem.source not in ("list", "sent", "loader")
    dimension = n if transposed else d
    width = _block_width(problem)
    # The basis needs room for the pairs and three blocks, and takes about 3 k vectors to converge.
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
        itemsize = 4 if precision == "single" else 8
        memory = 2 * itemsize * basis * dimension + 8 * (4 * basis**2 + 3 * (k + SPARE) * d)
        routes.append(Route(KRYLOV, precision, transposed, basis, memory, width, max(steps, 2)))
    return routes


def _block_width(problem: Problem) -> int:
    """The vectors in a Lanczos block. Fewer need fewer operations, and more need fewer passes."""
    if problem.source == "loader":  # a pass may run a network
        return min(2 * max(problem.k or 128, 32), problem.n) + 2 * SPARE
    k = problem.k or 32
    # A dense product with fewer than 16 vectors is no quicker than one with 16. A sparse product's
    # time grows with each vector, so its block stays narrow.
    least = 32 if k > 24 and problem.density is None else 16
    return max(least, k // 64 * 16)


def _iteration_may_win(problem: Problem, route: Route) -> bool:
    """Whether Lanczos is allowed the steps that it needs when eigenvalue i is about 1 / i."""
    vectors = 3 * (problem.k or 128) + SPARE
    further_steps = 5 if problem.single else 8  # to reach the tolerance, and for the final pass
    return (route.most_steps or 0) >= vectors / route.width + further_steps


# The functions below count work in units of one multiply-add of a large float32 product.


def _direct_work(problem: Problem, route: Route) -> float:
    """The work to form one triangle of the product, read the rows, and find the eigenpairs."""
    n, d, dimension = problem.n, problem.d, route.dimension
    product = n * d * dimension / 2 * _relative_cost(problem, route.precision)
    if problem.density is not None and not route.transposed:
        product *= quickest_scatter(problem.density, problem.gpu)[1]
    # Solving costs about as much as multiplying the matrix by so many vectors: those of Lanczos for
    # a few pairs, or the equal of `eigh` for many.
    vectors = min(4 * (problem.k or dimension) + 128, 4 * dimension)
    passes = 1
    if route.transposed:
        passes += 1  # The mean must be known before the product.
    if route.precision != "double":
        passes += 1  # The product must be tested.
    # A GPU without float64 leaves the matrix to the host, which is some hundred times slower.
    on_host = problem.gpu and problem.float64 == "absent"
    solving = vectors * dimension**2 * (200 if on_host else _relative_cost(problem, "double"))
    return product + passes * _read_work(problem) + solving


def _step_work(problem: Problem, width: int, precision: Precision) -> float:
    """The work of one Lanczos step, which is a pass over the rows with two thin products."""
    entries: float = problem.n * problem.d
    if problem.density is not None:  # a sparse product is this much slower for each stored entry
        entries *= problem.density * (125 if problem.gpu else 12)
    reading = _read_work(problem) * (2 if precision == "double" else 1)
    return reading + 2 * width * entries * _relative_cost(problem, precision)


def _read_work(problem: Problem) -> float:
    """A pass reads each stored entry and has a fixed cost, which on a GPU is synchronization."""
    # Fetching one entry from each source takes about as long as so many multiply-adds.
    each = {"memory": 25, "list": 25, "filled": 75, "file": 200, "loader": 2500, "sent": 5000}
    entries = problem.n * problem.d * (problem.density or 1)
    return entries * each[problem.source] + (2e10 if problem.gpu else 1e7)


def _relative_cost(problem: Problem, precision: Precision) -> float:
    """The cost of a multiply-add in that precision, where float32 costs 1."""
    if precision == "double":
        return 32 if problem.float64 == "slow" else 2
    return 1 / 8 if precision == "half" else 1
