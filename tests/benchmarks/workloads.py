"""The data to time, and its singular values in float64."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import torch


@dataclass(frozen=True)
class Workload:
    n: int
    d: int
    k: int
    dtype: torch.dtype = torch.float32
    source: str = "gaussian"
    decay: float = 1  # the variance along axis i is i ** -decay
    mean: float = 1  # in column deviations
    density: float = 0.05

    def shrunk(self, factor):
        n, d = (size if size < 200 else max(200, int(size * factor)) for size in (self.n, self.d))
        return replace(self, n=n, d=d, k=min(self.k, n, d))

    def make(self, device="cpu"):
        """A tensor on `device`, or a SciPy matrix."""
        return SOURCES[self.source](self, device)

    def __str__(self):
        return f"{self.n:,} x {self.d:,}, k={self.k}, {str(self.dtype).removeprefix('torch.')}"


CPU = {
    "tiny": Workload(150, 4, 2, torch.float64),
    "skinny": Workload(2_000_000, 32, 8),
    "embeddings": Workload(100_000, 768, 64),
    "activations": Workload(20_000, 2048, 50),
    "square": Workload(8000, 6000, 20),
    "wide": Workload(1000, 50_000, 20),
    "all": Workload(3000, 1500, 1500),
    "patches": Workload(30_000, 3072, 32, source="patches"),
    "sparse": Workload(100_000, 2000, 50, source="counts", decay=0),
    "sparse-zipf": Workload(100_000, 2000, 50, source="counts"),
    "stream": Workload(100_000, 768, 64),
}
LARGE_SPARSE = Workload(1_000_000, 30_000, 50, source="counts", density=0.001)
GPU = {
    "skinny": Workload(50_000_000, 32, 8),
    "embeddings": Workload(4_000_000, 1024, 64),
    "embeddings-half": Workload(4_000_000, 1024, 64, torch.bfloat16),
    "activations": Workload(200_000, 8192, 50),
    "wide": Workload(4000, 500_000, 20),
}
VARIANTS = {"flat": {"decay": 0}, "steep": {"decay": 4}, "large mean": {"mean": 1000}}


def gaussian(w, device):
    generator = torch.Generator(device).manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator, device=device)

    deviations = torch.arange(1.0, w.d + 1, device=device) ** (-w.decay / 2)
    means = w.mean * deviations.square().mean().sqrt() * normal(w.d)
    rounds = [(normal(w.d).sign(), normal(w.d).argsort()) for _ in range(2)]
    X = torch.empty(w.n, w.d, dtype=w.dtype, device=device)
    for block in X.split(max(1, 2**24 // w.d)):
        rows = normal(*block.shape) * deviations
        for signs, order in rounds:  # a random rotation that needs no d x d matrix
            waves = torch.fft.fft(rows[:, order] * signs, norm="ortho")
            rows = waves.real - waves.imag
        block.copy_(rows + means)
    return X


def patches(w, device):
    """Colour squares from scikit-learn's photographs (danielbuechele, vultilion; CC BY 2.0)."""
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    side = round((w.d / 3) ** 0.5)
    cut = [
        extract_patches_2d(image, (side, side), max_patches=w.n // 2, random_state=0)
        for image in load_sample_images().images
    ]
    return torch.from_numpy(np.concatenate(cut).reshape(-1, 3 * side * side)).to(device, w.dtype)


def counts(w, device):
    """Counts of 1 + Poisson(rate) in random places; the rate is 1, or 30 / sqrt(column)."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((w.n, w.d), density=w.density, format="csr", rng=rng)
    rates = 30 / np.arange(1, w.d + 1) ** (w.decay / 2) if w.decay else np.ones(w.d)
    X.data = (1 + rng.poisson(rates[X.indices])).astype("float32")
    return X


SOURCES = {"gaussian": gaussian, "patches": patches, "counts": counts}


def reference(X, k):
    """The top singular values of the centred data, from its smaller product in float64."""
    n, d = X.shape
    if scipy.sparse.issparse(X):
        X = X.astype(float)
        mean = X.mean(axis=0)
        operator = scipy.sparse.linalg.LinearOperator(
            (d, d), lambda v: X.T @ (X @ v) - n * mean * (mean @ v), dtype=float
        )
        squares = scipy.sparse.linalg.eigsh(operator, k, tol=1e-9, return_eigenvectors=False)
        return np.sqrt(np.sort(squares)[::-1])

    step = max(1, 2**26 // min(n, d))
    if n >= d:
        mean = sum(block.sum(dim=0, dtype=torch.float64) for block in X.split(step)) / n
        blocks = (block.double() - mean for block in X.split(step))
    else:
        blocks = (b.double().T - b.double().mean(dim=0)[:, None] for b in X.split(step, dim=1))
    squares = torch.linalg.eigvalsh(sum(block.T @ block for block in blocks))
    return squares.flip(0)[:k].clamp(min=0).sqrt().cpu().numpy()
