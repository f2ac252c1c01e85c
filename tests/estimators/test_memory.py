"""Work stays within the memory that it needs, and within what there is."""

import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from xpca import PCA, IncrementalPCA

from ..conftest import ROOT
from ..reference import peak_bytes

CAPPED = """
import resource, sys, numpy as np, xpca
from xpca._backends import memory
rng = np.random.default_rng(0)
values = np.geomspace(100, 1, 60)
left, right = (np.linalg.qr(rng.standard_normal((side, 60))).Q for side in (3000, 2500))
X = (left * values).astype("float32") @ right.T.astype("float32")
status = open("/proc/self/status").read()
used = lambda name: 1024 * int(status.split(name + ":")[1].split()[0])
spare = 120 * 10**6
if sys.argv[1] == "ulimit":
    resource.setrlimit(resource.RLIMIT_AS, (used("VmSize") + spare,) * 2)
else:
    with open(sys.argv[1], "w") as file:
        print(used("RssAnon") + spare, file=file)
    memory.CGROUP_LIMITS = [sys.argv[1]]
try:
    xpca.PCA(50, svd_solver="covariance_eigh").fit(X)
except ValueError as error:
    print(error)
np.testing.assert_allclose(xpca.PCA(50, center=False).fit(X).singular_values_, values[:50], 5e-5)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
@pytest.mark.parametrize("limit", ["ulimit", "container"])
def test_a_limit_on_the_process_is_known_in_advance(limit, tmp_path):
    command = [sys.executable, "-c", CAPPED, limit if limit == "ulimit" else tmp_path / "max"]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output(command, cwd=ROOT, env=env, text=True)
    assert "the device has 0.1 GB" in printed


@pytest.mark.parametrize(
    ("method", "k", "width"),
    [("transform", 64, 64), ("reconstruct", 2, 64), ("inverse_transform", 2, 2)],
)
def test_a_large_result_is_not_held_twice(method, k, width, rng):
    pca, X = PCA(k).fit(rng.random((500, 64))), rng.random((250_000, width), dtype="float32")
    with threadpool_limits(2):
        assert peak_bytes(lambda: getattr(pca, method)(X)) < 1.2 * 64e6


def test_krylov_past_the_rank_needs_no_memory_for_each_row(tmp_path, rng):
    def peak(n):
        X = np.memmap(tmp_path / str(n), "float32", "w+", shape=(n, 80))
        X[:] = rng.random((n, 3), dtype="float32") @ rng.random((3, 80), dtype="float32")
        return peak_bytes(lambda: PCA(8, svd_solver="krylov").fit(X))

    with threadpool_limits(1):
        assert peak(120_000) < 1.2 * peak(30_000)


@pytest.mark.parametrize("k", [None, 0.999999999])
def test_a_stream_stays_within_what_its_guard_counts(k, monkeypatch, rng):
    X = rng.standard_normal((2000, 500))
    X[:, :3] *= 1e4  # so that nearly all the values are solved twice
    X[:, 7] = 0
    pca = IncrementalPCA(k).partial_fit(X)
    peak = peak_bytes(lambda: pca.n_components_) + 8 * 500**2  # the matrix was there already
    monkeypatch.setattr("xpca._backends.base.host_memory", lambda: peak)
    with pytest.raises(MemoryError, match="500 x 500"):
        IncrementalPCA(k).partial_fit(X)
