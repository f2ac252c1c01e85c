"""Results as Markdown, and as a chart."""

import math
import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

HEADER = ["Workload", "Contender", "Time", "Speed-up", "Error", "Contract", "Extra MB"]
PACKAGES = "numpy scipy scikit-learn torch cupy-cuda12x cupy-cuda13x cuml torch-pca faiss-cpu"


def machine(device):
    name = platform.processor()
    with suppress(OSError, IndexError):
        name = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    parts = [f"{name}, {os.cpu_count()} cores", f"Python {platform.python_version()}"]
    if device != "cpu":
        parts.insert(0, f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}")
    for package in PACKAGES.split():
        with suppress(PackageNotFoundError):
            parts.append(f"{package} {version(package)}")
    return "; ".join(parts) + "."


def line(cells):
    return "| " + " | ".join(str(cell).replace("|", "/") for cell in cells) + " |"


def table(header, rows=()):
    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def duration(seconds):
    for size, unit in (1, "s"), (1e-3, "ms"), (1e-6, "µs"):
        if seconds >= size:
            return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"
    return "-"


def result_lines(label, results, baselines):
    baseline = min(
        (results[name].seconds for name in baselines if name in results and results[name].times),
        default=math.nan,
    )
    for name, r in results.items():
        if r.failure:
            yield line([label, name, f"failed: {r.failure}", "", "", "", ""])
        else:
            ours = name.startswith("xpca") and r.solver
            accuracy = (
                ["", ""]
                if r.accurate is None
                else [f"{r.error:.0e}", "yes" if r.accurate else "no"]
            )
            speed = [duration(r.seconds), f"{baseline / r.seconds:.2f}x"]
            yield line(
                [
                    label,
                    f"{name} ({r.solver})" if ours else name,
                    *speed,
                    *accuracy,
                    f"{r.megabytes:.0f}",
                ]
            )
        label = ""


def chart(all_results):
    """A figure of time against error, a panel for each workload."""
    from matplotlib.figure import Figure

    columns = min(4, len(all_results))
    rows = math.ceil(len(all_results) / columns)
    figure = Figure(figsize=(3 * columns, 2.5 * rows + 0.6), layout="constrained")
    legend = {}
    for i, (workload, results) in enumerate(all_results.items(), start=1):
        ax = figure.add_subplot(rows, columns, i, title=workload, xscale="log", yscale="log")
        for name, r in results.items():
            name = "pca_lowrank, more iterations" if "niter" in name else name
            if r.accurate is not None and name != "xpca, torch":
                index = list(legend).index(name) if name in legend else len(legend)
                style = {"color": f"C{index}", "marker": "*os^vDP"[index % 7], "ls": ""}
                size = 13 if name == "xpca" else 7
                legend[name] = ax.plot(r.seconds, max(r.error, 1e-16), ms=size, **style)[0]
        for rtol in {r.rtol for r in results.values() if r.accurate is not None}:
            ax.axhline(rtol, color="grey", ls=":")
        times = [r.seconds for r in results.values() if r.times]
        ax.set_xlim(
            10 ** math.floor(math.log10(min(times) / 1.2)),
            10 ** math.ceil(math.log10(max(times) * 1.2)),
        )
        ax.tick_params(which="minor", labelbottom=False, labelleft=False)
        ax.margins(y=0.15)
    figure.supxlabel(
        "Seconds. Lower left is better; the dotted line is the contract's relative tolerance."
    )
    figure.supylabel("Largest relative error of a singular value")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend))
    return figure
