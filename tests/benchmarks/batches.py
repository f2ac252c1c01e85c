"""Many PCAs in one call, against batched PyTorch: python -m tests.benchmarks.batches [SCALE]

The activations need `transformers`. They are computed once, and kept in ~/.cache/xpca.
"""

import statistics
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch

import xpca

CACHE = Path.home() / ".cache" / "xpca"
ROUNDS = 7


def patches():
    """(64, 256, 384) DINOv2's patch tokens, for random crops of scikit-learn's photographs."""
    from sklearn.datasets import load_sample_images
    from transformers import AutoModel

    rng, crops = np.random.default_rng(0), []
    for photo in load_sample_images().images * 32:
        side = rng.integers(160, min(photo.shape[:2]))
        top, left = rng.integers(np.array(photo.shape[:2]) - side)
        crop = torch.tensor(photo[top : top + side, left : left + side]).permute(2, 0, 1) / 255
        crops.append(torch.nn.functional.interpolate(crop[None], 224, mode="bicubic"))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    return model((torch.cat(crops) - mean) / deviation).last_hidden_state[:, 1:]


def keys():
    """(192, 640, 64) The keys of distilgpt2's attention heads, on Python's own documentation."""
    from transformers import AutoModel, AutoTokenizer

    name = "distilbert/distilgpt2"
    texts = [" ".join(topics[topic].split()) for topic in ("execmodel", "compound", "types")]
    tokenize = AutoTokenizer.from_pretrained(name)
    tokens = tokenize(texts, max_length=640, truncation=True, return_tensors="pt")
    layers = AutoModel.from_pretrained(name)(**tokens, use_cache=True).past_key_values.layers
    return torch.stack([layer.keys for layer in layers], dim=1).flatten(0, 2)[:192]


def neighbourhoods():
    """(100000, 32, 3) Each point's nearest neighbours, in a noisy scan of a torus."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    u, v = rng.uniform(0, 2 * np.pi, (2, 100_000))
    ring = 3 + np.cos(v)
    points = np.stack([ring * np.cos(u), ring * np.sin(u), np.sin(v)], axis=1)
    points += 1e-3 * rng.standard_normal(points.shape)
    return torch.tensor(points[KDTree(points).query(points, 32)[1]], dtype=torch.float32)


WORKLOADS = {
    "DINOv2 patches for each image": (patches, 3),
    "keys for each attention head": (keys, 16),
    "point-cloud normals": (neighbourhoods, 3),
}


def cached(make):
    path = CACHE / f"batch-{make.__name__}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            np.save(path, make().contiguous().numpy())
    return torch.from_numpy(np.load(path))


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
    allowed = 5e-5 * expected + 20 * 2.0**-23 * expected[:, :1]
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
    for name, (make, k) in WORKLOADS.items():
        X = cached(make)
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
