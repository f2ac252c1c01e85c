"""`all_reduce` between two gloo processes."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpca

from ..conftest import ROOT
from ..reference import assert_contract, decaying

pytest.importorskip("torch")

START = """
import copy, datetime, sys, numpy as np, torch, torch.distributed as dist, xpca
rank, folder = int(sys.argv[1]), sys.argv[2]
limit = datetime.timedelta(seconds=120)
dist.init_process_group("gloo", f"file://{folder}/store", limit, world_size=2, rank=rank)
X = torch.from_numpy(np.load(f"{folder}/X.npy"))
"""
ONCE = """
for cut in 70, 0, 200:
    pca = xpca.IncrementalPCA(3).partial_fit(X[cut:] if rank else X[:cut]).all_reduce()
    assert isinstance(pca.components_, torch.Tensor)
    pca.save(f"{folder}/{cut}-{rank}.npz")
for name, size in ("tiny", 1e-200), ("huge", 1e200), ("small batches", 1):
    pca = xpca.IncrementalPCA(3)
    for batch in np.split(X.double().numpy()[rank::2] * size + rank * size, 10):
        pca.partial_fit(batch, sample_weight=np.arange(10) % 3)
    assert isinstance(pca.all_reduce().components_, np.ndarray)
    pca.save(f"{folder}/{name}-{rank}.npz")
for name, first in ("outlier", X[:1].double() * 1e9), ("apart", X[:100].double() + 1e9):
    Y = torch.cat([first, X[len(first) :].double()])
    pca = xpca.IncrementalPCA(4).fit(Y[rank * 100 :][:100])
    pca.all_reduce().save(f"{folder}/{name}-{rank}.npz")
sketch = xpca.IncrementalPCA(3, max_rank=6, halflife=80)
sketch.partial_fit(X[rank * 100 :][:100]).all_reduce().save(f"{folder}/sketch-{rank}.npz")
try:
    xpca.IncrementalPCA(halflife=1 + rank).partial_fit(X[: 9 * rank]).all_reduce()
except ValueError as error:
    print(error)
try:
    xpca.IncrementalPCA(1).fit(X[:, : 2 + rank]).all_reduce()
except ValueError as error:
    print(error)
"""
AGAIN = """
def save(pca, name):
    pca.save(path := f"{folder}/{name}-{rank}.npz")
    dist.barrier()
    return path

def feed(pca, batches):
    for batch in batches:
        pca.partial_fit(batch)
    return pca

mine = X[rank::2].split(10)
for name, options in {"plain": {}, "sketch": {"max_rank": 6}, "fading": {"halflife": 30}}.items():
    for kind in "float32", "float64":
        pca = xpca.IncrementalPCA(3, **options)
        for batch in mine:
            pca.partial_fit(batch.to(getattr(torch, kind))).all_reduce()
        save(pca.all_reduce().all_reduce(), f"{name} {kind}")

half = feed(xpca.IncrementalPCA(3), mine[:5]).all_reduce()
save(half, "half")
save(feed(xpca.load(f"{folder}/half-0.npz"), mine[5:]).all_reduce(), "one file")
between = xpca.load(save(feed(copy.deepcopy(half), mine[5:7]), "between"))
save(feed(between, mine[7:]).all_reduce(), "own files")
save(feed(copy.deepcopy(half), mine[5:]).merge(half).all_reduce(), "merged")
save((xpca.load(f"{folder}/half-0.npz") if rank else between).all_reduce(), "behind")
save((xpca.IncrementalPCA(3) if rank else between).all_reduce(), "late")
save(feed(xpca.load(f"{folder}/start.npz"), mine[5:]).all_reduce(), "started alone")
save(xpca.load("tests/data/incremental-v3.npz").all_reduce(), "old")
save(xpca.IncrementalPCA(3).fit(X).all_reduce(), "equal rows")
total = xpca.IncrementalPCA(3)
for epoch in mine[:5], mine[5:]:
    earlier, total = total, total.merge(feed(xpca.IncrementalPCA(3), epoch)).all_reduce()
save(earlier.merge(total), "running total")
alone = [dist.new_group([i]) for i in range(2)][rank]
pca = feed(xpca.IncrementalPCA(3), mine[: 0 if rank else 2]).all_reduce()
pca = feed(pca, mine if rank else mine[2:3]).all_reduce(alone)
try:
    feed(pca, [] if rank else mine[3:]).all_reduce()
