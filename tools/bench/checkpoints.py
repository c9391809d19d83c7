#!/usr/bin/env python3
"""What checkpoints cost a run.

stall:  the pause between two steps of gpt2-124m when it saves, against the length of a step. The step is
        one sample, which is the shortest that the recipe can have.
memory: the resident memory of a small run on four ranks that saves often, over 5,000 steps.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import ROOT, parser_for, scratch

RECIPE = ROOT / "configs/gpt2-124m.toml"
SMALL = """
model = { layers = 2, hidden = 32, heads = 2, hidden_dropout = 0.1 }
data = { path = "corpus.txt", seq_len = 16 }
train = { steps = 1000000, batch = 4 }
curriculum = { min = 4, steps = 400, multiple = 2 }
parallel = { tensor = 2, sharding = "zero1" }
checkpoint = { every = 20 }
eval = { every = 100, batches = 1 }
"""


def follow(command: list[str | Path], folder: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Runs m3d, and gives its process id and each step's metrics as they are logged."""
    (folder / "corpus.txt").write_text(" ".join(f"{i * i} is a square." for i in range(20000)))
    (folder / "run").mkdir()
    (folder / "run" / "metrics.jsonl").touch()
    command = [*command, "--set", "run.dir=run", "--set", "run.loggers=['jsonl']"]
    with (folder / "run/metrics.jsonl").open() as metrics, subprocess.Popen(command, cwd=folder) as process:
        try:
            line = ""
            while True:
                ended = process.poll() is not None
                line += metrics.readline()
                if line.endswith("\n"):
                    yield process.pid, json.loads(line)
                    line = ""
                elif ended:
                    break
                else:
                    time.sleep(0.005)
        finally:
            process.kill()
    if process.returncode != 0:
        sys.exit(f"m3d exited with {process.returncode}")


def stall(m3d: Path, folder: Path) -> None:
    every, saves = 4, 2
    model = RECIPE.read_text().split("[tokenizer]")[0]
    (folder / "train.toml").write_text(
        f'data = {{ path = "corpus.txt", seq_len = 1024 }}\ntrain = {{ steps = 1000, batch = 1 }}\n'
        f"checkpoint = {{ every = {every}, keep = 1 }}\neval.every = 0\n{model}"
    )
    ends, lengths = [], []
    for _, metrics in follow([m3d, "run", "train.toml"], folder):
        ends.append(time.monotonic())
        lengths.append(metrics["seconds"])
        if metrics["step"] == every * saves + 2:
            break
    step = statistics.median(lengths[1:every])
    print(f"a step takes {step:.2f} s; each took", " ".join(f"{length:.2f}" for length in lengths))
    for saved in range(every, every * saves + 1, every):
        pause = ends[saved] - lengths[saved] - ends[saved - 1]
        print(f"saving step {saved} stalls for {pause:.2f} s, or {pause / step:.2f} of a step")


def memory(m3d: Path, folder: Path) -> None:
    (folder / "train.toml").write_text(SMALL)
    for process, metrics in follow([m3d, "run", "train.toml", "--ranks", "4"], folder):
        if metrics["step"] % 500 == 0:
            pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
            print(f"step {metrics['step']:5}: {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f} MB")
        if metrics["step"] == 5000:
            break


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("what", choices=["stall", "memory"])
    arguments = parser.parse_args()
    with scratch(own_cache=True) as folder:
        (stall if arguments.what == "stall" else memory)(arguments.m3d, folder)


if __name__ == "__main__":
    main()
