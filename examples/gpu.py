"""Time one large fit of a NumPy array beside scikit-learn, on a GPU if this machine has one."""

import argparse
import logging
import sys
import time

import numpy as np
import sklearn.decomposition

import xpca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=200_000)
parser.add_argument("--columns", type=int, default=768)
parser.add_argument("-k", type=int, default=64)
parser.add_argument("--device", default="auto", help="auto, cuda, cuda:1, mps or cpu")
args = parser.parse_args()

X = np.random.default_rng(0).standard_normal((args.rows, args.columns), dtype=np.float32)
X /= np.arange(1, args.columns + 1) ** 0.5  # so that the variances fall as 1 / i
print(f"Data: {args.rows:,} x {args.columns:,} float32 in NumPy, {X.nbytes / 1e6:,.0f} MB")

# Each line of xpca's log is one attempt of the solver, and says where it ran.
attempts, handler = [], logging.Handler()
handler.emit = lambda record: attempts.append(record.args)
logging.getLogger("xpca").addHandler(handler)
logging.getLogger("xpca").setLevel(logging.DEBUG)


def timed(estimator):
    """The second of two fits, since the first also loads libraries and wakes the card."""
    for _ in range(2):
        start = time.perf_counter()
        estimator.fit(X)
    return estimator, time.perf_counter() - start


try:
    ours, our_seconds = timed(xpca.PCA(args.k, device=args.device))
except ValueError as error:
    sys.exit(str(error))
used = "{library} on {device}, {solver} in {precision}".format(**attempts[-1])
print(f"xpca: {our_seconds:.3f} s, with {used}")

theirs, their_seconds = timed(sklearn.decomposition.PCA(args.k, random_state=0))
print(f"scikit-learn: {their_seconds:.3f} s, with numpy on cpu")
difference = np.abs(ours.singular_values_ / theirs.singular_values_ - 1).max()
print(
    f"Speed-up: {their_seconds / our_seconds:.2f}x. The singular values differ by {difference:.0e}."
)
