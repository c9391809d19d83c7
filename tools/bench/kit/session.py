"""What the stages share: running programs under a deadline, and recording what they show."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from harness import metrics_of, set_flags

from kit.workloads import Workload, write_workload

Record = dict[str, Any]


class CheckFailed(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str
    errors: str

    def lines(self) -> list[Record]:
        lines = self.output.splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def cause(self) -> str:
        last = " ".join((self.errors.strip() or self.output.strip()).splitlines()[-3:])
        return f"{'signal' if self.status < 0 else 'status'} {abs(self.status)}: {last[-600:]}"


@dataclass
class Session:
    stage: str
    root: Path  # The kit's folder.
    results: Path
    scratch: Path
    deadline: float  # On the clock time.monotonic.
    dry_run: bool
    only: list[str]
    assignments: list[str]
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def m3d(self) -> str:
        return str(self.root / "m3d/m3d")

    def wants(self, job: str) -> bool:
        return not self.only or any(fnmatch(job, pattern) for pattern in self.only)

    def run(self, command: Sequence[str], seconds: float = 150, folder: Path | None = None) -> Outcome:
        """Runs a program, and logs all that it prints. One that takes too long is killed."""
        started = time.monotonic()
        limit = min(seconds, self.deadline - started)
        if limit <= 0:
            raise CheckFailed("not run, since the stage's time is up")
        try:
            done = subprocess.run(
                command, cwd=folder or self.scratch, capture_output=True, timeout=limit, check=False
            )
            status, output, errors = done.returncode, done.stdout, done.stderr
        except subprocess.TimeoutExpired as late:
            status, output, errors = -9, late.stdout or b"", f"it did not end in {limit:.0f} s".encode()
        outcome = Outcome(status, output.decode(errors="replace"), errors.decode(errors="replace"))
        with self.lock, open(self.results / f"{self.stage}.log", "a", encoding="utf-8") as log:
            log.write(f"$ {' '.join(command)}\n{outcome.output}{outcome.errors}")
            log.write(f"[status {status}, {time.monotonic() - started:.1f} s]\n\n")
        return outcome

    def require(self, command: Sequence[str], seconds: float = 150, folder: Path | None = None) -> Outcome:
        outcome = self.run(command, seconds, folder)
        if outcome.status != 0:
            raise CheckFailed(outcome.cause())
        return outcome

    def python(self, module: str, *arguments: str) -> list[str]:
        return [sys.executable, "-B", "-m", f"kit.{module}", *arguments, *["--dry-run"] * self.dry_run]

    def check_device(self, *arguments: str, keys: Sequence[str] = ()) -> list[str]:
        flags = [*arguments, *set_flags([*self.assignments, *keys]), *["--quick"] * self.dry_run]
        return [self.m3d, "check", "device", "cuda", "--json", *flags]

    def project(self, name: str, workload: Workload) -> "Project":
        """A new folder with a workload's config and data."""
        folder = self.scratch / name.replace(" ", "-")
        shutil.rmtree(folder, ignore_errors=True)
        write_workload(folder, workload.toy() if self.dry_run else workload)
        return Project(self, folder)

    def record(self, job: str, passed: bool, summary: str, **details: Any) -> None:
        line = {"stage": self.stage, "job": job, "passed": passed, "summary": summary, **details}
        with self.lock, open(self.results / "results.jsonl", "a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            print(f"  {'ok' if passed else 'FAILED':<7} {job}: {summary}", flush=True)

    def attempt(self, job: str, body: Callable[[], str | Record]) -> None:
        """Records a job's summary, or a dict with that key, or its failure."""
        try:
            found = body()
        except (CheckFailed, OSError) as error:
            self.record(job, False, str(error))
        else:
            self.record(job, True, **({"summary": found} if isinstance(found, str) else found))

    def at_once(self, tasks: Sequence[Callable[[], object]], most: int) -> None:
        with ThreadPoolExecutor(min(most, len(os.sched_getaffinity(0)))) as pool:
            for future in [pool.submit(task) for task in tasks]:
                future.result()


@dataclass(frozen=True)
class Project:
    session: Session
    folder: Path

    def command(self, verb: str, keys: Sequence[str], *flags: str) -> list[str]:
        return [self.session.m3d, verb, "train.toml", *flags, *set_flags([*self.session.assignments, *keys])]

    def plan(self) -> Any:
        return json.loads(self.session.require(self.command("plan", [], "--json"), folder=self.folder).output)

    def train(self, run: str, keys: Sequence[str], *flags: str, under: Sequence[str] = ()) -> list[Record]:
        """Returns the metrics of each step of the run in that folder."""
        command = self.command("run", [*keys, f"run.dir={run}"], *flags)
        self.session.require([*under, *command], folder=self.folder)
        return metrics_of(self.folder / run)

    def read(self, path: str) -> Any:
        return json.loads((self.folder / path).read_text())
