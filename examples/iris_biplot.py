"""All four iris measurements: how many components matter, and what they are made of."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import xpca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="iris_biplot.png", metavar="FILE.png")
args = parser.parse_args()

table = np.loadtxt(Path(__file__).parent / "data" / "iris.csv", str, delimiter=",")
names = [name.replace("_", " ") for name in table[0, :4]]
X, species = table[1:, :4].astype(float), table[1:, 4]

pca = xpca.PCA().fit(X)
print(pca.summary())

figure = Figure(figsize=(10, 4.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(2, 3))
xpca.plot.scree(pca, ax=left)
xpca.plot.biplot(pca, X, species, feature_names=names, ax=right)
figure.savefig(args.output)
print(f"Wrote {args.output}")
