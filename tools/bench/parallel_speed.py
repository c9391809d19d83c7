#!/usr/bin/env python3
"""Times two MPI ranks of one thread beside one rank of two, in alternation, and prints a Markdown table.

Each round runs every layout once, and PyTorch alone and with DDP and FSDP, in fresh processes. A row
sets its best step against the best step of the same program on one rank. The pipeline's row is also
divided by what its bubble allows.
"""

import sys
from pathlib import Path

from harness import call, metrics_of, parser_for, scratch, set_flags
from training import WORKLOADS, add_options, plan_of, time_torch, write_workload

LAYOUTS = {
    "`ddp`": ["parallel.sharding=ddp"],
    "`zero1`": ["parallel.sharding=zero1"],
    "`zero2`": ["parallel.sharding=zero2"],
    "`zero3`": ["parallel.sharding=zero3"],
    "tensor 2": ["parallel.tensor=2"],
    "tensor 2, sequence": ["parallel.tensor=2", "parallel.sequence=true"],
    "pipeline 2": ["parallel.pipeline=2"],
}
TORCH = {"PyTorch": [], "PyTorch DDP": ["--parallel=ddp"], "PyTorch FSDP": ["--parallel=fsdp"]}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2"]


def time_layout(program: Path, config: Path, keys: list[str]) -> float:
    """The best step of one rank, or of two if there are keys."""
    flags = set_flags([*keys, "run.threads=1"] if keys else [])
    call([*(MPIRUN if keys else []), program, "run", config, *flags], config.parent)
    return min(float(step["seconds"]) for step in metrics_of(config.parent / "runs/train")[1:])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("workload", nargs="?", default="llama-small", choices=list(WORKLOADS))
    parser.add_argument("--no-torch", action="store_true", help="leave out PyTorch")
    add_options(parser)
    args = parser.parse_args()
    args.threads = 2
    workload = WORKLOADS[args.workload]
    best: dict[str, float] = {}
    with scratch() as folder:
        config = write_workload(folder, workload, args.threads)
        micro_batches = plan_of(args.m3d, config, ["parallel.pipeline=2"])["layout"]["micro_batches"]
        for _ in range(args.rounds):
            now = {name: time_layout(args.m3d, config, keys) for name, keys in {"m3d": [], **LAYOUTS}.items()}
            for name, flags in {} if args.no_torch else TORCH.items():
                now[name] = time_torch(args, args.workload, flags)["step_seconds_best"]
            print({name: round(seconds, 3) for name, seconds in now.items()}, file=sys.stderr, flush=True)
            best = {name: min(seconds, best.get(name, seconds)) for name, seconds in now.items()}

    print("| Layout | Tokens/s | Of one rank |\n|---|---|---|")
    for name, seconds in best.items():
        share = best["PyTorch" if name in TORCH else "m3d"] / seconds
        allowed = micro_batches / (micro_batches + 1)
        bubble = f", which is {share / allowed:.0%} of the {allowed:.0%} that its bubble allows"
        rate = workload.shape.tokens / seconds
        print(f"| {name} | {rate:,.0f} | {share:.0%}{bubble if name.startswith('pipeline') else ''} |")


if __name__ == "__main__":
    main()
