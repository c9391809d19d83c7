"""The parts of all.py that measure a few training steps: speed, memory, sharding and scaling."""

import argparse
import json
import sys
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from parallel_speed import LAYOUTS, time_layout
from results import Part, Report
from shapes import Shape
from training import WORKLOADS, Workload, plan_of, time_m3d, time_torch, write_workload

# Regression thresholds, and the sizes that they apply to.
MEAN_RATIO, LEAST_RATIO = 1.25, 1.1
ENOUGH_OF_PEAK = 0.8  # No ratio asks for more than this share of the FMA peak.
MEMORY_RATIOS = {"gpt-small": 0.6, "llama-small": 0.6, "gpt2-124m": 0.85, "bert-small": 0.6}
FSDP_RATIO = 1.3
LENGTHS = (1024, 2048, 4096, 8192)
LONG_RATE = 0.85  # The slowest length's FLOP/s over the fastest's.
LINEAR_SLACK = 1.1  # How much more a token may cost than one between the two shortest lengths.
ODD_SIZES = Workload(Shape("gpt2", 4, 200, 5, 800, 77, 26, 1001), 7)
ODD_RATE = 0.7


def sized(args: argparse.Namespace, name: str) -> Workload:
    return WORKLOADS[name].toy() if args.quick else WORKLOADS[name]


def run_torch(args: argparse.Namespace, name: str, flags: list[str]) -> list[dict[str, Any]]:
    """Eager, and then compiled. Compiling takes longer than all of a quick run."""
    modes = [["--toy"]] if args.quick else [[], ["--compile"]]
    return [time_torch(args, name, flags + mode) for mode in modes]


def run_m3d(args: argparse.Namespace, folder: Path, workload: Workload) -> dict[str, Any]:
    """A run's timing and plan, and the profile of its second step."""
    config = write_workload(folder, workload, args.threads)
    timing = time_m3d(args.m3d, config, ['run.profilers=["flops"]'])
    profile = json.loads((folder / "runs/train/profile.json").read_text())
    return asdict(timing) | {
        "flops": profile["flops_per_step"],
        "peak_flops": profile["peak_flops"],
        "ops": profile["ops"],
        "activations_mib": plan_of(args.m3d, config)["ranks"][0]["activations_bytes"] / 2**20,
    }


def flop_rate(runs: list[dict[str, Any]]) -> float:
    return float(max(run["flops"] / run["step_seconds"] for run in runs))


def op_cells(runs: list[dict[str, Any]], peak: float) -> dict[str, tuple[float, str]]:
    """Each op's share of the kernels' time, and that as a cell with its share of the peak."""
    best: dict[str, dict[str, Any]] = {}
    for op in sorted((op for run in runs for op in run["ops"]), key=lambda op: -op["seconds"]):
        best[op["op"]] = op
    total = sum(op["seconds"] for op in best.values())
    cells = {}
    for name, op in best.items():
        share = op["seconds"] / total
        of_peak = f" at {op['flops'] / op['seconds'] / peak:.0%}" if op["flops"] else ""
        cells[name] = (share, f"{share:.1%}{of_peak}")
    return cells


def add_op_table(report: Report, runs: dict[str, list[dict[str, Any]]], peak: float) -> None:
    columns = [op_cells(each, peak) for each in runs.values()]
    largest = dict(sorted(((op, cell[0]) for cells in columns for op, cell in cells.items())))
    shown = sorted((op for op in largest if largest[op] >= 0.005), key=lambda op: -largest[op])
    report.blocks.append(
        "Each op's share of the kernels' time, if it reaches 0.5%, and a product's share of the FMA peak:"
    )
    report.table(
        ["Op", *(f"`{name}`" for name in runs)],
        ([f"`{op}`", *(cells[op][1] if op in cells else "" for cells in columns)] for op in shown),
    )


