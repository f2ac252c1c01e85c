"""Time xpca and each installed peer in turn, and print Markdown."""

import argparse
import os
import sys
import traceback

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's array API mode needs it before SciPy loads

import torch

from ..backends import PLACES
from . import estimate, peers, report, sweep, workloads
from .studies import STUDIES
from .timing import all_sound, race


def parse():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: every workload")
    parser.add_argument("--device", default="cpu", help="cuda gives estimates if there is no card")
    parser.add_argument("--gpu-workloads", action="store_true", help="even with --device cpu")
    parser.add_argument("--scale", type=float, default=1, help="shrink rows and columns by this")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's tables")
    parser.add_argument("--no-other-peers", action="store_true", help="scikit-learn alone")
    parser.add_argument("--chart", metavar="FILE.png", help="draw time against error")
    studies = ["sweep", *STUDIES]
    parser.epilog = f"Workloads: {', '.join(workloads.CPU)}. Studies: {', '.join(studies)}."
    args = parser.parse_args()
    args.gpu_workloads |= args.device != "cpu"
    args.suite = workloads.GPU if args.gpu_workloads else workloads.CPU
    if args.device == "cpu":
        args.suite = {name: w for name, w in args.suite.items() if not w.on_host}
    if unknown := set(args.names) - {*args.suite, *studies}:
        parser.error(
            f"unknown: {', '.join(unknown)}. Choose from {', '.join([*args.suite, *studies])}"
        )
    return args


def run_workload(name, args):
    w = args.suite[name].shrunk(args.scale)
    if args.device != "cpu":
        w = w.within(torch.cuda.mem_get_info(args.device)[1])
    if args.gpu_workloads:
        with_cupy = args.device != "cpu" and PLACES["cupy"].available
        contenders, expected = peers.gpu_race(w, args.device, True, with_cupy)
        baselines = peers.GPU_BASELINES
    else:
        X = w.make(args.device)
        expected = workloads.reference(X, w.k)
        contenders, baselines = peers.on_cpu(name, X, w), [peers.BASELINE]
        if not args.no_other_peers and not w.batch:
            contenders |= peers.other_cpu_peers(X, w.k, expected)
    results = race(
        contenders, expected, args.device, "float64" if w.dtype == torch.float64 else "float32"
    )
    print(*report.result_lines(f"{name}: {w}", results, baselines), sep="\n", flush=True)
    return results


def main():
    args = parse()
    names, all_results, sound = args.names or list(args.suite), {}, True
    if args.device != "cpu" and not torch.cuda.is_available():
        for line in estimate.lines({name: args.suite[name].shrunk(args.scale) for name in names}):
            print(line, flush=True)
        return 0
    print(report.machine(args.device), end="\n\n")
    if set(names) & set(args.suite):
        print(report.table(report.HEADER))
    for name in sorted(names, key=lambda name: name not in args.suite):
        try:
            if name == "sweep":
                for line in sweep.lines(args.seed, args.scale):
                    print(line, flush=True)
                    sound &= sweep.MISS not in line
            elif name in STUDIES:
                print(f"\n{STUDIES[name](args.scale)}", flush=True)
            else:
                all_results[name] = run_workload(name, args)
                sound &= all_sound(all_results[name])
        except Exception as error:  # one case must not hide the rest
            traceback.print_exc()
            print(report.line([name, f"failed: {type(error).__name__}"]), flush=True)
            sound = False
    if args.chart and all_results:
        report.chart(all_results).savefig(args.chart, dpi=90)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
