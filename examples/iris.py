"""Reduce the length and width of iris petals to one component, and draw what is left."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import xpca
from xpca import steps

IRIS = Path(__file__).parent / "data" / "iris.csv"


def require(module, remedy):
    try:
        return import_module(module)
    except ImportError:
        sys.exit(f"This needs {module.partition('.')[0]}. In the xpca checkout, run: {remedy}")


def put(table, backend, device):
    """`table` as an array of `backend`, on `device`."""
    if backend == "torch":
        torch = require("torch", 'pip install ".[torch]"')
        device = torch.device(device or "cpu")
        if device.type != "cpu" and not torch.get_device_module(device).is_available():
            raise ValueError("PyTorch finds no such device here")
        dtype = torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64
        return torch.asarray(table, dtype=dtype, device=device)
    if backend == "cupy":
        cupy = require("cupy", 'pip install ".[cuda12]" or ".[cuda13]"')
        number = (device or "0").removeprefix("cuda").removeprefix(":") or "0"
        if not number.isdigit():
            raise ValueError("CuPy's devices are cuda, cuda:0, cuda:1 and so on")
        with cupy.cuda.Device(int(number)):
            return cupy.asarray(table)
    if backend == "jax":
        jax = require("jax", "pip install jax")
        return jax.device_put(table, jax.devices(device)[0])
    if device not in (None, "cpu"):
        raise ValueError("NumPy runs only on the CPU; try --backend torch")
    return table


def show(title, values):
    print(f"{title}:", *(f"{value:.6f}" for value in values.reshape(-1).tolist()))


def step_by_step(X):
    centered, mean = steps.center(X)
    show("1. Mean", mean)
    covariance = steps.covariance(centered)
    show("2. Covariance", covariance)
    variances, axes = steps.eigh(covariance)
    show("3. Variances", variances)
    scores = steps.project(centered, axes[:1, :])
    show("4. First flower's score", scores[0, :])
    approximation = steps.reconstruct(scores, axes[:1, :], mean)
    show("5. That flower, reconstructed", approximation[0, :])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["numpy", "torch", "cupy", "jax"], default="numpy")
    parser.add_argument("--device", help="such as cpu, cuda, cuda:1 or mps")
    parser.add_argument("--output", default="iris.png", metavar="FILE.png")
    args = parser.parse_args()

    petals = np.loadtxt(IRIS, delimiter=",", skiprows=1, usecols=(2, 3))
    try:
        X = put(petals, args.backend, args.device)
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        sys.exit(f"Cannot use {args.backend} on {args.device or 'its default device'}: {reason}")

    print(f"{len(X)} flowers, {args.backend} on {X.device}")
    if not str(X.device).startswith(
        "mps"
    ):  # Apple's GPUs have no eigh; the estimator works round it
        step_by_step(X)

    # The estimator runs the same steps, and checks their accuracy.
    pca = xpca.PCA(n_components=1).fit(X)
    scores = pca.transform(X)
    show("First scores", scores[:5, 0])
    print(f"Variance kept: {float(pca.explained_variance_ratio_[0]):.4%}")

    # A figure made without pyplot needs no display.
    figure = require("matplotlib.figure", 'pip install ".[plot]"').Figure(layout="constrained")
    ax = xpca.plot.reconstruction(pca, X, ax=figure.add_subplot())
    ax.set(xlabel="Petal length (cm)", ylabel="Petal width (cm)")
    ax.set_title("Iris petals, reduced to one component")
    try:
        figure.savefig(args.output, dpi=120)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot write {args.output}: {error}")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