def speed(args: argparse.Namespace, part: Part, folder: Path) -> Report:
    def one_round(name: str) -> dict[str, Any]:
        ours, theirs = run_m3d(args, folder / name, sized(args, name)), run_torch(args, name, [])
        if not (shape := sized(args, name).shape).takes(ours["flops"]):
            sys.exit(f"{name} is {ours['flops']:,.0f} FLOPs in m3d and {shape.flops:,} in PyTorch")
        return {"m3d": ours, "torch": theirs}

    rounds = {name: part.rounds(name, args.rounds, partial(one_round, name)) for name in WORKLOADS}
    runs = {name: [each["m3d"] for each in rounds[name]] for name in WORKLOADS}
    peak = max(run["peak_flops"] for each in runs.values() for run in each)
    report = Report(f"One rank, {args.threads} threads")
    rows, ratios, ceilings = [], [], []
    for name in WORKLOADS:
        ours = min(run["step_seconds"] for run in runs[name])
        theirs = min(run["step_seconds_best"] for each in rounds[name] for run in each["torch"])
        tokens, rate, ratio = sized(args, name).shape.tokens, flop_rate(runs[name]), theirs / ours
        start = max(run["start_seconds"] for run in runs[name])
        ratios.append(ratio)
        ceilings.append(ratio * ENOUGH_OF_PEAK * peak / rate)
        rows.append(
            [f"`{name}`", f"{tokens / ours:,.0f}", f"{tokens / theirs:,.0f}", f"{ratio:.2f}"]
            + [f"{rate / 1e9:.0f}", f"{rate / peak:.0%}", f"{start:.2f} s"]
        )
        needed = min(LEAST_RATIO, ceilings[-1])
        report.check(ratio >= needed, f"{name}: {ratio:.2f} times PyTorch's tokens/s; at least {needed:.2f}")
    mean, needed = geometric_mean(ratios), min(MEAN_RATIO, geometric_mean(ceilings))
    report.check(
        mean >= needed, f"geometric mean: {mean:.2f} times PyTorch's tokens/s; at least {needed:.2f}"
    )
    version = rounds["gpt-small"][0]["torch"][0]["torch"]
    report.blocks.append(
        f"The FMA peak is {peak / 1e9:.0f} GFLOP/s: the best burst that any run measured on a core, times "
        f"the cores.\nPyTorch {version}'s figure is the better of eager and compiled. "
        f"The ratios' geometric mean is {mean:.2f}."
    )
    report.table(
        ["Workload", "m3d tokens/s", "PyTorch tokens/s", "Ratio", "GFLOP/s", "Of peak", "First step after"],
        rows,
    )
    add_op_table(report, runs, peak)
    return report


def memory(args: argparse.Namespace, part: Part, folder: Path) -> Report:
    def one_round(name: str) -> dict[str, float]:
        config = write_workload(folder / name, sized(args, name), args.threads)
        theirs = run_torch(args, name, ["--default-malloc", "--steps=1"])
        return {"m3d": time_m3d(args.m3d, config).peak_mib, "torch": min(x["peak_rss_mib"] for x in theirs)}

    report = Report("Peak memory")
    rows = []
    for name, allowed in MEMORY_RATIOS.items():
        rounds = part.rounds(name, args.rounds, partial(one_round, name))
        ours, theirs = max(each["m3d"] for each in rounds), min(each["torch"] for each in rounds)
        ratio = ours / theirs
        rows.append([f"`{name}`", f"{ours:,.0f} MiB", f"{theirs:,.0f} MiB", f"{ratio:.2f}"])
        report.check(ratio <= allowed, f"{name}: {ratio:.3f} times PyTorch's memory; at most {allowed}")
    report.blocks.append("m3d's highest resident size, and PyTorch's lowest, with malloc at its defaults.")
    report.table(["Workload", "m3d", "PyTorch", "Ratio"], rows)
    return report