except ValueError:
    print("mixed groups")
pca = xpca.IncrementalPCA(1, halflife=5)
for _ in range(2):
    pca.partial_fit(X.repeat(30, 1)).all_reduce()
assert pca.n_samples_seen_ == 24_000
mixed = feed(xpca.load(f"{folder}/between-0.npz"), mine[7:])
try:
    mixed.all_reduce()
except ValueError as error:
    print(error, mixed.n_samples_seen_)
"""


@pytest.fixture(scope="module")
def X():
    return decaying(np.random.default_rng(0), 200, 6, mean=1e3).astype("float32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def outputs(X, folder):
    """What each of two ranks prints. They run both programs, and save their models in `folder`."""
    np.save(folder / "X.npy", X)
    xpca.IncrementalPCA(3).fit(X[:100]).save(folder / "start.npz")
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    program = START + ONCE + AGAIN + "dist.destroy_process_group()"
    commands = [[sys.executable, "-c", program, str(rank), str(folder)] for rank in range(2)]
    ranks = [subprocess.Popen(c, cwd=ROOT, env=env, stdout=subprocess.PIPE) for c in commands]
    return [rank.communicate(timeout=240)[0] for rank in ranks]


def test_each_row_counts_once_however_often_the_ranks_meet(X, folder, outputs):
    def of_both_ranks(name):
        first, second = (xpca.load(folder / f"{name}-{rank}.npz") for rank in range(2))
        assert_array_equal(first.components_, second.components_)
        return first

    for printed in outputs:
        assert b"cannot be counted once" in printed and printed.split()[-1] == b"150"
        assert b"mixed groups" in printed

    names = ["one file", "own files", "merged", "behind", "late", "started alone", "running total"]
    for kind in "float32", "float64":
        names += [f"plain {kind}", f"sketch {kind}"]
        assert_contract(of_both_ranks(f"fading {kind}"), X, 0.5 ** (np.arange(200)[::-1] // 2 / 30))
    for name in names:
        assert_contract(pca := of_both_ranks(name), X)
        assert pca.n_samples_seen_ == 200, name
    assert of_both_ranks("old").n_samples_seen_ == 100
    assert of_both_ranks("equal rows").n_samples_seen_ == 400

    # Between two meetings, a rank has everyone's earlier rows and its own later ones.
    between = xpca.load(folder / "between-1.npz")
    assert_contract(between, rows := np.vstack([X[:100], X[101:140:2]]))
    assert_allclose(between.covariance_, np.cov(rows.T), atol=1e-5)
    fading = of_both_ranks("fading float64").partial_fit(X[:40])
    ages = np.concat([np.arange(200)[::-1] // 2 + 40, np.arange(40)[::-1]])
    assert_contract(fading, np.vstack([X, X[:40]]), 0.5 ** (ages / 30))


def test_every_rank_gets_the_model_of_all_the_rows(X, folder, outputs):
    for printed in outputs:
        assert b"3 features" in printed and b"equal halflife" in printed
    first, second = (xpca.load(folder / f"sketch-{rank}.npz") for rank in range(2))
    assert_contract(first, X, 0.5 ** (np.arange(200)[::-1] % 100 / 80))
    assert_array_equal(first.transform(X), second.transform(X))
    for name, first in (
        ("outlier", X[:1].astype(float) * 1e9),
        ("apart", X[:100].astype(float) + 1e9),
    ):
        for rank in range(2):
            pca = xpca.load(folder / f"{name}-{rank}.npz")
            assert_contract(pca, np.vstack([first, X[len(first) :]]))
    for cut in 70, 0, 200:
        first, second = (xpca.load(folder / f"{cut}-{rank}.npz") for rank in range(2))
        assert_contract(first, X)
        assert_array_equal(first.transform(X), second.transform(X))
    apart, weights = np.concat([X[::2], X[1::2].astype(float) + 1]), np.arange(200) % 10 % 3
    for name, size in ("tiny", 1e-200), ("huge", 1e200), ("small batches", 1):
        for rank in range(2):
            assert_contract(xpca.load(folder / f"{name}-{rank}.npz"), apart * size, weights)


def test_without_a_process_group(iris):
    with pytest.raises(RuntimeError, match="init_process_group"):
        xpca.IncrementalPCA().fit(iris).all_reduce()
