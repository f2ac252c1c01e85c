"""Compress 8 x 8 handwritten digits to k numbers each, and draw what comes back.

The digits are E. Alpaydin and C. Kaynak's, from the UCI repository, as bundled with scikit-learn.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import xpca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="digits.png", metavar="FILE.png")
args = parser.parse_args()

X = load_digits().data  # the first ten rows are the digits 0 to 9
strips = {"Original\n64 pixels": X[:10]}
for k in (32, 16, 8, 4, 2):
    pca = xpca.PCA(n_components=k).fit(X)
    kept = pca.explained_variance_ratio_.sum()
    error = np.sqrt(pca.reconstruction_error(X).mean() / 64)
    print(f"k = {k:2}: {kept:.2%} of the variance, RMS error {error:.3f} on a scale of 16")
    strips[f"k = {k}\n{kept:.0%} kept"] = pca.reconstruct(X[:10])

figure = Figure(figsize=(7, 4), layout="constrained")
for ax, (name, digits) in zip(figure.subplots(len(strips)), strips.items(), strict=True):
    ax.imshow(np.hstack(digits.reshape(10, 8, 8)), cmap="gray_r", vmin=0, vmax=16)
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_ylabel(name, rotation=0, ha="right", va="center")
figure.savefig(args.output)
print(f"Wrote {args.output}")