def sharding(args: argparse.Namespace, part: Part, folder: Path) -> Report:
    def one_round(name: str) -> dict[str, float]:
        ours = time_layout(args.m3d, write_workload(folder / name, sized(args, name), 1), LAYOUTS["`zero3`"])
        theirs = run_torch(args, name, ["--parallel=fsdp", "--threads=2"])
        return {"m3d": ours, "torch": min(run["step_seconds_best"] for run in theirs)}

    report = Report("ZeRO-3 beside FSDP")
    rows = []
    for name in ("gpt-small", "llama-small"):
        rounds = part.rounds(name, args.rounds, partial(one_round, name))
        ours, theirs = (min(each[program] for each in rounds) for program in ("m3d", "torch"))
        tokens, ratio = sized(args, name).shape.tokens, theirs / ours
        rows.append([f"`{name}`", f"{tokens / ours:,.0f}", f"{tokens / theirs:,.0f}", f"{ratio:.2f}"])
        report.check(ratio >= FSDP_RATIO, f"{name}: {ratio:.2f} times FSDP's tokens/s; at least {FSDP_RATIO}")
    report.blocks.append("Two ranks of one thread: m3d on MPI, and PyTorch, eager or compiled, on Gloo.")
    report.table(["Workload", "`zero3` tokens/s", "FSDP tokens/s", "Ratio"], rows)
    return report


def growth(sizes: dict[int, float]) -> float:
    """The steepest slope of size by length, over the first. It is 1 for a line, and 4 for a parabola."""
    slopes = [(sizes[longer] - sizes[shorter]) / (longer - shorter) for shorter, longer in pairwise(sizes)]
    return max(slopes) / slopes[0] if slopes[0] > 0 else float("inf")


def lengths(args: argparse.Namespace, part: Part, folder: Path) -> Report:
    llama = replace(sized(args, "llama-small"), steps=2)
    tried = [length // 16 for length in LENGTHS] if args.quick else list(LENGTHS)

    def one_round() -> list[dict[str, Any]]:
        return [run_m3d(args, folder, llama.resized(batch=1, seq=length)) for length in tried]

    rounds = part.rounds("llama-small", args.rounds, one_round)
    runs = {length: [each[index] for each in rounds] for index, length in enumerate(tried)}
    rates = {length: flop_rate(runs[length]) for length in tried}
    planned = {length: runs[length][0]["activations_mib"] for length in tried}
    resident = {length: max(run["peak_mib"] for run in runs[length]) for length in tried}
    report = Report("Long samples", ["The model of `llama-small`, with one sample a step."])
    report.table(
        ["Length", "GFLOP/s", "Activations", "Peak memory"],
        (
            [f"{n:,}", f"{rates[n] / 1e9:.0f}", f"{planned[n]:,.0f} MiB", f"{resident[n]:,.0f} MiB"]
            for n in tried
        ),
    )
    for what, sizes in {"planned activations": planned, "resident memory": resident}.items():
        report.check(
            growth(sizes) <= LINEAR_SLACK,
            f"{what}: a late token costs {growth(sizes):.2f} times an early one; at most {LINEAR_SLACK}",
        )
    kept = min(rates.values()) / max(rates.values())
    report.check(
        kept >= LONG_RATE, f"slowest length: {kept:.1%} of the best FLOP/s; at least {LONG_RATE:.0%}"
    )
    return report


def odd_sizes(args: argparse.Namespace, part: Part, folder: Path) -> Report:
    odd = ODD_SIZES.resized(layers=1, batch=1) if args.quick else ODD_SIZES
    pair = {"`gpt-small`": sized(args, "gpt-small"), "Hidden 200, 5 heads, length 77, vocabulary 1,001": odd}
    rounds = part.rounds("both", args.rounds, lambda: [run_m3d(args, folder, each) for each in pair.values()])
    rates = [flop_rate(list(runs)) for runs in zip(*rounds, strict=True)]
    kept = rates[1] / rates[0]
    report = Report("Sizes off the fast path")
    report.table(
        ["Sizes", "GFLOP/s", "Share"],
        (
            [name, f"{rate / 1e9:.0f}", f"{rate / rates[0]:.0%}"]
            for name, rate in zip(pair, rates, strict=True)
        ),
    )
    report.check(kept >= ODD_RATE, f"{kept:.1%} of gpt-small's FLOP/s; at least {ODD_RATE:.0%}")
    return report
