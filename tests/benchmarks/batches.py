"""Many PCAs in one call, against batched PyTorch: python -m tests.benchmarks.batches [SCALE]

The activations need `transformers`.
"""

import statistics
import sys
import time

import numpy as np
import torch

import xpca

from ..reference import bound
from .activations import cached, dinov2_patches, gpt2_keys

ROUNDS = 7


def neighbourhoods(n):
    """`n` rows: each point's 32 nearest neighbours, in a noisy scan of a torus."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    u, v = rng.uniform(0, 2 * np.pi, (2, n // 32))
    ring = 3 + np.cos(v)
    points = np.stack([ring * np.cos(u), ring * np.sin(u), np.sin(v)], axis=1)
    points += 1e-3 * rng.standard_normal(points.shape)
    return torch.tensor(points[KDTree(points).query(points, 32)[1]], dtype=torch.float32)


WORKLOADS = {
    "DINOv2 patches for each image": (dinov2_patches, (64, 256, 384), 3),
    "keys for each attention head": (gpt2_keys, (192, 640, 64), 16),
    "point-cloud normals": (neighbourhoods, (100_000, 32, 3), 3),
}


def plain_torch(X, k):
    """The variances, by batched centring, the smaller product and a float64 `eigh`."""
    centered = X - X.mean(dim=-2, keepdim=True)
    product = centered.mT @ centered if X.shape[-2] >= X.shape[-1] else centered @ centered.mT
    return torch.linalg.eigh(product.double()).eigenvalues[..., -k:].flip(-1) / (X.shape[-2] - 1)


def with_xpca(X, k):
    return xpca.pca(X, k).explained_variance


def error(variances, X):
    """The largest error of a singular value, as a multiple of what the contract allows."""
    X = X.double()
    expected = torch.linalg.svdvals(X - X.mean(dim=-2, keepdim=True))[:, : variances.shape[-1]]
    allowed = bound(expected.T, "float32").T
    values = (variances.double().clamp(min=0) * (X.shape[-2] - 1)).sqrt()
    return float(((values - expected).abs() / allowed).max())


def race(contenders, X, k):
    """The median seconds of each contender, timed in turn."""
    times = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for run, record in zip(contenders, times, strict=True):
            time.sleep(0.15)  # the last contender's idle threads spin for a while
            start = time.perf_counter()
            float(run(X, k)[0, 0])  # reading a value waits for the device
            record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]


def batches(scale=1.0, device="cpu"):
    """A Markdown table. `scale` is the fraction of each batch's items to use."""
    lines = [
        "| Workload | Shape, k | PyTorch | xpca | Speed-up | PyTorch's error | xpca's error |",
        "|---|---|---|---|---|---|---|",
    ]
    for name, (source, (items, n, d), k) in WORKLOADS.items():
        X = cached(source, items * n).reshape(items, n, d)
        X = X[: max(1, round(scale * len(X)))].to(device)
        errors = [error(run(X, k).cpu(), X.cpu()) for run in (plain_torch, with_xpca)]
        theirs, ours = race((plain_torch, with_xpca), X, k)
        lines.append(
            f"| {name} | {' x '.join(map(str, X.shape))}, {k} | {1e3 * theirs:.0f} ms "
            f"| {1e3 * ours:.0f} ms | {theirs / ours:.2f}x | {errors[0]:.2g} | {errors[1]:.2g} |"
        )
    return "\n".join([*lines, "", "Errors are multiples of what the accuracy contract allows."])


if __name__ == "__main__":
    print(batches(*map(float, sys.argv[1:2]), *sys.argv[2:3]))
