"""Tables with gaps: against the complete fit, and beside statsmodels' `fill-em`."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from xpca import PCA

from .report import duration, table
from .timing import race

ROWS, COLUMNS, COMPONENTS, GAPS = 100_000, 200, 10, 0.1
GENOTYPES = 2_500, 100_000
RIVAL_ROWS = 500  # statsmodels takes a full SVD in every iteration
HEADER = ["Table", "Contender", "Time", "Complete fits", "Extra memory / input", "Error in gaps"]
# The deviations along the axes. Iteration is slower where none stands out after the tenth.
SPECTRA = {
    "rank 10 and noise": np.r_[np.linspace(10, 3, COMPONENTS), np.full(COLUMNS - COMPONENTS, 0.5)],
    "variance 1/i": np.arange(1, COLUMNS + 1) ** -0.5,
}


def gaps(scale=1.0):
    """A Markdown table. The error is the root mean square, in deviations of the hidden values."""
    lines = []
    for spectrum in SPECTRA:
        for dtype in "float32", "float64":
            lines += compare(spectrum, int(ROWS * scale), dtype)
    rivals = {"statsmodels fill-em": fill_em} if find_spec("statsmodels") else {}
    lines += compare("rank 10 and noise", int(RIVAL_ROWS * scale), "float64", rivals)
    return table(HEADER, lines)


def genotypes(scale=1.0):
    """Allele counts from three populations, with 2% gaps that take their column's mean."""
    rng, (n, d) = np.random.default_rng(0), (max(30, int(size * scale)) for size in GENOTYPES)
    frequencies = (rng.uniform(0.1, 0.9, d) + rng.normal(0, 0.05, (3, d))).clip(0.01, 0.99)
    whole = np.array([rng.binomial(2, frequencies[i % 3]) for i in range(n)], "float32")
    X = np.where(rng.random(whole.shape, "float32") < 0.02, np.nan, whole)
    runs = {
        "the complete fit": partial(PCA(COMPONENTS).fit, whole),
        'missing="mean"': partial(PCA(COMPONENTS, missing="mean").fit, X),
    }
    results = race(runs, None)
    complete = results["the complete fit"].seconds
    lines = [
        (name, duration(r.seconds), f"{complete / r.seconds:.2f}x", f"{r.megabytes:.0f}")
        for name, r in results.items()
    ]
    return table([f"{n:,} x {d:,} float32", "Time", "Speed", "Extra MB"], lines)


def compare(spectrum, n, dtype, rivals=()):
    rng, n = np.random.default_rng(0), max(n, 2 * COLUMNS)
    axes = np.linalg.qr(rng.standard_normal((COLUMNS, COLUMNS))).Q
    whole = (rng.standard_normal((n, COLUMNS)) * SPECTRA[spectrum] @ axes).astype(dtype)
    hidden = rng.random(whole.shape) < GAPS
    X, fillers = np.where(hidden, np.nan, whole), {}

    def fit(name, contender):
        fillers[name] = contender(X)

    contenders = {"xpca": impute, **dict(rivals)}
    runs = {name: partial(fit, name, contender) for name, contender in contenders.items()}
    results = race({"xpca, complete": lambda: PCA(COMPONENTS).fit(whole), **runs}, None)
    label, complete = f"{n:,} x {COLUMNS} {dtype}, {spectrum}", results["xpca, complete"].seconds
    for name, result in results.items():
        error = result.failure or "-"
        if name in fillers:
            misses = (fillers[name]() - whole)[hidden]
            error = f"{np.sqrt(np.mean(misses**2)) / whole[hidden].std():.4f}"
        times, memory = result.seconds / complete, result.megabytes * 1e6 / X.nbytes
        yield label, name, duration(result.seconds), f"{times:.1f}", f"{memory:.2f}", error


def impute(X):
    """Fit, and give a function that returns the filled table."""
    return partial(PCA(COMPONENTS, missing="impute").fit(X).impute, X)


def fill_em(X):
    from statsmodels.multivariate.pca import PCA as Rival

    model = Rival(X, COMPONENTS, standardize=False, missing="fill-em")
    return lambda: model.projection
