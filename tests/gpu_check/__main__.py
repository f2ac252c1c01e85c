"""Check xpca on a GPU, in order of value: smoke fits, speed, the tests, and the other peers."""

import argparse
import os
import resource
import signal
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from .runner import Report, Step, run_all

# The keys of `benchmarks.workloads.GPU`, the most telling first. That module needs PyTorch.
WORKLOADS = "embeddings host embeddings-half activations wide skinny stream-half small"
PLACES = {"cuda": "cuda,cupy,jax", "cpu": "pretend-cuda,pretend-cupy,jax"}
# Shares of the whole time. Most steps take far less, and the tests get what they leave.
SMOKE, WORKLOAD, PEERS = 0.1, 0.1, 0.15
LEAST_SMOKE, LEAST_WORKLOAD = 120, 30  # seconds, under any deadline; CuPy may have to compile
LEAST_HOST = 120  # seconds; 16 GB are made on the host, and then uploaded or fitted there
MOST_WORKERS = 8  # each holds a CUDA context, of about half a gigabyte
REHEARSED = [
    *(f"tests/devices/test_{name}.py" for name in ("uses", "sending", "real_machines")),
    "tests/devices/test_choosing_a_device.py",
    "tests/containers/test_out_of_core.py",
]
DASK = "tests/devices/test_dask.py"
NOT_ON_A_GPU_IMAGE = """anndata array_api_strict chardetng_py dask distributed faiss h5py hypothesis
    openpyxl polars pyarrow python_calamine safetensors transformers webencodings xarray xopen
    zarr"""
VARIABLES = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "SCIPY_ARRAY_API": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the card from the others
}
HIDING = """
from importlib.machinery import PathFinder
def find_spec(cls, name, *args, find=PathFinder.find_spec, **kwargs):
    return None if name in {} else find(name, *args, **kwargs)
PathFinder.find_spec = classmethod(find_spec)
"""


def steps(device, workloads):
    places = PLACES[device]

    def step(title, share, *arguments, **options):
        return Step(title, ["-m", "tests.gpu_check.steps", device, *arguments], share, **options)

    yield from (
        step(f"Smoke fit, {name}", SMOKE, "smoke", name, least=LEAST_SMOKE)
        for name in places.split(",")
    )
    for name in workloads:
        least = LEAST_HOST if name == "host" else LEAST_WORKLOAD
        yield step(f"Speed, {name}", WORKLOAD, "speed", name, least=least)
    if "host" in workloads:
        title = "scikit-learn and cuML, host"
        yield step(title, WORKLOAD, "peers", "host", least=LEAST_HOST, reserve=2 * PEERS)
    tests = REHEARSED if device == "cpu" else ["tests"]
    yield Step("Tests", pytest_arguments(device, tests), 1, reserve=PEERS)
    if device == "cpu":  # on a card these are among the others, if Dask is installed
        unhidden = (("PYTHONPATH", os.environ.get("PYTHONPATH", "")),)
        yield Step("Tests of Dask", pytest_arguments(device, [DASK]), 1, variables=unhidden)
    for name in (name for name in workloads if name != "host"):
        yield step(
            f"Other peers, {name}", WORKLOAD, "peers", name, least=LEAST_WORKLOAD, needed=False
        )


def pytest_arguments(device, tests):
    arguments = ["-m", "pytest", "-q", "-p", "tests.gpu_check.plugin", "-p", "no:cacheprovider"]
    arguments += [
        "--continue-on-collection-errors",
        "--tb=short",
        "-rs",
        "--places",
        PLACES[device],
    ]
    if find_spec("xdist"):
        arguments += ["-p", "xdist.plugin", "-n", str(min(MOST_WORKERS, os.cpu_count() or 1))]
    return arguments + tests


def hiding(packages, folder, env):
    """An environment in which no process can import them."""
    Path(folder, "sitecustomize.py").write_text(HIDING.format(packages), encoding="utf-8")
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))}


def parse():
    parser = argparse.ArgumentParser("python -m tests.gpu_check", description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda", choices=PLACES, help="cpu rehearses on the stand-ins")
    add("--output", default="gpu-report.md", type=Path, help="the report, which is added to")
    add("--deadline", default=540, type=float, metavar="SECONDS", help="for the whole check")
    add("--workloads", nargs="*", choices=WORKLOADS.split(), default=WORKLOADS.split())
    args = parser.parse_args()
    if not 0 < args.deadline < float("inf"):
        parser.error("--deadline must be a positive number of seconds")
    return args


def main():
    args = parse()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # so that the step is stopped too
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a late step is aborted, and may be huge

    title = "a GPU" if args.device == "cuda" else "the stand-ins, whose times mean nothing"
    try:
        report = Report(args.output)
        report.write(f"\n# xpca on {title}, {time.strftime('%Y-%m-%d %H:%M')}\n")
    except OSError as error:
        sys.exit(f"Cannot write the report to {args.output}: {error.strerror}.")
    places = PLACES[args.device]
    env = os.environ | VARIABLES | {"XPCA_ONLY": places, "XPCA_REQUIRE": places.split(",")[0]}
    with tempfile.TemporaryDirectory() as folder:
        if args.device == "cpu":
            env = hiding(NOT_ON_A_GPU_IMAGE.split(), folder, env)
        passed = run_all(steps(args.device, args.workloads), args.deadline, report, env)
    print(f"\nWritten to {args.output}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
