"""The steps that fit and time, each run as `python -m tests.gpu_check.steps DEVICE STEP NAME`."""

import sys
import time
import warnings
from contextlib import nullcontext

import numpy as np

import xpca

from ..backends import PLACES, assert_beside
from ..reference import assert_contract, decaying
from .runner import OUTCOME

REHEARSAL_SCALE = 0.001  # of each workload's sides
SMOKE_SHAPES = [(300, 20), (20_000, 256), (100, 3000)]  # small, large enough to lend, and wide
SLOWEST_KERNELS = 8


def smoke(device, name):
    """It also has CuPy compile its commonest kernels, and keep them for the later steps."""
    place = PLACES[name]
    if name == "jax" and not (place.available and (device == "cpu" or jax_has_a_card())):
        print(f"{OUTCOME}skipped, as there is no JAX that sees the card")
        return True
    if not place.available:
        sys.exit(f"{place.module} is not installed, or finds no NVIDIA GPU.")
    with place.context():
        print(place.module, sys.modules[place.module].__version__)
        for shape in SMOKE_SHAPES:
            X = decaying(np.random.default_rng(0), *shape).astype("float32")
            start = time.monotonic()
            pca = xpca.PCA(4).fit(place(X))
            assert_beside(pca.transform(place(X)), place(X))
            assert_contract(pca, X)
            sent = xpca.PCA(4, device=place(X[:1]).device).fit(X)
            assert isinstance(sent.transform(X), np.ndarray)
            assert_contract(sent, X)
            seconds = time.monotonic() - start
            print(f"{shape}: meets the contract, also if sent from NumPy, after {seconds:.1f} s")
    return True


def jax_has_a_card():
    import jax

    return jax.default_backend() == "gpu"


def timed(device, name, with_peers):
    import torch

    from ..benchmarks import peers, report, workloads
    from ..benchmarks.timing import all_sound, race

    rehearsing = device == "cpu"
    with_cupy = PLACES["pretend-cupy" if rehearsing else "cupy"].available
    stand_in = PLACES["pretend-cupy" if with_cupy else "pretend-cuda"]
    with stand_in.context() if rehearsing else nullcontext():
        print(report.machine("cuda"), end="\n\n")
        w = workloads.GPU[name].shrunk(REHEARSAL_SCALE if rehearsing else 1)
        w = w.within(torch.cuda.mem_get_info()[0])
        contenders, expected = peers.gpu_race(w, "cuda", with_peers, with_cupy)
        results = race(contenders, expected, "cuda", progress=print)
        lines = report.result_lines(f"{name}: {w}", results, peers.GPU_BASELINES)
        print("", report.table(report.HEADER), *lines, sep="\n")
        if w.on_host and with_peers and "cuML" not in results:
            print("\ncuML is not installed.")
        if not with_peers:
            print("", slowest_kernels(contenders["xpca, torch"], rehearsing), sep="\n")
    return all_sound(results)


def slowest_kernels(fit, rehearsing):
    """The stand-in's are timed on the CPU."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    from ..benchmarks import report

    activity = ProfilerActivity.CPU if rehearsing else ProfilerActivity.CUDA
    with profile(activities=[activity], acc_events=True) as run:
        fit()
        torch.cuda.synchronize()
    clock = "self_cpu_time_total" if rehearsing else "self_device_time_total"
    events = [(getattr(event, clock), event.count, event.key) for event in run.key_averages()]
    slowest = sorted(events, reverse=True)[:SLOWEST_KERNELS]
    rows = [(report.duration(micro / 1e6), count, key[:110]) for micro, count, key in slowest]
    return report.table(["Time", "Calls", "xpca's slowest kernels"], rows)


if __name__ == "__main__":
    device, step, name = sys.argv[1:]
    warnings.simplefilter("error", xpca.AccuracyWarning)
    passed = smoke(device, name) if step == "smoke" else timed(device, name, step == "peers")
    sys.exit(0 if passed else 1)
