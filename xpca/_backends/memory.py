"""How much memory there is, and how large a block that leaves room for."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
KILOBYTE = 1024  # bytes, as Linux counts them

# Elements in a block.
CPU_BLOCK = 2**18  # stays in cache between the steps that work on it
GPU_BLOCKS = (2**22, 2**28)  # keeps a GPU busy; and past which nothing is gained
MODEST_SIZE = 2**25  # within it, asking a GPU for its free memory takes longer than the work
GPU_BYTES_PER_ELEMENT = 128  # of free memory, so that a block's copies take about an eighth
EIGH_GROUP = 2**12  # matrices in one call to cuSOLVER, whose workspace is then about 1 GB


def gpu_block_size(size: int, free_bytes: Callable[[], float]) -> int:
    """For an array of `size` elements."""
    if size <= MODEST_SIZE:
        return MODEST_SIZE
    return affordable_block(free_bytes(), *GPU_BLOCKS)


def affordable_block(free_bytes: float, least: int, most: int) -> int:
    affordable = min(max(least, free_bytes / GPU_BYTES_PER_ELEMENT), most)
    # A power of two, so that small changes in free memory leave the rounding as it was.
    return 1 << int(math.log2(affordable))


def host_memory() -> float:
    """The machine's bytes, or on Linux what `ulimit` or a container leaves, if that is less."""
    if not hasattr(os, "sysconf"):  # as on Windows
        return import_module("psutil").virtual_memory().total
    room = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, KeyError):
        import resource

        status = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
        used = {name: KILOBYTE * int(kilobytes) for name, kilobytes in status}
        for kind, name in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - used[name])
        for path in CGROUP_LIMITS:
            with suppress(OSError, ValueError):  # no such file, or "max"
                room.append(int(Path(path).read_text()) - used["RssAnon"])
    return max(0, min(room))


def is_out_of_memory(error: Exception) -> bool:
    """NumPy and CuPy raise MemoryError. PyTorch, JAX and RMM say so in a RuntimeError."""
    return isinstance(error, MemoryError) or bool(re.search("(?i)out.of.memory", str(error)))
