"""Run the tests on torch CUDA and CuPy, then the GPU benchmark, into one Markdown report."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from .backends import PLACES

ROOT = Path(__file__).parent.parent
TEST_SECONDS, BENCHMARK_SECONDS = 280, 180
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # any that warns would fail the whole run


def run(arguments, seconds, **variables):
    """Whether a Python command succeeded in time, and what it printed until then."""
    command, env = [sys.executable, "-u", "-m", *arguments], os.environ | variables
    try:
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return False, f"{(late.stdout or b'').decode()}\n\nStopped after {seconds} seconds."
    errors = f"\n{done.stderr.decode()[-4000:]}" if done.returncode else ""
    return not done.returncode, done.stdout.decode() + errors


def run_tests():
    workers = min(12, os.cpu_count() or 1)
    options = ["-q", "--tb=line", "-rf", "-n", str(workers), "-k", "cuda or cupy"]
    options += ["--continue-on-collection-errors", "-p", "xdist.plugin"]
    files = [
        str(path)
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if re.search(r"\bplace\b", path.read_text("utf-8")) and "plot" not in path.parts[-2]
    ]
    places = {"XPCA_ONLY": "cuda,cupy", "XPCA_REQUIRE": "cuda,cupy", "OMP_NUM_THREADS": "1"}
    passed, output = run(["pytest", *options, *files], TEST_SECONDS, **places, **NO_PLUGINS)
    return passed, f"```text\n{output}\n```"


def run_benchmark(device):
    small = ["--scale", "0.002"] if device == "cpu" else []
    arguments = ["tests.benchmarks", "--gpu-workloads", "--device", device, *small]
    return run(arguments, BENCHMARK_SECONDS)


def main():
    parser = argparse.ArgumentParser("python -m tests.gpu_check", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu runs only a small benchmark")
    parser.add_argument("--output", default="gpu-report.md", type=Path)
    args = parser.parse_args()
    sections = {}
    if args.device != "cpu":
        if not PLACES["cuda"].available():
            sys.exit("gpu-check needs an NVIDIA GPU, and PyTorch finds none.")
        if not PLACES["cupy"].available():
            sys.exit('gpu-check needs CuPy: pip install ".[cuda12]" or ".[cuda13]".')
        sections["Tests"] = run_tests()
    sections["Benchmark"] = run_benchmark(args.device)

    report = f"# xpca on {args.device}\n"
    for title, (passed, text) in sections.items():
        report += f"\n## {title}: {'passed' if passed else 'FAILED'}\n\n{text}\n"
    args.output.write_text(report, encoding="utf-8")
    print(f"{report}\nWritten to {args.output}.")
    return 0 if all(passed for passed, _ in sections.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
