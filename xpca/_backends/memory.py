"""How much memory there is, and how large a block that leaves room for."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

# A block of this many entries takes 2 MB in float64, and stays in cache between the steps on it.
CPU_BLOCK = 2**18
# The least and the most entries in a GPU's block. Fewer would leave it idle, and more gain nothing.
GPU_BLOCKS = (2**22, 2**28)
# cuSOLVER takes this many matrices in one call, for which its workspace is about 1 GB.
EIGH_GROUP = 2**12


def gpu_block_size(size: int, free_bytes: Callable[[], float]) -> int:
    """The entries in a block of an array that has `size` entries."""
    if size <= 2**25:  # Asking a GPU for its free memory would take longer than the work.
        return 2**25
    return affordable_block(free_bytes(), *GPU_BLOCKS)


def affordable_block(free_bytes: float, least: int, most: int) -> int:
    """The entries in a block, from `least` to `most`, for a device with so much memory free."""
    # A block's copies take about 16 bytes for each entry, and may fill an eighth of the memory.
    affordable = min(max(least, free_bytes / 128), most)
    # The size is a power of two, so that small changes in free memory leave the rounding as it was.
    return 1 << int(math.log2(affordable))


CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_memory() -> float:
    """The machine's bytes, or on Linux what `ulimit` or a container leaves, if that is less."""
    if not hasattr(os, "sysconf"):  # as on Windows
        return import_module("psutil").virtual_memory().total
    room = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, KeyError):
        import resource

        status = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
        used = {name: 1024 * int(kilobytes) for name, kilobytes in status}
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
