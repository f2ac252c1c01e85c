"""What may be done from several threads, and the settings that a fit must leave as they were."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from xpca import PCA, IncrementalPCA, _threads

from ..reference import assert_contract, decaying

THREADS = 4


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def large(rng):
    """Enough rows for a fit to start threads, of which it is allowed two."""
    with threadpool_limits(2, "blas"):
        yield rng.random((2**17, 16), dtype="float32") * np.arange(1, 17, dtype="float32")


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def in_threads(work, items):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))


class Watched:
    """An array on disk, which calls `on_read` whenever it is sliced."""

    def __init__(self, X, on_read):
        self.X, self.on_read, self.shape, self.dtype = X, on_read, X.shape, X.dtype

    def __getitem__(self, key):
        self.on_read()
        return self.X[key]


def test_overlapping_fits_leave_blas_as_it_was(large):
    readers = set()
    X = Watched(large, lambda: readers.add(threading.current_thread().name))
    models = in_threads(lambda s: PCA(2, svd_solver=s).fit(X), ["auto", "krylov"] * 2)
    assert len(readers) > THREADS  # so the fits had threads of their own
    assert blas_threads() == {2}
    for pca in models[1:]:
        assert_allclose(pca.singular_values_, models[0].singular_values_, 1e-4)


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_fit_where_threads_cannot_be_started(large, allowed, monkeypatch):
    start, permits = threading.Thread.start, iter([True] * allowed)

    def refuse(thread):
        if not next(permits, False):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_contract(PCA(2).fit(large), large)
    assert next(permits, None) is None and _threads.available() == 2


FORK = """
import os, signal, threading, numpy as np, threadpoolctl, xpca
threadpoolctl.threadpool_limits(2, "blas")
X = np.random.default_rng(0).random((2**17, 16), dtype="float32")
reading, forked = threading.Event(), threading.Event()

class Slow:
    shape, dtype = X.shape, X.dtype
    def __getitem__(self, key):
        reading.set(), forked.wait()
        return X[key]

threading.Thread(target=xpca.PCA(2).fit, args=[Slow()]).start()
reading.wait()
if not os.fork():
    signal.alarm(60)
    xpca.PCA(2).fit(X)
    os._exit(threadpoolctl.threadpool_info()[0]["num_threads"])
forked.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_fit_fits_on_all_its_threads():
    assert subprocess.check_output([sys.executable, "-c", FORK], text=True).strip() == "2"


FORKED_STREAM = """
import os, signal, threading, numpy as np, xpca
X = np.random.default_rng(0).random((50, 3))
pca, reading, forked = xpca.IncrementalPCA(2).fit(X), threading.Event(), threading.Event()

class Slow:
    shape, dtype = X.shape, X.dtype
    def __getitem__(self, key):
        reading.set(), forked.wait()
        return X[key]

threading.Thread(target=pca.partial_fit, args=[Slow()]).start()
reading.wait()
if not os.fork():
    signal.alarm(60)
    os._exit(pca.partial_fit(X[:7]).n_samples_seen_ + len(pca.components_))
forked.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_partial_fit_carries_on_without_that_batch():
    assert subprocess.check_output([sys.executable, "-c", FORKED_STREAM], text=True).strip() == "59"


@pytest.mark.parametrize("solver", ["covariance_eigh", "full"])
def test_an_interrupted_fit_leaves_blas_and_the_model_as_they_were(large, solver):
    reads = iter([None] * (1 if solver == "covariance_eigh" else 3))  # in its first or second pass

    def interrupt():
        if next(reads, True):
            raise KeyboardInterrupt

    pca = PCA(2, svd_solver=solver).fit(large[:50])
    with pytest.raises(KeyboardInterrupt):
        pca.fit(Watched(large, interrupt))
    assert blas_threads() == {2}
    assert_contract(pca, large[:50])


@pytest.mark.parametrize("height", [5, 1100])
def test_every_row_counts_while_other_threads_add_and_read(height, rng):
    X = decaying(rng, 60 * height, 6)
    first, *batches = np.split(X, 60)
    pca = IncrementalPCA(2).partial_fit(first)

    def add_and_read(batch):
        seen = pca.partial_fit(batch).n_samples_seen_
        model = pca.truncate(1)  # as it stands now, whatever is added later
        assert model.singular_values_**2 / model.explained_variance_ + 1 > seen - 0.5

    in_threads(add_and_read, batches)
    assert pca.n_samples_seen_ == len(X)
    assert_contract(pca, X)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_threads_share_a_fitted_model(estimator, rng):
    X = decaying(rng, 400, 6)
    pca = estimator(3).fit(X)
    scores = np.concat(in_threads(pca.transform, np.split(X, 40)))
    assert_allclose(scores, (X - X.mean(axis=0)) @ pca.components_.T, atol=1e-12)
