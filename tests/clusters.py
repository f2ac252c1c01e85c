"""A Dask cluster on this machine, whose workers import little."""

import multiprocessing
from contextlib import ExitStack, contextmanager
from importlib import import_module

import dask
from distributed import Client, LocalCluster

from .backends import PLACES

# A fork server imports these once, where each spawned worker would take seconds over them.
PRELOADED = ["distributed", "dask.array", "pandas", "scipy.sparse", "torch._dynamo", "xpca"]
HELD = ExitStack()  # a worker's stand-in, for as long as it lives


@contextmanager
def two_workers(folder):
    """The client of two workers, each in a process of its own."""
    method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    if method == "forkserver":
        multiprocessing.set_forkserver_preload(PRELOADED)
        import_module("multiprocessing.forkserver").ensure_running()  # before Dask sets its own
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": method}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def enter_stand_in(name):
    """A worker imports the module of a function that it runs, so this is not in a test file."""
    HELD.enter_context(PLACES[name].context())
    if name == "pretend-cuda":
        HELD.enter_context(import_module("tests.pretend_cuda").pickling())
