"""The direct route: form `S = Z.T @ Z`, find its eigenpairs, and bound what rounding did.

Two things round: the product, and the eigensolver. Each takes a share of the tolerance T, named
`of_product` and `of_solver`, and the pairs are accepted if the shares add up to at most 1.

A stream's Z has no `rows`, so nothing can be measured against them. Its products were tested as
they came, and it passes an `error` of zero.
"""

from .._backends import Array, DType, backend_of
from .._data.centered import Centered
from .contract import EIGH_ROUNDING, NOISE_RTOL
from .deflation import solve_by_deflation
from .eigenpairs import all_pairs, leading_pairs
from .linalg import where_to_factor
from .request import Request
from .ritz import rayleigh_ritz
from .spectrum import SPARE, Spectrum
from .tolerance import Probes, Tolerance, discarded


def solve_in_float64(
    Z: Centered, request: Request, S: Array, error: Array, start: Array = None
) -> Spectrum:
    """Accept the pairs if the a priori bound covers them, which needs no second pass.

    `error` bounds the rounding of S, as `Moments.error` does. An iteration may begin at the vectors
    in `start`.
    """
    S = where_to_factor(S, Z.backend)
    values, V, _, of_solver = leading_pairs(S, Z, request, start)

    # Usually the norm of E is within the least tolerance, and T need not be worked out.
    k = min(request.needed(values, Z), len(values))
    norm = float(Z.backend.xp.sum(error)) + EIGH_ROUNDING * float(values[0])
    least = 2 * request.contract.rtol * float(values[k - 1])
    if k < Z.most_components:
        least = min(least, NOISE_RTOL * discarded(Z, values, k) / (k + 1))
    if 0 < norm <= (1 - of_solver) * least:
        return Spectrum(values, V, "proved", norm / least + of_solver)

    T = Tolerance.of(Z, request, values, V)
    test, of_product, of_eigh = "proved", T.proved_error(error), T.eigh_error()
    # `eigh` seldom comes near its bound, and measuring its error is quicker than deflation. The
    # measurement may round as much as the product did, so the product's share then counts twice. A
    # stream may have spent all of T on its products, so it goes on to deflate.
    if of_eigh > 1 / 2 and of_product < 1 / 2 and T.complete and Z.rows is not None:
        of_eigh = min(of_eigh, T.measured_eigh_error(S) + of_product)
    of_solver += of_eigh

    # If `eigh` fell short, deflation can still start from S, provided that the product takes at
    # most half of the tolerance.
    enough = 1 - of_solver if of_solver < 1 else 1 / 2
    # The product's bound lets every rounding go one way, and is usually about a thousandfold too
    # high. So up to a few times that, probes may accept it, in a pass that is far thinner than
    # deflation's. That saves nothing if each pass uploads the rows.
    can_probe = Z.rows is not None and not _uploads_again(Z)
    if can_probe and enough < of_product < 3000:
        leading = T.leading(T.k + SPARE)
        measured = max(probed_errors(Z, S, leading, Z.backend.double, enough, most_passes=3))
        if measured <= enough:
            error = error * (measured / of_product)
            test, of_product = "probed", measured
    if of_product + of_solver <= 1:
        return Spectrum(values, V, test, of_product + of_solver)

    if not T.complete:
        T = Tolerance.of(Z, request, *all_pairs(S)[:2])
    return solve_by_deflation(Z, request, S, error, T)


def solve_in_low_precision(Z: Centered, request: Request, dtype: DType) -> Spectrum:
    """Multiply in float32 or on tensor cores, and test the product against the rows.

    No a priori bound is tight enough in these precisions.
    """
    S = where_to_factor(Z.scatter(dtype)[0], Z.backend)
    values, V, _, of_solver = leading_pairs(S, Z, request)
    T = Tolerance.of(Z, request, values, V)
    T = T.leading(T.k + SPARE)
    adding, projected = Z.backend.adding_type(dtype), None
    if _uploads_again(Z):
        of_pairs, of_noise, projected = _both_tests_in_one_pass(Z, S, T, adding)
    else:
        # If the probes fail, Rayleigh-Ritz below takes one wider pass, so a third saves little.
        of_pairs, of_noise = probed_errors(Z, S, T, dtype, 1 - of_solver, most_passes=2)
    share = max(of_pairs, of_noise) + of_solver + T.eigh_error()
    if share <= 1 or of_noise > 1:  # Only a better product can mend the discarded variance.
        return Spectrum(values, V, "probed", share)

    # The vectors may be good although the values are not, as their error enters only squared.
    # By the test's result, an eigenvalue outside V may exceed its computed value by `hidden`.
    hidden = of_pairs * T.t[-1] + EIGH_ROUNDING * values[0]
    return rayleigh_ritz(Z, request, T.vectors, adding, hidden, projected)


def probed_errors(
    Z: Centered, S: Array, T: Tolerance, dtype: DType, enough: float, most_passes: int
) -> tuple[float, float]:
    """Freivalds's test of S, which was multiplied in `dtype`.

    It returns the error of the pairs and that of the discarded variance. An error of at most
    `enough` would be accepted, so no pass is spent on lowering it further.
    """
    probes = Probes.of(T)
    image = product_error(Z, S, probes.vectors, dtype)
    error, of_noise = probes.errors(image)
    # The estimate ‖F G‖ is too high where the error is spread over many directions. After j passes,
    # power iteration gives the j-th root of ‖F**j G‖, which falls towards ‖F‖ as j grows. For many
    # pairs, a thin pass takes less time than any other remedy.
    worth_iterating = error < 3 and of_noise <= 1 and T.k > 2 * SPARE
    passes = 1
    while worth_iterating and error > enough and passes < most_passes:
        probes = probes.following(image)
        image = product_error(Z, S, probes.vectors, dtype)
        passes += 1
        error = probes.errors(image)[0] ** (1 / passes)
    return error, of_noise


def product_error(Z: Centered, S: Array, probes: Array, dtype: DType) -> Array:
    """`E @ probes`, where S was multiplied in `dtype`."""
    assert Z.rows is not None
    # Tensor cores may check their own product only if the rows came in half precision.
    if dtype != Z.rows.stored_type:
        dtype = Z.backend.adding_type(dtype)
    return Z.project(probes, Z.rows.product_type(dtype), gram=False)[1] - S @ probes


def _uploads_again(Z: Centered) -> bool:
    """Whether each pass uploads the rows, and so takes as long for many vectors as for a few."""
    return Z.rows is not None and Z.rows.source == "sent"


def _both_tests_in_one_pass(
    Z: Centered, S: Array, T: Tolerance, dtype: DType
) -> tuple[float, float, tuple[Array, Array]]:
    """The two results of Freivalds's test, and the pass that Rayleigh-Ritz needs if that fails."""
    assert Z.rows is not None
    probes, m = Probes.of(T), T.vectors.shape[1]
    both = backend_of(S).xp.concat([T.vectors, probes.vectors], axis=1)
    H, W = Z.project(both, Z.rows.product_type(dtype))
    return *probes.errors(W[:, m:] - S @ probes.vectors), (H[:m, :m], W[:, :m])
