"""New York's air in 1973: from a table with gaps to the statistics and figures for a paper."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from xpca import PCA, plot, stats

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="air_quality.png", metavar="FILE.png")
args = parser.parse_args()

table = pd.read_csv(Path(__file__).parent / "data" / "airquality.csv")
dates = pd.to_datetime(table[["Month", "Day"]].assign(Year=1973))
X = table[["Ozone", "Solar.R", "Wind", "Temp"]].set_axis(dates.dt.strftime("%b %d").to_numpy())
months = table["Month"]
print(f"{X.isna().sum().sum()} gaps in {X.isna().any(axis=1).sum()} of {len(X)} days\n")

pca = PCA(2, standardize=True, missing="impute").fit(X)
print(pca.summary())
print("\nCorrelations:", stats.variables(pca, X).correlations.round(3), sep="\n")

days = stats.samples(pca, X)
limits = stats.control_limits(pca, X, alpha=0.01, rows="fitted")
unusual = (days.t2 > limits.t2) | (days.q > limits.q)
print("\nBeyond the 99% limits:", X[unusual], sep="\n")

figure = Figure(figsize=(11, 9), layout="constrained")
(biplot, circle), (loadings, outliers) = figure.subplots(2, 2)
plot.biplot(pca, X, months, ax=biplot)
plot.correlation_circle(pca, X, ax=circle)
plot.loadings(pca, ax=loadings)
plot.outliers(pca, X, months, alpha=0.01, ax=outliers)
figure.savefig(args.output)
print(f"Wrote {args.output}")
