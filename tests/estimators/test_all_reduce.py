"""`all_reduce` between two gloo processes."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xpca

from ..conftest import ROOT
from ..reference import assert_contract, decaying

pytest.importorskip("torch")

RANK = """
import datetime, sys, numpy as np, torch, torch.distributed as dist, xpca
rank, folder = int(sys.argv[1]), sys.argv[2]
limit = datetime.timedelta(seconds=120)
dist.init_process_group("gloo", f"file://{folder}/store", limit, world_size=2, rank=rank)
X = torch.from_numpy(np.load(f"{folder}/X.npy"))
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
dist.destroy_process_group()
"""


def test_every_rank_gets_the_model_of_all_the_rows(tmp_path, rng):
    X = decaying(rng, 200, 6, mean=1e3).astype("float32")
    np.save(tmp_path / "X.npy", X)
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = [[sys.executable, "-c", RANK, str(rank), str(tmp_path)] for rank in range(2)]
    ranks = [subprocess.Popen(c, cwd=ROOT, env=env, stdout=subprocess.PIPE) for c in commands]
    for printed in [rank.communicate(timeout=240)[0] for rank in ranks]:
        assert b"3 features" in printed and b"equal halflife" in printed
    first, second = (xpca.load(tmp_path / f"sketch-{rank}.npz") for rank in range(2))
    assert_contract(first, X, 0.5 ** (np.arange(200)[::-1] % 100 / 80))
    assert_array_equal(first.transform(X), second.transform(X))
    for name, first in (
        ("outlier", X[:1].astype(float) * 1e9),
        ("apart", X[:100].astype(float) + 1e9),
    ):
        for rank in range(2):
            pca = xpca.load(tmp_path / f"{name}-{rank}.npz")
            assert_contract(pca, np.vstack([first, X[len(first) :]]))
    for cut in 70, 0, 200:
        first, second = (xpca.load(tmp_path / f"{cut}-{rank}.npz") for rank in range(2))
        assert_contract(first, X)
        assert_array_equal(first.transform(X), second.transform(X))
    apart, weights = np.concat([X[::2], X[1::2].astype(float) + 1]), np.arange(200) % 10 % 3
    for name, size in ("tiny", 1e-200), ("huge", 1e200), ("small batches", 1):
        for rank in range(2):
            assert_contract(xpca.load(tmp_path / f"{name}-{rank}.npz"), apart * size, weights)


def test_without_a_process_group(iris):
    with pytest.raises(RuntimeError, match="init_process_group"):
        xpca.IncrementalPCA().fit(iris).all_reduce()
