"""Benchmarks that ask something other than who fits fastest. Each yields a Markdown table."""

from dataclasses import replace
from functools import partial
from itertools import product

import sklearn.decomposition

import xpca

from . import csv, workloads
from .batches import batches
from .gaps import gaps, genotypes
from .gradients import gradients
from .report import duration, table
from .shards import following, read_once, shards
from .single_cell import single_cell
from .timing import first_run, race
from .workloads import CPU, SYNTHETIC, VARIANTS, Workload, reference


def fits(X, k, solvers):
    return {name: partial(xpca.PCA(k, svd_solver=name).fit, X) for name in solvers}


def direct_solver(w):
    """The quickest direct solver. "full" is never quicker than it, where it is accurate."""
    return "covariance_eigh" if w.n >= w.d else "gram_eigh"


def variants(scale):
    rows = []
    for name, variant in product(list(SYNTHETIC)[1:7], VARIANTS):
        w = replace(CPU[name].shrunk(scale), **VARIANTS[variant])
        X = w.make()
        auto, direct = race(
            fits(X.numpy(), w.k, ["auto", direct_solver(w)]), reference(X, w.k)
        ).values()
        verdict = "yes" if auto.accurate and direct.accurate else "NO"
        times = (
            duration(auto.seconds),
            duration(direct.seconds),
            f"{auto.seconds / direct.seconds:.2f}",
        )
        rows.append((name, variant, auto.solver, *times, verdict))
    return table(["Workload", "Variant", "Solver", "auto", "Direct", "Ratio", "Contract"], rows)


def grid(scale):
    shapes = [(400, 300), (50_000, 200), (30_000, 1000), (3000, 1000), (10_000, 3000)]
    shapes += [(4000, 4000), (200, 50_000), (2000, 15_000)]
    rows = []
    for n, d in shapes:
        w = Workload(n, d, 150).shrunk(scale)
        X = w.make()
        expected = reference(X, w.k)
        for k in 2, 30, 150:
            results = race(fits(X.numpy(), k, ["auto", "krylov", direct_solver(w)]), expected[:k])
            auto = results.pop("auto")
            best = min((r for r in results.values() if r.accurate), key=lambda r: r.seconds)
            ratio = f"{auto.seconds / best.seconds:.2f}" if auto.accurate else "inaccurate"
            rows.append((replace(w, k=k), auto.solver, duration(auto.seconds), best.solver, ratio))
    return table(["Shape", "auto chose", "Time", "Best", "Ratio"], rows)


def transform(scale):
    w = CPU["embeddings"].shrunk(scale)
    X = w.make().numpy()
    models = {"ours": xpca.PCA(w.k).fit(X), "theirs": sklearn.decomposition.PCA(w.k).fit(X)}
    rows = []
    for part in X[:1], X:
        ours, theirs = race(
            {n: partial(m.transform, part) for n, m in models.items()}, None
        ).values()
        speed_up = f"{theirs.seconds / ours.seconds:.2f}x"
        rows.append((f"{len(part):,}", duration(ours.seconds), duration(theirs.seconds), speed_up))
    return table(["Rows transformed", "xpca", "scikit-learn", "Speed-up"], rows)


def ten_times_the_rows(scale):
    rows = []
    for name in "skinny", "embeddings":
        w = CPU[name].shrunk(scale)
        X = replace(w, n=10 * w.n).make().numpy()
        parts = {len(part): part for part in (X[: w.n], X)}
        results = race({n: partial(xpca.PCA(w.k).fit, part) for n, part in parts.items()}, None)
        for n, result in results.items():
            sizes = f"{parts[n].nbytes / 1e6:,.0f}", f"{result.megabytes:.0f}"
            rows.append((name, f"{n:,}", duration(result.seconds), *sizes))
    return table(["Workload", "Rows", "Time", "Input MB", "Extra MB"], rows)


def large_sparse(scale):
    w = workloads.LARGE_SPARSE.shrunk(scale)
    X = w.make()
    result = first_run(partial(xpca.PCA(w.k).fit, X), reference(X, w.k), "cpu", "float32")
    row = (
        w,
        f"{X.nnz:,}",
        duration(result.seconds),
        f"{result.error:.0e}",
        f"{result.megabytes:.0f}",
    )
    return table(["Shape", "Entries", "Time", "Error", "Extra MB"], [row])


def command_line(scale):
    megabytes = max(1, round(1000 * scale**2))
    rows = [
        (name, duration(seconds), f"{error:.0e}", f"{peak:,.0f}")
        for name, seconds, error, peak in csv.measure(megabytes)
    ]
    return table([f"{megabytes:,} MB of CSV", "Time", "Error", "Peak MB"], rows)


STUDIES = {
    "transform": transform,
    "rows": ten_times_the_rows,
    "variants": variants,
    "grid": grid,
    "large-sparse": large_sparse,
    "csv": command_line,
    "batches": batches,
    "gradients": gradients,
    "gaps": gaps,
    "genotypes": genotypes,
    "shards": shards,
    "read-once": read_once,
    "following": following,
    "single-cell": single_cell,
}
