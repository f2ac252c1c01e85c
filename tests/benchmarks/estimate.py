"""What the GPU workloads would take on an H100, by the pretend card's bill."""

import math
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

import xpca
from xpca._solvers.choose import Problem

from ..pretend_cuda import card
from ..pretend_cuda.bill import BUS_BYTES_PER_SECOND
from ..pretend_cuda.places import marked
from . import report
from .peers import BATCHES, plain_scatter

HEADER = ["Workload", "Estimate", "Against plain torch", "Launches", "Waits", "Most ms in"]
# The most that really runs, before the bill is extended to the full size. Much less than a block
# would be multiplied in other panels, and would round otherwise, than the full size is.
ELEMENTS, PRODUCTS = 2**29, 2**39


def lines(workloads):
    """A Markdown table, line by line, since the larger workloads take minutes to emulate."""
    yield "There is no CUDA card here. These are estimates for an H100, not measurements."
    yield "Launches and waits are those of a smaller run.\n"
    yield report.table(HEADER)
    for name, w in workloads.items():
        if w.on_host:
            yield from host_lines(name, w)
            continue
        seconds, bill, parts = stream_seconds(w) if w.batch else xpca_seconds(w)
        most = ", ".join(f"{op} {1e3 * share:.1f}" for op, share in parts.most_common(4))
        times = report.duration(seconds), f"{baseline_seconds(w) / seconds:.2f}x"
        yield report.line([f"{name}: {w}", *times, bill.launches, bill.waits, most])


def host_lines(name, w):
    """Against a plain upload at the bus's full rate. The host's own copying is not counted."""
    length = min(w.n, 2**27 // w.d)
    X = replace(w, n=length).make().numpy()

    def bill_of(X, room):
        with card() as bill, patch("xpca._data.sent._room", lambda rows: room):
            xpca.PCA(w.k, device="cuda").fit(X)
        return bill

    for label, room in ("it fits", math.inf), ("it does not fit", 0):
        once, twice = bill_of(X, room), bill_of(np.concat([X, X]), room)
        seconds = once.seconds + (twice.seconds - once.seconds) * (w.n / length - 1)
        speed = 4 * w.n * w.d / BUS_BYTES_PER_SECOND / seconds
        times = report.duration(seconds), f"{speed:.2f}x of a plain upload"
        uploads = f"each byte is uploaded {(twice.uploaded - once.uploaded) / X.nbytes:.2f} times"
        yield report.line([f"{name}: {w}, {label}", *times, once.launches, once.waits, uploads])


def xpca_seconds(w):
    """The same data once and twice over takes the same steps, so the difference is what grows."""
    long, axis = max(w.n, w.d), int(w.n < w.d)
    short = min(w.n, w.d)
    length = min(long, max(2 * short, min(ELEMENTS // short, PRODUCTS // short**2)))
    X = replace(w, **{"d" if axis else "n": length}).make()
    bills = [bill_for(torch.cat([X] * n, axis), w) for n in (1, 2)[: 1 + (length < long)]]
    first, growth = bills[0], bills[-1].busy - bills[0].busy
    parts = first.busy + Counter({op: t * (long / length - 1) for op, t in growth.items()})
    return first.seconds - first.busy.total() + parts.total(), first, parts


def stream_seconds(w):
    """For each batch of a stream that is under way. Some batches do the work of several."""
    X, stream = w.make(), xpca.IncrementalPCA(w.k)
    with card():
        stream.partial_fit(marked(X))
    with card() as bill:
        for _ in range(BATCHES):
            stream.partial_fit(X)
    parts = Counter({op: seconds / BATCHES for op, seconds in bill.busy.items()})
    each = replace(bill, launches=bill.launches // BATCHES, waits=round(bill.waits / BATCHES))
    return bill.seconds / BATCHES, each, parts


def bill_for(X, w):
    # The route is that of the full size, where fixed costs count for less.
    full = Problem.of
    with card() as bill, patch.object(Problem, "of", lambda *a: full(*a)._replace(n=w.n, d=w.d)):
        xpca.PCA(w.k).fit(marked(X))
    return bill


def baseline_seconds(w):
    with card() as bill:
        X = marked(torch.empty(w.n, w.d, dtype=w.dtype, device="meta")).float()
        product = plain_scatter(X if w.n >= w.d else X.T)
        product.add_(product) if w.batch else torch.linalg.eigh(product)
    return bill.seconds
