"""Wide rows: in shards against the same array in memory, and as streams against scikit-learn."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.decomposition

from xpca import PCA, IncrementalPCA

from .report import duration, table
from .timing import first_run, race
from .workloads import CPU, Workload, reference

PATCHES, SHARDS = Workload(4096, 3 * 128**2, 32, source="patches"), 16
RANKS = (32, 64, 128, 256)
FOLLOWED = Workload(48 * 256, 4096, 16, batch=256)
HEADER = ["Input", "Rows", "Time", "Speed beside the array", "Error", "Contract", "Extra MB"]


def patches(scale):
    w = Workload(
        max(256, round(PATCHES.n * scale)), 3 * round(128 * scale) ** 2, PATCHES.k, source="patches"
    )
    X = w.make()
    return X.numpy(), reference(X, w.k)


def shards(scale=1.0):
    """A Markdown table. The longer inputs repeat the shards, and show how the memory grows."""
    (X, expected), k = patches(scale), PATCHES.k
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.npy") for i in range(SHARDS)]
        for path, shard in zip(paths, np.array_split(X, SHARDS), strict=True):
            np.save(path, shard)
        # Their pages count as resident memory, so read them all before that is measured.
        maps = [np.load(path, mmap_mode="r") for path in paths]
        np.testing.assert_array_equal(np.concatenate(maps), X)

        lines, base = [], None
        for repeats in 1, 4:
            inputs = {"the array": X} if repeats == 1 else {}
            inputs["a list of memmaps"] = maps * repeats
            inputs["a function that opens them"] = partial(opened, paths * repeats)
            fits = {name: partial(PCA(k).fit, data) for name, data in inputs.items()}
            for name, found in race(fits, expected * repeats**0.5).items():
                base = base or found.seconds
                speed = f"{repeats * base / found.seconds:.2f}x"
                error = f"{found.error:.0e}", "yes" if found.accurate else "NO"
                rows, memory = f"{repeats * len(X):,}", f"{found.megabytes:.0f}"
                lines.append([name, rows, duration(found.seconds), speed, *error, memory])
    return table(HEADER, lines)


def opened(paths):
    return (np.load(path, mmap_mode="r") for path in paths)


def read_once(scale=1.0):
    """A Markdown table: the same patches as a stream, and a network's activations."""
    X, expected = patches(scale)
    mlp = CPU["mlp"].shrunk(scale).make()
    lines = []
    for name, rows, values in ("patches", X, expected), ("mlp", mlp.numpy(), reference(mlp, 32)):
        first = PCA(1).fit_transform(rows)[:, 0]
        orders = {
            "as they come": np.arange(len(rows)),
            "shuffled": np.random.default_rng(0).permutation(len(rows)),
            "sorted": first.argsort(),
        }
        for order, places in orders.items():
            batches = np.array_split(rows[places], min(SHARDS, len(rows) // PATCHES.k))
            models = [IncrementalPCA(PATCHES.k, max_rank=rank) for rank in RANKS]
            models.append(sklearn.decomposition.IncrementalPCA(PATCHES.k))
            lines.append([name, order, *(streamed(model, batches, values) for model in models)])
    return table(["Data", "Order", *(f"max_rank={rank}" for rank in RANKS), "scikit-learn"], lines)


def streamed(model, batches, expected):
    """Its time, the largest relative error of a variance, and its extra memory."""

    def run():
        for batch in batches:
            model.partial_fit(batch)
        return model.singular_values_

    found = first_run(run, None, "cpu", "float32")
    error = abs((model.singular_values_ / expected) ** 2 - 1).max()
    return f"{duration(found.seconds)}, {error:.2%}, {found.megabytes:.0f} MB"


def following(scale=1.0):
    """A Markdown table: a result is read after every batch."""
    w = FOLLOWED.shrunk(scale)
    batches = np.array_split(w.make().numpy(), max(2, w.n // w.batch))
    models = {
        "scikit-learn": partial(sklearn.decomposition.IncrementalPCA, w.k),
        "xpca": partial(IncrementalPCA, w.k),
        "with halflife=2000": partial(IncrementalPCA, w.k, halflife=2000),
        "and max_rank=64": partial(IncrementalPCA, w.k, halflife=2000, max_rank=64),
    }

    def run(make):
        model = make()
        for batch in batches:
            model.partial_fit(batch).transform(batch)

    runs = {name: partial(run, make) for name, make in models.items()}
    found = race(runs, None)
    theirs = found["scikit-learn"].seconds
    lines = [
        [name, duration(result.seconds / len(batches)), f"{theirs / result.seconds:.2f}x"]
        for name, result in found.items()
    ]
    return table(["Model", "Time for each batch", "Speed-up"], lines)
