"""Sparse counts of cells by genes: in memory, in an AnnData file, and as a Dask array."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import dask
import dask.array as da
import h5py
import numpy as np
import scipy.sparse
from distributed import Client, LocalCluster

import xpca

from .report import duration, table
from .timing import first_run, race

CELLS, GENES, DENSITY, COMPONENTS = 100_000, 2000, 0.05, 50
CHUNK = 10_000  # cells in a chunk of the Dask array
CELL_TYPES = 20
REPEATS = 10  # of the rows, to show that memory does not grow with them


def single_cell(scale):
    n, d = round(CELLS * scale), round(GENES * scale)
    X, k = counts(n, d), min(COMPONENTS, d // 4)
    expected = reference(X, k)
    with TemporaryDirectory() as folder:
        short, long = Path(folder, "short.h5"), Path(folder, "long.h5")
        write(short, X, 1)
        write(long, X, REPEATS)
        contenders = from_file(short, k)
        results = race({"in memory": lambda: xpca.PCA(k).fit(X), **contenders}, expected)
        local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
        with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
            results |= race({"Dask, 2 processes": partial(fit_lazily, short, k)}, expected)
        results["Dask, 2 processes"].megabytes = np.nan  # the workers' memory is not counted
        lines = [line(name, n, result, results["in memory"]) for name, result in results.items()]
        for name, fit in from_file(long, k).items():
            result = first_run(fit, expected * REPEATS**0.5, "cpu", np.float32)
            lines.append(line(name, n * REPEATS, result, results["in memory"]))
    header = ["Input", "Rows", "Solver", "Time", "Ratio", "Extra MB", "Contract"]
    return table(header, lines)


def from_file(path, k):
    return {
        "backed file": partial(fit_backed, path, k),
        "Dask, threads": partial(fit_lazily, path, k),
    }


def line(name, n, result, baseline):
    verdict = result.failure or ("yes" if result.accurate else "NO")
    megabytes = "" if np.isnan(result.megabytes) else f"{result.megabytes:.0f}"
    ratio = f"{result.seconds / baseline.seconds:.2f}"
    return name, f"{n:,}", result.solver, duration(result.seconds), ratio, megabytes, verdict


def counts(n, d):
    """Log counts. Genes differ widely in how often they are seen, and between types of cell."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1, d) * rng.lognormal(0, 0.7, (CELL_TYPES, d))
    for _ in range(10):
        rates *= DENSITY / -np.expm1(-rates).mean()
    types = np.array_split(rng.integers(CELL_TYPES, size=n), -(-n // CHUNK))
    blocks = [scipy.sparse.csr_array(rng.poisson(rates[some])) for some in types]
    return scipy.sparse.vstack(blocks).astype("float32").log1p()


def reference(X, k):
    X = X.astype(float)
    mean, scatter = X.mean(axis=0), 0
    for start in range(0, X.shape[0], CHUNK):
        centered = X[start : start + CHUNK].toarray() - mean
        scatter += centered.T @ centered
    return np.linalg.eigvalsh(scatter)[::-1][:k] ** 0.5


def write(path, X, repeats):
    with h5py.File(path, "w") as file:
        anndata.io.write_elem(file, "X", X)
        for _ in range(repeats - 1):
            anndata.io.sparse_dataset(file["X"]).append(X)


def fit_backed(path, k):
    with h5py.File(path) as file:
        return xpca.PCA(k).fit(anndata.io.sparse_dataset(file["X"]))


def fit_lazily(path, k):
    with h5py.File(path) as file:
        n, d = map(int, file["X"].attrs["shape"])
    meta, read = scipy.sparse.csr_matrix((0, d), dtype="float32"), dask.delayed(read_rows)
    spans = [(start, min(start + CHUNK, n)) for start in range(0, n, CHUNK)]
    chunks = [da.from_delayed(read(path, a, b, d), (b - a, d), meta=meta) for a, b in spans]
    return xpca.PCA(k).fit(da.concatenate(chunks))


def read_rows(path, start, stop, d):
    """As `anndata.experimental.read_elem_lazy` would, which fails with some versions of SciPy."""
    with h5py.File(path) as file:
        starts = file["X/indptr"][start : stop + 1]
        entries = slice(starts[0], starts[-1])
        arrays = file["X/data"][entries], file["X/indices"][entries], starts - starts[0]
    return scipy.sparse.csr_matrix(arrays, (stop - start, d))
