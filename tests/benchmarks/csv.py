"""CSV files to their components: a long one against pandas with scikit-learn, and wide ones."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv

COLUMNS, COMPONENTS, BLOCK = 50, 10, 10_000
WIDE_ROWS = 20

RIVAL = f"""
import json, sys, pandas
from sklearn.decomposition import PCA
pca = PCA({COMPONENTS}).fit(pandas.read_csv(sys.argv[1]))
variances = pca.explained_variance_.tolist()
print(json.dumps(dict(n_samples=pca.n_samples_, explained_variance=variances)))
"""

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(megabytes: int = 1000) -> list[tuple[str, float, float, float]]:
    """Each contender's name, seconds, largest relative error and peak memory in MB."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        reference = write_table(path, megabytes)
        commands = {
            "xpca fit": ["-m", "xpca", "fit", path, "-k", str(COMPONENTS), "--json"],
            "pandas.read_csv + scikit-learn": ["-c", RIVAL, path],
        }
        results = [(name, *_run(arguments, reference)) for name, arguments in commands.items()]
        for columns in 100 * megabytes, 1000 * megabytes:
            reference = write_wide_table(path, columns)
            name = f"xpca fit, {WIDE_ROWS} x {columns:,} in {path.stat().st_size / 1e6:,.0f} MB"
            results.append((name, *_run(commands["xpca fit"], reference)))
        return results


def write_wide_table(path: Path, columns: int) -> np.ndarray:
    """Write a few long rows with four decimals. Returns their leading singular values."""
    X = np.random.default_rng(0).normal(5, 1, (WIDE_ROWS, columns)).round(4)
    header = ",".join(f"x{i}" for i in range(columns))
    np.savetxt(path, X, "%.4f", ",", header=header, comments="")
    return np.linalg.svdvals(X - X.mean(axis=0))[:COMPONENTS]


def write_table(path: Path, megabytes: int) -> np.ndarray:
    """Write correlated columns with six decimals. Returns their leading singular values."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((COLUMNS, COLUMNS))).Q
    mixing = np.geomspace(10, 0.1, COLUMNS)[:, None] * rotation
    names = [f"x{i}" for i in range(COLUMNS)]
    triangle = np.empty((0, COLUMNS + 1))
    with open(path, "wb") as file:
        while (size := file.tell()) < megabytes * 1e6:
            block = np.round(rng.standard_normal((BLOCK, COLUMNS)) @ mixing + 5, 6)
            table = pa.table(list(block.T.copy()), names)
            csv.write_csv(table, file, csv.WriteOptions(include_header=not size))
            # QR against a leading column of ones centres the rest, without holding the table.
            with_ones = np.column_stack([np.ones(BLOCK), block])
            triangle = np.linalg.qr(np.vstack([triangle, with_ones]), mode="r")
    return np.linalg.svdvals(triangle[1:, 1:])[:COMPONENTS]


def _run(arguments: list, reference: np.ndarray) -> tuple[float, float, float]:
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    printed, usage = output.splitlines()
    result, (seconds, peak) = json.loads(printed), map(float, usage.split())
    values = np.sqrt(np.multiply(result["explained_variance"], result["n_samples"] - 1))
    error = float(np.max(np.abs(values / reference - 1)))
    return seconds, error, peak * (1 if sys.platform == "darwin" else 1024) / 1e6
