"""Timing contenders in turn, with their error and memory."""

import ctypes
import gc
import math
import statistics
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from ..backends import to_numpy
from ..reference import bound, rtol_for

ROUNDS = 5
SLOW = {"cpu": 6, "gpu": 0.5}  # seconds past which one or two runs have to do


@dataclass
class Result:
    times: list = field(default_factory=list)
    error: float = math.nan  # the largest relative error of a singular value
    accurate: bool | None = None  # whether it meets the contract
    rtol: float = math.nan  # that contract's relative tolerance
    megabytes: float = math.nan
    solver: str = ""
    failure: str = ""

    @property
    def seconds(self):
        return statistics.median(self.times) if self.times else math.nan


def race(contenders, expected, device="cpu", dtype=np.float32, progress=lambda line: None):
    """Time each function, which returns a model or singular values, against `expected`."""
    results = {}
    for name, run in contenders.items():
        result = results[name] = first_run(run, expected, device, dtype)
        progress(f"{name}, first run: {result.failure or f'{result.seconds:.3g} s'}")
    slow = SLOW["cpu" if device == "cpu" else "gpu"]
    quick = [name for name, result in results.items() if result.seconds < SLOW["cpu"]]
    repeats = {name: max(1, min(200, int(0.05 / results[name].times.pop()))) for name in quick}
    for _ in range(ROUNDS):
        for name in quick:
            if sum(results[name].times) < 2 * slow:
                time.sleep(
                    0.15 * (device == "cpu")
                )  # the last contender's threads spin for a while
                runs = [timed(contenders[name], device)[0] for _ in range(repeats[name])]
                results[name].times.append(statistics.median(runs))
    return results


def all_sound(results):
    """Whether xpca ran and met the contract. A single batch of a stream gives nothing to judge."""
    ours = [result for name, result in results.items() if name.startswith("xpca")]
    return all(result.accurate is not False and not result.failure for result in ours)


def first_run(run, expected, device, dtype):
    """The warm-up, which also gives the error and the memory."""
    try:
        peak = watch_memory(device)
        seconds, outcome = timed(run, device)
    except Exception as error:  # one contender must not hide the rest
        traceback.print_exc()
        return Result(failure=f"{type(error).__name__}: {error}".splitlines()[0][:120])
    result = Result([seconds], megabytes=peak() / 1e6, solver=getattr(outcome, "solver_", ""))
    if outcome is not None and expected is not None:
        result.error, result.accurate = judge(outcome, expected, dtype)
        result.rtol = rtol_for(dtype)
    return result


def judge(outcome, expected, dtype=np.float32):
    values = to_numpy(getattr(outcome, "singular_values_", outcome))[: len(expected)]
    expected = expected[: len(values)]  # a fraction of the variance keeps only some
    miss, resolvable = np.abs(values - expected), expected > 1e-6 * expected[0]
    error = (miss[resolvable] / expected[resolvable]).max()
    return error, bool((miss <= bound(expected, dtype)).all())


def timed(run, device):
    wait = torch.cuda.synchronize if device != "cpu" else lambda: None
    wait()
    start = time.perf_counter()
    outcome = run()
    wait()
    return time.perf_counter() - start, outcome


def watch_memory(device):
    """A function that gives the peak bytes in use since now, beyond those in use now."""
    gc.collect()
    if device != "cpu":
        pool = sys.modules["cupy"].get_default_memory_pool() if "cupy" in sys.modules else None
        if pool is not None:
            pool.free_all_blocks()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

        def peak():
            return torch.cuda.max_memory_allocated() + (0 if pool is None else pool.total_bytes())

    elif sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the resident high-water mark

        def peak():
            return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    else:
        return lambda: math.nan
    before = peak()
    return lambda: peak() - before
