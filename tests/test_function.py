"""`xpca.pca`, against a complex128 SVD of each item, `PCA`, and finite differences."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca import PCA, pca
from xpca._backends import HOST, tracing
from xpca._function import chunks, solvers

from .backends import PLACES, assert_beside, to_numpy
from .reference import bound, with_spectrum

pytestmark = pytest.mark.views  # `pca` moves CPU arrays to NumPy by a route of its own


def batch(rng, n, d, items=3, values=None, mean=1.0):
    values = 1 / np.arange(1, min(n - 1, d) + 1) if values is None else values
    return np.stack([with_spectrum(rng, n, d, values, mean) for _ in range(items)])


def ragged(X, lengths):
    """`X` padded with NaN beyond these lengths, and its mask."""
    mask = np.arange(X.shape[1]) < np.array(lengths)[:, None]
    return np.where(mask[..., None], X, np.nan), mask


def on_host(found):
    return type(found)(*map(to_numpy, found))


def distinct(rows, weights):
    """Where each distinct row first is, and its whole weight. LAPACK rounds badly on repeats."""
    seen = {}
    which = [seen.setdefault(row.tobytes(), i) for i, row in enumerate(rows)]
    first = list(seen.values())
    return first, np.bincount(which, weights)[first]


def assert_accurate(found, X, sample_weight=None, center=True, standardize=False):
    """Every field of every item is right, and the singular values meet the contract."""
    found, weights = on_host(found), 1.0 if sample_weight is None else sample_weight
    weights = np.broadcast_to(weights, X.shape[:-1]).astype(float)
    for at in np.ndindex(X.shape[:-2]):
        scores, axes, variances, ratios, mean, scale = (field[at] for field in found)
        real, k, counts = variances.dtype, len(variances), weights[at] > 0
        first, w = distinct(X[at][counts], weights[at][counts])
        rows, limits = X[at][counts][first].astype(complex), np.finfo(real)
        size = abs(rows).max(axis=0 if standardize else None)
        unit = 2.0 ** np.frexp(size)[1]
        centered = rows / unit - rows[0] / unit
        for _ in range(2):
            centered = centered - w @ centered / w.sum()
        spread = np.sqrt(w @ abs(centered) ** 2 / (w.sum() - 1))
        Z, expected_scale = centered if center else rows / unit, 1.0
        assert_allclose(mean / unit, (rows / unit - Z)[0], atol=20 * limits.eps)
        if standardize:
            expected_scale = np.where(spread > 0, spread * unit, 1)
            Z, unit = Z * (unit / expected_scale), 1.0
        assert_allclose(scale, expected_scale, rtol=100 * limits.eps)

        weighted = Z * np.sqrt(w / (w.sum() - 1))[:, None]
        reference = np.append(np.linalg.svd(weighted, compute_uv=False), np.zeros(k))
        allowed, total = bound(reference, real)[:k], np.linalg.norm(reference)
        measures = [
            np.sqrt(ratios.astype(float)) * total,
            np.linalg.norm(weighted @ axes.conj().T, axis=0),
        ]
        if limits.tiny**0.4 < unit < limits.max**0.4:  # beyond, the type cannot hold a variance
            measures.append(np.sqrt(variances.astype(float)) / unit)
        for values in measures:
            assert (abs(values - reference[:k]) <= allowed).all()
        products = axes.astype(complex) @ axes.conj().T
        assert abs(products - np.eye(k)).max() <= 100 * limits.eps
        # A score is a sum of d terms, whose rounding is relative to the length of the row.
        tolerance = (100 + Z.shape[1] ** 0.5) * limits.eps * np.linalg.norm(Z, axis=1).max()
        assert abs(scores[counts][first] / unit - Z @ axes.conj().T).max() <= tolerance


def check(place, X, k, sample_weight=None, run=pca, **options):
    given, weights = place(X), None if sample_weight is None else place(sample_weight)
    found = run(given, k, sample_weight=weights, **options)
    for field in found:
        assert_beside(field, given)
    assert_array_equal(to_numpy(given), X)
    assert_accurate(found, X, sample_weight, **options)
    return on_host(found)


def hard_cases(dtype, reach=0.9):
    """Name: (X, k, options). Magnitudes go up to the largest number to the power `reach`."""
    rng, huge = np.random.default_rng(1), float(np.finfo(dtype).max) ** reach
    plain, steep = batch(rng, 40, 6), np.logspace(0, -18, 6)
    padded, mask = ragged(plain, [40, 3, 17])
    mixed = plain * [huge, 1, 1 / huge, 1, 0, 1e-3] + [0, 1e4, 0, 0, 0.1, 7]
    outlier = batch(rng, 3000, 6, 1)
    outlier[:, 0] += 1e4
    outlier[..., 5] = outlier[..., 0]
    cases = {
        "large mean": (plain + 1e5, 6, {}),
        "huge and tiny": (plain * np.array([huge, 1 / huge, 1])[:, None, None], 6, {}),
        "steep": (batch(rng, 40, 6, values=steep), 6, {}),
        "steep and wide": (batch(rng, 8, 50, values=steep), 8, {}),
        "constant": (plain * 0 + 0.1, 6, {}),
        "mixed units": (mixed, 6, {"standardize": True}),
        "uncentred": (mixed, 6, {"standardize": True, "center": False}),
        "ragged": (padded + 1e4, 6, {"sample_weight": mask * rng.uniform(1, 3, 40).astype("f4")}),
        "huge padding": (np.nan_to_num(padded / huge, nan=huge), 6, {"sample_weight": mask}),
        "first row far out": (outlier, 6, {}),
        "sorted one-hot": (np.repeat(np.eye(3), [9000, 7000, 4000], axis=0) + 0.1, 3, {}),
    }
    if np.dtype(dtype) == np.float32:  # in float64 the reference itself misses the contract here
        cases["wide blocks of ones"] = np.kron(np.eye(4)[np.arange(9) % 4], np.ones(5000)), 9, {}
    return {name: (X.astype(dtype), *rest) for name, (X, *rest) in cases.items()}


# Eager calls, on every back end

# JAX compiles each operation for each new shape, so the tests with the most shapes leave it out.
many_shapes = pytest.mark.places(where=lambda place: place.module != "jax")


@pytest.mark.shared_out("dtype")
@pytest.mark.parametrize(
    "options", [{}, {"center": False}, {"standardize": True}, {"weighted": True}], ids=str
)
@pytest.mark.parametrize(("n", "d", "k"), [(30, 5, None), (8, 20, 4), (130, 150, 2)])
@many_shapes
def test_each_item_gets_what_the_estimator_gives(place, dtype, rng, n, d, k, options):
    X, options = batch(rng, n, d, 2).astype(dtype), dict(options)
    weights = rng.integers(1, 4, (2, n)) if options.pop("weighted", False) else None
    found = check(place, X, k, weights, **options)
    assert {field.dtype for field in found} == {dtype}
    for i, item in enumerate(X.astype(float)):
        model = PCA(k, svd_solver="full", **options)
        scores = model.fit_transform(item, sample_weight=None if weights is None else weights[i])
        expected = [scores, *(getattr(model, f"{name}_") for name in found._fields[1:])]
        for field, value in zip(found, expected, strict=True):
            tolerance = (1e-4 if dtype == np.float32 else 1e-8) * abs(value).max()
            assert_allclose(field[i], value, rtol=0, atol=tolerance)


def test_hard_cases_meet_the_contract(place, dtype):
    refuses_tiny = place.module == "cupy" and dtype == np.float32  # see devices/test_cupy.py
    for X, k, options in hard_cases(dtype, 0.7 if refuses_tiny else 0.9).values():
        check(place, X, k, **options)


@pytest.mark.shared_out("dtype")
@pytest.mark.parametrize(("n", "d", "k"), [(30, 5, 5), (8, 20, 8), (130, 150, 2), (150, 130, 2)])
@many_shapes
def test_complex_items(place, dtype, rng, n, d, k):
    X = (batch(rng, n, d, 2) + 0.3j * batch(rng, n, d, 2)).astype(np.result_type(dtype, 1j))
    check(place, X, k, rng.integers(1, 3, n), standardize=True)
    found = check(place, X, k)
    assert (found.components.dtype, found.scale.dtype) == (X.dtype, dtype)
    largest = abs(found.components).argmax(axis=-1, keepdims=True)
    leading = np.take_along_axis(found.components, largest, axis=-1)
    assert_allclose(leading, abs(leading), atol=1e-6)


@pytest.fixture
def solved_directly(monkeypatch):
    """The number of items in each call of a direct solver."""
    counts, solve = [], solvers._by_product

    def counted(Z, k):
        counts.append(Z.shape[0])
        return solve(Z, k)

    monkeypatch.setattr(solvers, "_by_product", counted)
    return counts


def awkward_spectra(rng, n, d):
    decay = 1 / np.arange(1, min(n - 1, d) + 1)
    spectra = [decay, np.r_[300, decay[1:]], np.r_[1, 1, 1, 1, decay[4:]], [1, 0.5], [0]]
    return np.concatenate([batch(rng, n, d, 1, values) for values in spectra])


def test_a_few_components_need_no_large_eigh(place, rng, solved_directly):
    check(place, awkward_spectra(rng, 200, 300).astype(np.float32), 3)
    assert solved_directly == []


@pytest.mark.shared_out
def test_items_that_iteration_cannot_solve_go_on_alone(place, dtype, rng, solved_directly):
    X = batch(rng, 130, 150, 4)
    X[[0, 2]] = batch(rng, 130, 150, 2, np.linspace(1, 0.999, 129))
    check(place, X.astype(dtype), 3)
    assert solved_directly == [2]


@pytest.mark.parametrize("k", [3, 16])
def test_the_iteration_that_a_gpu_runs_on_smaller_items(rng, monkeypatch, solved_directly, k):
    monkeypatch.setattr(solvers, "backend_of", lambda Z: replace(HOST, gpu=True))
    for n, d in (100, 40), (20, 64):
        X = np.concatenate([awkward_spectra(rng, n, d), rng.standard_normal((1, n, d))])
        check(PLACES["numpy"], X.astype(np.float32), k)
    assert solved_directly == []


@pytest.mark.shared_out
@pytest.mark.parametrize(("n", "d"), [(20, 4), (130, 150)])
def test_a_bad_item_gives_nan_and_leaves_the_others_alone(place, dtype, rng, n, d):
    X, weights = batch(rng, n, d, 6).astype(dtype), np.ones((6, n), dtype)
    spoiled, light = X.copy(), weights.copy()
    spoiled[0, 0, 1], spoiled[2, 5, 0] = np.nan, np.inf
    light[3], light[4] = 0, 1.005 / n
    for good, bad, lost in (None, None, [0, 2]), (place(weights), place(light), [0, 2, 3, 4]):
        clean, found = (
            pca(place(X), 2, sample_weight=good),
            pca(place(spoiled), 2, sample_weight=bad),
        )
        for field, expected in zip(on_host(found), on_host(clean), strict=True):
            assert np.isnan(field[lost]).all()
            kept = np.delete(field, lost, 0), np.delete(expected, lost, 0)
            assert_allclose(*kept, rtol=0, atol=100 * np.finfo(dtype).eps, equal_nan=False)


def test_an_item_whose_range_overflows_gives_nan(rng):
    X = batch(rng, 10, 3)
    X[1, :2, 0] = 1.7e308, -1.7e308
    assert np.isnan(pca(X).components).all(axis=(1, 2)).tolist() == [False, True, False]


def test_rows_of_weight_zero_are_projected_if_they_can_be(place, rng):
    X, mask = batch(rng, 10, 3, 1).astype(np.float32), np.arange(10) > 1
    X[0, 0, 0] = np.nan
    found = on_host(pca(place(X), 2, sample_weight=mask.tolist()))
    assert np.isnan(found.scores[0, 0]).all()
    assert_allclose(found.scores[0, 1], PCA(2).fit(X[0, 2:]).transform(X[0, 1:2])[0], atol=1e-5)


@pytest.mark.shared_out
@pytest.mark.parametrize("shape", [(), (2, 0), (7,), (2, 4)])
@many_shapes
def test_leading_axes_survive_chunking(place, rng, monkeypatch, shape):
    monkeypatch.setattr(chunks, "_chunk_size", lambda *_: 3)
    X = rng.standard_normal((*shape, 6, 4)).astype(np.float32)
    found = check(place, X, 2, rng.integers(1, 4, (*shape, 6)))
    ends = [(6, 2), (2, 4), (2,), (2,), (4,), (4,)]
    assert [field.shape for field in found] == [shape + end for end in ends]
    assert all(field.flags.c_contiguous for field in found)


def test_memory_does_not_grow_with_the_batch(rng):
    threadpool_limits = pytest.importorskip("threadpoolctl").threadpool_limits
    items = rng.standard_normal((24, 4096, 32), dtype=np.float32)
    X = np.broadcast_to(items, (16, *items.shape))  # 200 MB, if it were flattened
    with threadpool_limits(1):
        tracemalloc.start()
        pca(X, 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("kind", ["int16", "uint8", "bool"])
def test_integers_give_the_widest_type(place, rng, kind):
    X = (rng.integers(0, 3, (2, 30, 4)) * 100).astype(kind)
    assert check(place, X, 3).scores.dtype == (np.float64 if place.has_float64 else np.float32)


@pytest.mark.places(where=lambda place: place.module != "array_api_strict")  # it has no float16
def test_half_precision_gives_single(place, rng):
    X = (rng.integers(0, 3, (2, 30, 4)) * 100).astype("float16")
    assert check(place, X, 3).scores.dtype == np.float32


def test_lists_and_foreign_byte_order(rng):
    X = batch(rng, 10, 3)
    assert_accurate(pca(X.tolist()), X)
    assert pca(X.astype(">f4")).scores.dtype == np.float32


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones(4), {}, r"shape \(\.\.\., n, d\)"),
        (np.ones((3, 1, 4)), {}, "at least 2 rows"),
        (np.ones((3, 0)), {}, "1 column"),
        (np.full((3, 2), "a"), {}, "must hold numbers"),
        (np.ma.masked_equal(np.eye(3), 1), {}, "masked entries"),
        (np.eye(3), {"n_components": 4}, "from 1 to min"),
        (np.eye(3), {"n_components": 0}, "from 1 to min"),
        (np.eye(3), {"n_components": True}, "an integer"),
        (np.eye(3), {"n_components": 0.9}, "use xpca.PCA"),
        (np.eye(3), {"center": "no"}, "center must be True or False"),
        (np.eye(3), {"sample_weight": [1, 1]}, "does not broadcast"),
        (np.eye(3), {"sample_weight": np.ones((1, 3))}, "does not broadcast"),
        (np.eye(3), {"sample_weight": [1, 1j, 1]}, "real numbers"),
        (np.eye(3), {"sample_weight": [3, -1, 1]}, "not negative"),
        (np.eye(3), {"sample_weight": [3, np.nan, 1]}, "finite"),
        (np.ones((2, 3, 3)), {"sample_weight": 1.001 / 3}, "rescale"),
    ],
)
def test_bad_arguments(X, options, message):
    with pytest.raises(ValueError, match=message):
        pca(X, **options)


def test_sparse_input_is_refused():
    with pytest.raises(TypeError, match="dense array"):
        pca(pytest.importorskip("scipy.sparse").eye_array(3))


# PyTorch's tracers


@pytest.fixture(params=[name for name in ("torch", "cuda") if PLACES[name].available])
def tensor(request):
    return PLACES[request.param]


@pytest.fixture
def torch(tensor):
    import torch

    return torch


def vmapped(vmap):
    def run(X, k, sample_weight=None, **options):
        def one(X, weights=None):
            return pca(X, k, sample_weight=weights, **options)

        arrays = (X,) if sample_weight is None else (X, sample_weight)
        return (vmap if X.ndim > 2 else lambda f: f)(one)(*arrays)

    return run


def loss(X, weights=None, k=2, **options):
    """A smooth function of every field."""
    return sum(
        ((field.real + 0.3) ** 3 + abs(field + 9)).sum()
        for field in pca(X, k, sample_weight=weights, **options)
    )


def slope(function, X, direction, step=1e-5):
    return (function(X + step * direction) - function(X - step * direction)) / (2 * step)


def tied_discards():
    """Items whose last three variances are exactly equal: 1, and then 0."""
    axes = np.diag([4.0, 2, 1, 1, 1]), np.diag([4.0, 2, 0, 0, 0])
    return np.stack([np.concatenate([half, -half]) for half in axes])


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_torch_vmap_meets_the_contract(torch, tensor, kind):
    for X, k, options in hard_cases(kind).values():
        check(tensor, X, k, run=vmapped(torch.vmap), **options)


def test_torch_compile_makes_one_graph(torch, tensor, rng):
    X, mask = ragged(batch(rng, 8, 12, mean=1e3).astype(np.float32), [8, 4, 6])
    run = torch.compile(pca, fullgraph=True, backend="aot_eager")
    check(tensor, X, 2, mask, run, standardize=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_torch_jit_trace_is_right_on_new_input(torch, tensor, rng):
    traced = torch.jit.trace(lambda X: pca(X, 2).scores, tensor(batch(rng, 10, 4)))
    X = batch(rng, 10, 4)
    assert_allclose(to_numpy(traced(tensor(X))), pca(X, 2).scores, atol=1e-10)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_half_precision_under_autocast_and_tf32(torch, tensor, rng, half, needs_gradient):
    X = tensor(batch(rng, 140, 130, 2) * 100).to(getattr(torch, half))
    switch = torch.backends.cuda.matmul
    before, switch.fp32_precision = switch.fp32_precision, "tf32"
    try:
        with torch.autocast(X.device.type, torch.bfloat16):
            found = pca(X.requires_grad_(needs_gradient), 3)
    finally:
        switch.fp32_precision = before
    assert {field.dtype for field in found} == {torch.float32}
    assert_accurate(found, to_numpy(X.float()))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # forward mode calls that on import
@pytest.mark.parametrize(
    ("shape", "imaginary", "options"),
    [
        ((2, 4, 7), 0, {"standardize": True}),
        ((2, 7, 4), 0, {"center": False}),
        ((2, 4, 7), 1j, {}),
    ],
)
def test_two_orders_of_derivatives(torch, tensor, rng, shape, imaginary, options):
    X = tensor(rng.standard_normal(shape) + imaginary * rng.standard_normal(shape))
    inputs = X.requires_grad_(), tensor(rng.uniform(1, 2, shape[:-1])).requires_grad_()

    def fields(X, weights):
        return tuple(pca(X, 2, sample_weight=weights, **options))

    assert torch.autograd.gradcheck(fields, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(partial(loss, **options), inputs, fast_mode=True)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_torch_gradients_where_discarded_components_tie(torch, tensor, rng, kind):
    X = tied_discards()
    direction = rng.standard_normal(X.shape)
    gradient = to_numpy(torch.vmap(torch.func.grad(loss))(tensor(X.astype(kind))))
    assert_allclose((gradient * direction).sum(), slope(loss, X, direction), rtol=1e-5)


def test_a_loss_of_the_span_has_its_gradient_where_kept_components_tie(torch, tensor, rng):
    def span(X):
        axes = pca(X, 3).components
        return ((axes.mT @ axes + 0.3) ** 3).sum()

    X = batch(rng, 10, 5, 1, np.array([2, 1, 1, 0.5, 0.1]))
    direction = rng.standard_normal(X.shape)
    gradient = to_numpy(torch.func.grad(span)(tensor(X)))
    assert_allclose((gradient * direction).sum(), slope(span, X, direction), rtol=1e-6)


def test_padding_and_bad_items_get_no_gradient_and_spoil_none(torch, tensor, rng):
    X, mask = ragged(batch(rng, 8, 4, 4), [5, 8, 0, 8])
    X[1, 0, 0], X[3] = np.nan, 1
    X[0, 7] = np.finfo(float).min
    given = tensor(X).requires_grad_()
    sum(field.nansum() for field in pca(given, 2, sample_weight=mask, standardize=True)).backward()
    alone = torch.func.grad(lambda X: sum(field.sum() for field in pca(X, 2, standardize=True)))
    gradient = to_numpy(given.grad)
    assert_allclose(gradient[0, :5], to_numpy(alone(tensor(X[0, :5]))), atol=1e-10)
    assert not gradient[0, 5:].any() and not gradient[1:3].any()
    assert np.isfinite(gradient[3]).all()


def test_under_a_tracer_bad_weights_give_nan(torch, tensor, rng):
    weights = np.ones((4, 6))
    weights[0, 1], weights[1, 1], weights[2] = -1, np.nan, 1 / 6
    found = vmapped(torch.vmap)(tensor(batch(rng, 6, 3, 4)), 2, tensor(weights))
    assert found.mean.isnan().all(dim=1).tolist() == [True, True, True, False]


def test_gradients_are_not_dropped_between_libraries(torch, tensor):
    with pytest.raises(TypeError, match="sample_weight is traced"):
        pca(np.eye(3), sample_weight=tensor(np.ones(3)).requires_grad_())


def test_what_torch_lets_be_read(torch, tensor):
    x, seen = tensor(np.ones(3)), []

    def look(y):
        seen.append((tracing.is_readable(y), tracing.is_traced(y)))
        return y.sum()

    look(x)
    look(x.clone().requires_grad_())
    look(x.to("meta"))
    torch.func.grad(lambda y: look(x) + y.sum())(x)
    assert seen == [(True, False), (True, True), (False, True), (False, True)]


# JAX's tracers


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def jitted(jax):
    return jax.jit(pca, static_argnames=("n_components", "center", "standardize"))


@pytest.mark.parametrize("name", ["mixed units", "ragged", "sorted one-hot", "wide blocks of ones"])
def test_jax_jit_meets_the_contract_without_float64(jax, name):
    X, k, options = hard_cases("float32", 0.8)[name]  # XLA flushes subnormal numbers to zero
    check(PLACES["jax"], X, k, run=jitted(jax), **options)


def test_jax_complex_items_in_chunks(jax, rng, monkeypatch):
    monkeypatch.setattr(chunks, "_chunk_size", lambda *_: 2)
    check(PLACES["jax"], (batch(rng, 8, 5) + 0.3j * batch(rng, 8, 5)).astype(np.complex64), 3)


def test_jax_with_float64(jax, rng):
    X = batch(rng, 10, 4, mean=1e8)
    with jax.enable_x64():
        for run in pca, jitted(jax):
            found = run(jax.numpy.asarray(X), 2)
            assert found.scores.dtype == np.float64
            assert_accurate(found, X)


def test_jax_jit_of_an_array_made_outside_it(jax, rng):
    X = batch(rng, 10, 4).astype(np.float32)
    given = jax.numpy.asarray(X, jax.numpy.bfloat16)
    for found in pca(given, 2), jax.jit(lambda: pca(given, 2, sample_weight=np.ones(10)))():
        assert_accurate(found, np.asarray(given, np.float32))


def test_jax_gradients_where_discarded_components_tie(jax, rng):
    X = tied_discards()
    direction = rng.standard_normal(X.shape)
    gradient = jax.jit(jax.vmap(jax.grad(loss)))(X.astype(np.float32))
    assert_allclose((gradient * direction).sum(), slope(loss, X, direction), rtol=1e-4)
