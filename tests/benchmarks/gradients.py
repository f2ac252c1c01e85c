"""The backward pass of a fit, and the module: python -m tests.benchmarks.gradients [SCALE]"""

import sys
from functools import partial

import numpy as np
import torch

from xpca import PCA

from ..reference import decaying
from .activations import cached, gpt2_mlp, gpt2_residual
from .report import table
from .timing import race


def forward_and_backward(X, k):
    """The loss depends on the components, which is the dear case."""
    PCA(k).fit_transform(X.detach().requires_grad_()).abs().sum().backward()


def forward(X, k):
    PCA(k).fit_transform(X.detach().requires_grad_())


def apply(layer, X):
    with torch.no_grad():
        layer(X)


def compared(name, X, k, baseline, ours):
    results = race({"baseline": baseline, "ours": ours}, None).values()
    if failures := [result.failure for result in results if result.failure]:
        raise RuntimeError(failures[0])
    before, after = (1e3 * result.seconds for result in results)
    shape = f"{X.shape[0]:,} x {X.shape[1]:,}, {k}"
    return f"| {name} | {shape} | {before:.4g} ms | {after:.4g} ms | {after / before:.2f} |"


def backward_lines(scale, k=8):
    rng, n, d = np.random.default_rng(0), max(16, round(2048 * scale)), max(16, round(3072 * scale))
    cases = {
        "variance 1/i": torch.tensor(decaying(rng, n, d), dtype=torch.float32),
        "white noise": torch.tensor(rng.standard_normal((n, d)), dtype=torch.float32),
        "distilgpt2 MLP": cached(gpt2_mlp, 4800)[:n, :d].contiguous(),
    }
    yield table(["Fit", "n x d, k", "Forward", "Forward and backward", "Ratio"])
    for name, X in cases.items():
        yield compared(name, X, k, partial(forward, X, k), partial(forward_and_backward, X, k))


def module_lines(scale, k=64):
    tokens = cached(gpt2_residual, 10_700)[: max(2 * k, round(8192 * scale))]
    yield table(["Module", "n x d, k", "`nn.Linear`", "`to_torch()`", "Ratio"])
    for name, X in {"distilgpt2 residual": tokens, "the same plus 1,000": tokens + 1000}.items():
        layers = torch.nn.Linear(X.shape[1], k), PCA(k).fit(X).to_torch()
        for rows in X, X[:256], X[:1]:
            yield compared(name, rows, k, *(partial(apply, layer, rows) for layer in layers))


def gradients(scale=1.0):
    """Markdown tables. `scale` shrinks the data."""
    return "\n".join([*backward_lines(scale), "", *module_lines(scale)])


if __name__ == "__main__":
    print(gradients(*map(float, sys.argv[1:2])))
