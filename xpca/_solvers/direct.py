"""The direct route: form `S = Z.T @ Z`, find its eigenpairs, and bound what rounding did."""

from .._backends import Array, DType, backend_of
from .._data.centered import Centered
from .contract import EIGH_ROUNDING, NOISE_RTOL
from .deflation import solve_by_deflation
from .lanczos import all_pairs, leading_pairs, rayleigh_ritz
from .linalg import where_to_factor
from .request import Request
from .spectrum import SPARE, Spectrum
from .tolerance import Probes, Tolerance, discarded


def solve_in_float64(
    Z: Centered, request: Request, S: Array, error: Array, start: Array = None
) -> Spectrum:
    """Accept the pairs if the a priori bound covers them, which needs no second pass.

    `error` is as in `Moments`. An iteration may begin at the vectors in `start`. The solver
    and the product each take a share of the tolerance, and together may take 1.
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
    test, share, of_eigh = "proved", T.proved_error(error), T.eigh_error()
    # `eigh` seldom comes near its bound, and measuring its error is quicker than deflation.
    # Computing `V.T @ S @ V` may round as much as the product did, so `share` then counts twice
    # and must be under a half. A stream may have spent all of T on its products, so it deflates.
    if share < 1 / 2 < of_eigh and T.complete and Z.rows is not None:
        of_eigh = min(of_eigh, T.measured_eigh_error(S) + share)
    of_solver += of_eigh
    # The product's bound lets every rounding go one way, and is usually a thousandfold too high.
    # Probes show how much lower the error is, in a pass that is far thinner than deflation's.
    # If every pass waits for an upload, the thin one saves nothing, and is left out.
    # If `eigh` fell short, deflation can still start from S, which leaves the product a half.
    enough = 1 - of_solver if of_solver < 1 else 1 / 2
    if enough < share < 3000 and Z.rows is not None and not _uploads_again(Z):
        measured = max(probed_errors(Z, S, T.leading(T.k + SPARE), Z.backend.double, enough))
        if measured <= enough:
            test, share, error = "probed", measured, error * (measured / share)
    if share + of_solver <= 1:
        return Spectrum(values, V, test, share + of_solver)

    if not T.complete:
        T = Tolerance.of(Z, request, *all_pairs(S)[:2])
    return solve_by_deflation(Z, request, S, error, T)


def solve_in_low_precision(Z: Centered, request: Request, dtype: DType) -> Spectrum:
    """In float32 or on tensor cores, where no a priori bound is tight enough to use."""
    S = where_to_factor(Z.scatter(dtype)[0], Z.backend)
    values, V, _, of_solver = leading_pairs(S, Z, request)
    T = Tolerance.of(Z, request, values, V)
    T = T.leading(T.k + SPARE)
    adding, projected = Z.backend.adding_type(dtype), None
    if _uploads_again(Z):
        of_pairs, of_noise, projected = _both_tests_in_one_pass(Z, S, T, adding)
    else:
        of_pairs, of_noise = probed_errors(Z, S, T, dtype, 1 - of_solver)
    share = max(of_pairs, of_noise) + of_solver + T.eigh_error()
    if share <= 1 or of_noise > 1:  # only a better product can mend the noise
        return Spectrum(values, V, "probed", share)

    # The vectors may be good although the values are not, as their error enters only squared.
    # The test has shown how far the product may have ranked some other direction too low.
    hidden = of_pairs * T.t[-1] + EIGH_ROUNDING * values[0]
    return rayleigh_ritz(Z, request, T.vectors, adding, hidden, projected)


def probed_errors(
    Z: Centered, S: Array, T: Tolerance, dtype: DType, enough: float
) -> tuple[float, float]:
    """Freivalds's test of S, which was multiplied in `dtype`: for the pairs, and for the noise.

    A share of `enough` or less would be accepted.
    """
    probes = Probes.of(T)
    image = product_error(Z, S, probes.vectors, dtype)
    error, of_noise = probes.errors(image)
    # ‖F G‖ overstates ‖F‖ where F has many eigenvalues of one size. The root of ‖F F G‖ is up to
    # three times nearer, for one more pass, which is thinner than any other remedy for many pairs.
    if enough < error < 3 and of_noise <= 1 and T.k > 2 * SPARE:
        again = probes.following(image)
        error = again.errors(product_error(Z, S, again.vectors, dtype))[0] ** 0.5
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
