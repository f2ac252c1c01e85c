"""Reduce the length and width of iris petals to one component, and draw what is left."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import xpca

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
    if device not in (None, "cpu"):
        raise ValueError("NumPy runs only on the CPU; try --backend torch")
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["numpy", "torch", "cupy"], default="numpy")
    parser.add_argument("--device", help="such as cpu, cuda, cuda:1 or mps")
    parser.add_argument("--output", default="iris.png", metavar="FILE.png")
    args = parser.parse_args()

    petals = np.loadtxt(IRIS, delimiter=",", skiprows=1, usecols=(2, 3))
    try:
        X = put(petals, args.backend, args.device)
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        sys.exit(f"Cannot use {args.backend} on {args.device or 'its default device'}: {reason}")

    pca = xpca.PCA(n_components=1).fit(X)
    scores = pca.transform(X)
    print(f"{len(X)} flowers, {args.backend} on {scores.device}")
    print("First scores:", *(f"{score:.6f}" for score in scores[:5, 0].tolist()))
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
