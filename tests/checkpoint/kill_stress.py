#!/usr/bin/env python3
"""Breaks off a run's ranks at random moments, and checks that it ends exactly as an unbroken run does.

A rank gets SIGKILL or SIGHUP, and the others must then end by themselves. Or all are suspended, now and
then for longer than run.timeout, and must go on. About half of these wait for a save to be under way. With
--processes each rank is a process, joined by Gloo on loopback.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

RANKS = 4
TIMEOUT = 4  # Of processes. A rank that is killed as it starts is waited for so long.
CONFIG = """
run = { threads = 1, precision = "fp16", timeout = 120 }
model = { layers = 2, hidden = 32, heads = 2, hidden_dropout = 0.1 }
data = { type = "blend", seq_len = 12, sources = [{ path = "a.txt", weight = 2 }, { path = "b.txt" }] }
train = { steps = 1000000, batch = 4, loss_scale = { window = 5 } }
curriculum = { min = 4, steps = 40, multiple = 2 }
parallel = { tensor = 2, sharding = "zero1" }
checkpoint = { every = 2, keep = 2 }
eval = { every = 10, batches = 1 }
"""


def master_port() -> str:
    """One that makes Gloo meet on a free port, which is 20000 + MASTER_PORT % 9000."""
    while True:
        offset = random.randrange(9000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", 20000 + offset))
            return str(36000 + offset)


class Job:
    """One start of `m3d run`. Leaving the `with` block ends whatever is left of it."""

    def __init__(self, arguments: argparse.Namespace, folder: Path, name: str, until: int = 1000000) -> None:
        command = [arguments.m3d.resolve(), "run", "train.toml", "--ranks", str(RANKS)]
        command += ["--set", f"run.dir={name}", "--until", str(until)]
        shared = {**os.environ, "M3D_CACHE": str(folder / "cache")}
        environments = [shared]
        if arguments.processes:
            command += ["--set", f"run.timeout={TIMEOUT}"]
            shared |= {"WORLD_SIZE": str(RANKS), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": master_port()}
            environments = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(RANKS)]
        self.log = folder / "log"
        with self.log.open("wb") as log:
            self.processes = [
                subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
                for environment in environments
            ]

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def wait_for(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if any(process.poll() is not None for process in self.processes):
                sys.exit(f"the run ended before it was killed:\n{self.log.read_text()}")
            time.sleep(0.0002)

    def finish(self, killed: bool) -> None:
        statuses = [process.wait(timeout=20 if killed else 600) for process in self.processes]
        text = self.log.read_text()
        if "damaged" in text or "warning" in text or (not killed and any(statuses)):
            sys.exit(f"the ranks ended with {statuses}:\n{text}")


def unfinished(run: Path) -> set[Path]:
    return set(run.glob("checkpoints/.unfinished-*"))


def newest_step(run: Path) -> int:
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=0)


def await_moment(job: Job, run: Path, draw: random.Random, step_seconds: float, stale: set[Path]) -> None:
    target = newest_step(run) + draw.choice([0, 1, 3])
    job.wait_for(lambda: newest_step(run) >= target and "\nrun: " in job.log.read_text())
    aimed = draw.random() < 0.5
    job.wait_for(lambda: not aimed or bool(unfinished(run) - stale))
    time.sleep(draw.uniform(0, step_seconds * (0.2 if aimed else 2)))


def suspend(job: Job, run: Path, seconds: float) -> None:
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for process in job.processes:
            process.send_signal(number)
        time.sleep(seconds if number == signal.SIGSTOP else 0)
    target = newest_step(run) + 1
    job.wait_for(lambda: newest_step(run) >= target)


def break_off(job: Job, run: Path, draw: random.Random, step_seconds: float, counts: Counter[str]) -> None:
    """Suspends the job any number of times, and then ends it."""
    stale = unfinished(run)
    while True:
        kind = draw.choice(["SIGKILL", "SIGKILL", "SIGHUP", "suspension"])
        if kind == "SIGKILL" and draw.random() < 0.1:
            time.sleep(draw.uniform(0, 0.15))  # While it starts, or resumes.
        else:
            await_moment(job, run, draw, step_seconds, stale)
        counts["during a save"] += bool(unfinished(run) - stale)
        counts[kind] += 1
        if kind != "suspension":
            break
        long = len(job.processes) > 1 and draw.random() < 0.1
        counts["suspensions past run.timeout"] += long
        suspend(job, run, TIMEOUT + 1 if long else draw.uniform(0, 0.1))
    draw.choice(job.processes).send_signal(signal.Signals[kind])
    job.finish(killed=kind == "SIGKILL")
    if kind == "SIGHUP" and results(run)[0][-1]["step"] != newest_step(run):
        sys.exit(f"a hang-up did not save the last step:\n{job.log.read_text()}")


def results(run: Path) -> tuple[list[dict[str, object]], dict[str, bytes]]:
    """The metrics without their times, and the last checkpoint's shards."""
    lines = [json.loads(line) | {"seconds": 0} for line in (run / "metrics.jsonl").read_text().splitlines()]
    last = run / "checkpoints" / f"step-{newest_step(run)}"
    return lines, {path.name: path.read_bytes() for path in last.glob("*.safetensors")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("m3d", type=Path)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--processes", action="store_true")
    arguments = parser.parse_args()
    draw = random.Random(arguments.seed)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The ranks inherit it, and this may run under nohup.

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.toml").write_text(CONFIG)
        (folder / "a.txt").write_text(" ".join(f"{i * i} is a square." for i in range(2000)))
        (folder / "b.txt").write_text(", ".join(f"{i:b}" for i in range(2000)))
        with Job(arguments, folder, "probe", until=1) as job:
            job.finish(killed=False)
        step_seconds = json.loads((folder / "probe" / "metrics.jsonl").read_text())["seconds"]

        whole, broken = folder / "whole", folder / "broken"
        counts: Counter[str] = Counter()
        while counts["SIGKILL"] + counts["SIGHUP"] + counts["suspension"] < arguments.kills:
            with Job(arguments, folder, broken.name) as job:
                break_off(job, broken, draw, step_seconds, counts)
        reached = newest_step(broken)
        for run in (broken, whole):
            with Job(arguments, folder, run.name, until=reached + 5) as job:
                job.finish(killed=False)

        (metrics, shards), expected = results(broken), results(whole)
        if len(shards) != RANKS or (metrics, shards) != expected or unfinished(broken):
            sys.exit(f"seed {arguments.seed}: the killed run differs from the unbroken one")
        print(f"seed {arguments.seed}: up to step {reached}, {dict(sorted(counts.items()))};")
        print(f"the metrics of all {len(metrics)} steps and the last checkpoint equal the unbroken run's")


if __name__ == "__main__":
    main()
