"""The data to time, and its singular values in float64."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import sklearn.datasets
import torch

from xpca._backends.memory import host_memory

from ..reference import prepared, singular_values
from . import activations


@dataclass(frozen=True)
class Workload:
    n: int
    d: int
    k: int | float
    dtype: torch.dtype = torch.float32
    source: str = "gaussian"
    decay: float = 1  # the variance along axis i is i ** -decay
    mean: float = 1  # in column deviations
    density: float = 0.05
    batch: int = 0  # rows in each, for a stream
    on_host: bool = False  # whether a GPU's fit starts from a NumPy array

    def shrunk(self, factor):
        n, d = (size if size < 200 else max(200, int(size * factor)) for size in (self.n, self.d))
        return replace(self, n=n, d=d, k=min(self.k, n, d))

    def within(self, memory):
        """With its long side cut until the peers' float32 copies fit in `memory` bytes."""
        memory = min(memory, host_memory()) if self.on_host else memory
        share = min(1, memory / (COPIES * 4 * self.n * self.d))
        if self.n >= self.d:
            return replace(self, n=int(self.n * share))
        return replace(self, d=int(self.d * share))

    def make(self, device="cpu"):
        """A tensor on `device`, or a SciPy matrix."""
        if self.source in SOURCES:
            return SOURCES[self.source](self, device)
        rows = activations.cached(getattr(activations, self.source), self.n)
        return rows[:, : self.d].to(device, self.dtype)

    def __str__(self):
        return f"{self.n:,} x {self.d:,}, k={self.k}, {str(self.dtype).removeprefix('torch.')}"


COPIES = 4  # of the input that a contender may hold
REAL = {
    "residual": Workload(10_700, 768, 64, source="gpt2_residual"),
    "residual-all": Workload(10_700, 768, 768, source="gpt2_residual"),
    "residual-0.99": Workload(10_700, 768, 0.99, source="gpt2_residual"),
    "mlp": Workload(4800, 3072, 64, source="gpt2_mlp"),
    "sentences": Workload(4000, 384, 64, source="minilm_sentences"),
    "dinov2": Workload(4096, 384, 3, source="dinov2_patches"),
    "digits": Workload(1797, 64, 2, source="digits"),
    "cancer": Workload(569, 30, 30, torch.float64, source="breast_cancer"),
    "one-hot": Workload(200_000, 50, 50, torch.float64, source="one_hot"),
    "factors": Workload(100_000, 100, 100, torch.float64, source="factors"),
}
SYNTHETIC = {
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
    "stream": Workload(100_000, 768, 64, batch=4096),
}
CPU = REAL | SYNTHETIC
LARGE_SPARSE = Workload(1_000_000, 30_000, 50, source="counts", density=0.001)
GPU = {
    "small": Workload(10_000, 256, 16),
    "skinny": Workload(50_000_000, 32, 8),
    "embeddings": Workload(4_000_000, 1024, 64),
    "embeddings-half": Workload(4_000_000, 1024, 64, torch.bfloat16),
    "host": Workload(4_000_000, 1024, 64, on_host=True),
    "activations": Workload(200_000, 8192, 50),
    "wide": Workload(4000, 500_000, 20),
    "stream-half": Workload(8192, 4096, 64, torch.bfloat16, batch=8192),
}
VARIANTS = {"flat": {"decay": 0}, "steep": {"decay": 4}, "large mean": {"mean": 1000}}


def gaussian(w, device):
    torch.manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, device=device)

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
    from sklearn.feature_extraction.image import extract_patches_2d

    side = round((w.d / 3) ** 0.5)
    cut = [
        extract_patches_2d(image, (side, side), max_patches=w.n // 2, random_state=0)
        for image in sklearn.datasets.load_sample_images().images
    ]
    return torch.from_numpy(np.concatenate(cut).reshape(-1, 3 * side * side)).to(device, w.dtype)


def counts(w, device):
    """Counts of 1 + Poisson(rate) in random places; the rate is 1, or 30 / sqrt(column)."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((w.n, w.d), density=w.density, format="csr", rng=rng)
    rates = 30 / np.arange(1, w.d + 1) ** (w.decay / 2) if w.decay else np.ones(w.d)
    X.data = (1 + rng.poisson(rates[X.indices])).astype("float32")
    return X


def digits(w, device):
    return torch.from_numpy(sklearn.datasets.load_digits().data[: w.n]).to(device, w.dtype)


def breast_cancer(w, device):
    return torch.from_numpy(sklearn.datasets.load_breast_cancer().data[: w.n]).to(device, w.dtype)


def one_hot(w, device):
    """20 categories beside Gaussian columns."""
    rng = np.random.default_rng(0)
    columns = np.eye(20)[rng.integers(20, size=w.n)], rng.standard_normal((w.n, w.d - 20))
    return torch.from_numpy(np.hstack(columns)).to(device, w.dtype)


def factors(w, device):
    """Factors of deviation 1 / i, mixed by a Gaussian matrix."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((w.n, w.d)) / np.arange(1, w.d + 1) @ rng.standard_normal((w.d, w.d))
    return torch.from_numpy(X).to(device, w.dtype)


SOURCES = {
    source.__name__: source
    for source in (gaussian, patches, counts, digits, breast_cancer, one_hot, factors)
}


def reference(X, k):
    """The top singular values of the centred data, from an SVD or else a product in float64."""
    n, d = X.shape
    k = k if isinstance(k, int) else min(n, d)
    if scipy.sparse.issparse(X):
        X = X.astype(float)
        mean = X.mean(axis=0)
        operator = scipy.sparse.linalg.LinearOperator(
            (d, d), lambda v: X.T @ (X @ v) - n * mean * (mean @ v), dtype=float
        )
        squares = scipy.sparse.linalg.eigsh(operator, k, tol=1e-9, return_eigenvectors=False)
        return np.sqrt(np.sort(squares)[::-1])

    if X.dtype == torch.float64:  # its contract is finer than a product resolves
        return singular_values(prepared(X.cpu().numpy()))[:k]
    step = max(1, 2**26 // min(n, d))
    if n >= d:
        mean = sum(block.sum(dim=0, dtype=torch.float64) for block in X.split(step)) / n
        blocks = (block.double() - mean for block in X.split(step))
    else:
        blocks = (b.double().T - b.double().mean(dim=0)[:, None] for b in X.split(step, dim=1))
    squares = torch.linalg.eigvalsh(sum(block.T @ block for block in blocks))
    return squares.flip(0)[:k].clamp(min=0).sqrt().cpu().numpy()
