"""How much memory this process may still take."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
KILOBYTE = 1024  # bytes, as Linux counts them


def host_memory() -> float:
    """The machine's bytes, or on Linux what `ulimit` or a container leaves, if that is less."""
    if not hasattr(os, "sysconf"):
        return math.inf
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
    """NumPy and CuPy raise MemoryError. PyTorch and JAX say so in a RuntimeError."""
    return isinstance(error, MemoryError) or "out of memory" in str(error).lower()
