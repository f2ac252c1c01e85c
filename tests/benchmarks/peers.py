"""The contenders for a workload: xpca, and each installed peer that can take it."""

import math
import time
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import sklearn
import sklearn.decomposition
import torch

import xpca

from .timing import judge
from .workloads import reference

BASELINE = "scikit-learn"
SEARCH_SECONDS = 2  # for the iterations that pca_lowrank needs, so that gpu-check keeps its time
TALLEST_QR = 10**7  # rows; on more, one call of pca_lowrank takes a GPU many seconds
BATCHES = 16  # of a stream on a GPU that are timed together, since it gathers some before a product
GPU_BASELINES = ("plain torch", "plain upload", "scikit-learn, array API")


def on_cpu(name, X, w):
    k, array = w.k, X.numpy() if isinstance(X, torch.Tensor) else X
    if w.batch:
        batches = [array[i : i + w.batch] for i in range(0, len(array), w.batch)]
        return {
            "xpca": lambda: xpca.IncrementalPCA(k).fit(batches),
            BASELINE: lambda: sklearn.decomposition.IncrementalPCA(k, batch_size=w.batch).fit(
                array
            ),
        }

    def fit(estimator, data):
        pca = estimator(k)
        (pca.fit_transform if name == "tiny" else pca.fit)(data)
        return pca

    contenders = {
        "xpca": lambda: fit(xpca.PCA, array),
        BASELINE: lambda: fit(sklearn.decomposition.PCA, array),
    }
    if array is X:
        return contenders
    contenders["xpca, torch"] = lambda: fit(xpca.PCA, X)
    if name in ("skinny", "embeddings"):
        contenders["bare X.T @ X"] = lambda: no_result(array.T @ array)
    return contenders


def other_cpu_peers(X, k, expected):
    if not isinstance(X, torch.Tensor) or not isinstance(k, int):
        return {}
    contenders = lowrank(X, k, expected)
    if find_spec("torch_pca"):
        import torch_pca

        contenders["torch-pca"] = lambda: torch_pca.PCA(k).fit(X)
    if find_spec("faiss") and min(X.shape) <= 1000:  # beyond that its eigensolver takes minutes
        contenders["faiss"] = lambda: with_faiss(X.numpy(), k)
    return contenders


def on_gpu(X, w):
    """xpca and plain torch."""
    k = w.k
    if w.batch:  # some more batches, for a stream that is under way
        stream = xpca.IncrementalPCA(k).partial_fit(X)
        scatter = plain_scatter(X.float())
        return {
            "xpca, torch": lambda: no_result([stream.partial_fit(X) for _ in range(BATCHES)]),
            "xpca, from the start": lambda: xpca.IncrementalPCA(k).fit([X]),
            "plain torch": lambda: no_result(
                [scatter.add_(plain_scatter(X.float())) for _ in range(BATCHES)]
            ),
        }
    return {
        "xpca, torch": lambda: xpca.PCA(k).fit(X),
        "plain torch": lambda: plain_torch(X.float(), k),
        "read X once": lambda: no_result(X.sum()),
    }


def from_the_host(X, w):
    """xpca on a NumPy array, beside the time that the array takes to reach the card."""

    def with_little_room():
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(1.0, X.nbytes / 2 / total))
        try:
            return xpca.PCA(w.k, device="cuda").fit(X)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)

    return {
        "xpca, torch": lambda: xpca.PCA(w.k, device="cuda").fit(X),
        "xpca, room for half": with_little_room,
        "plain upload": lambda: no_result(torch.from_numpy(X).to("cuda")),
    }


def other_host_peers(X, w, with_cupy):
    contenders = {}
    if with_cupy:
        device = import_module("cupy").cuda.Device()
        contenders["xpca, CuPy"] = lambda: xpca.PCA(w.k, device=device).fit(X)
    if with_cupy and find_spec("cuml"):
        contenders["cuML"] = lambda: import_module("cuml").PCA(n_components=w.k).fit(X)
    return contenders | {BASELINE: lambda: sklearn.decomposition.PCA(w.k).fit(X)}


def gpu_race(w, device, with_peers, with_cupy):
    """The contenders for a GPU workload, and the singular values that they should find."""
    X = w.make(device)
    expected = reference(X, w.k)
    if w.on_host:
        X = X.cpu().numpy()
        others = other_host_peers(X, w, with_cupy) if with_peers else {}
        return from_the_host(X, w) | others, expected
    others = other_gpu_peers(X, w, expected, with_cupy) if with_peers else {}
    return on_gpu(X, w) | others, expected


def other_gpu_peers(X, w, expected, with_cupy):
    if w.batch:
        return {}
    k, contenders = w.k, {}
    if with_cupy and X.dtype == torch.float32:
        import cupy

        shared = cupy.from_dlpack(X)
        contenders["xpca, CuPy"] = lambda: xpca.PCA(k).fit(shared)
        if find_spec("cuml"):
            contenders["cuML"] = lambda: import_module("cuml").PCA(n_components=k).fit(shared)
    contenders["scikit-learn, array API"] = lambda: with_array_api(X.float(), k)
    if X.dtype == torch.float32 and len(X) < TALLEST_QR:
        with suppress(torch.OutOfMemoryError):
            contenders |= lowrank(X, k, expected)
    return contenders


def no_result(_):
    return None


def lowrank(X, k, expected):
    """`torch.pca_lowrank` as it comes, and with the iterations that the contract takes."""

    def run(q, niter):
        torch.manual_seed(0)
        return torch.pca_lowrank(X, q, niter=niter)[1][:k]

    q, dtype = min(k + 10, *X.shape), np.float64 if X.dtype == torch.float64 else np.float32
    tries = (2,) if q == min(X.shape) else (2, 4, 8, 12, 16, 24, 32, 48)
    deadline = time.monotonic() + (SEARCH_SECONDS if X.is_cuda else math.inf)
    for niter in tries:
        if judge(run(q, niter), expected, dtype)[1] or time.monotonic() > deadline:
            break
    return {
        "pca_lowrank": lambda: run(k, 2),
        f"pca_lowrank, q=k+10, niter={niter}": lambda: run(q, niter),
    }


def with_faiss(X, k):
    import faiss

    n, d = X.shape
    pca = faiss.PCAMatrix(d, k)
    pca.max_points_per_d = n
    pca.train(X.astype("float32", copy=False))
    return np.sqrt(np.abs(faiss.vector_to_array(pca.eigenvalues)[:k]))


def plain_scatter(X):
    Z = X - X.mean(dim=0)
    return Z.T @ Z


def plain_torch(X, k):
    Z = X - X.mean(dim=0)
    tall = len(Z) >= Z.shape[1]
    squares, vectors = torch.linalg.eigh(Z.T @ Z if tall else Z @ Z.T)
    if not tall:
        torch.nn.functional.normalize(vectors[:, -k:].T @ Z)  # the components are part of the job
    return squares.flip(0)[:k].sqrt()


def with_array_api(X, k):
    with sklearn.config_context(array_api_dispatch=True):
        return sklearn.decomposition.PCA(k, power_iteration_normalizer="QR").fit(X)
