"""Checks and times m3d on this machine's GPU, unattended, and leaves one archive of results."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from kit import fast, right, tune
from kit.session import CheckFailed, Record, Session

STAGES = {"right": right.run, "fast": fast.run, "tune": tune.run}
GRACE_SECONDS = 15  # After its deadline a stage only records what it skipped, so one that goes on is stuck.


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="right, fast or tune; all, if left out")
    parser.add_argument("--only", action="append", default=[], metavar="JOB", help="such as 'gradients *'")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for every run of m3d"
    )
    parser.add_argument("--seconds", type=float, default=510, help="that a stage may take")
    parser.add_argument("--output", type=Path, default=Path("m3d-gpu-results.tar.gz"))
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes, and PyTorch on the CPU")
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)  # Makes this process one stage.
    args = parser.parse_args()
    for stage in set(args.stages) - set(STAGES):
        parser.error(f"there is no stage {stage!r}; they are {', '.join(STAGES)}")
    return args


def session_for(stage: str, args: argparse.Namespace, work: Path) -> Session:
    root = Path(__file__).resolve().parents[2]
    deadline = time.monotonic() + args.seconds
    return Session(
        stage, root, work / "results", work / "scratch", deadline, args.dry_run, args.only, args.set
    )


def run_stage(stage: str, args: argparse.Namespace, work: Path) -> None:
    """In a process group of its own, so that nothing that it started outlives it."""
    print(f"\n{stage}", flush=True)
    flags = [*(f"--only={job}" for job in args.only), *(f"--set={key}" for key in args.set)]
    session = session_for(stage, args, work)
    command = session.python("__main__", stage, f"--seconds={args.seconds}", f"--within={work}", *flags)
    process = subprocess.Popen(command, start_new_session=True)
    try:
        if status := process.wait(args.seconds + GRACE_SECONDS):
            session.record(stage, False, f"the stage ended with status {status}")
    except subprocess.TimeoutExpired:
        session.record(stage, False, f"the stage did not end in {args.seconds:.0f} s")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def describe_machine(results: Path) -> None:
    with open(results / "machine.txt", "w", encoding="utf-8") as file:
        for command in (["uname", "-srm"], ["nvidia-smi"], ["nvcc", "--version"]):
            if shutil.which(command[0]):
                subprocess.run(command, stdout=file, stderr=file, check=False)


def pack(results: Path, archive: Path) -> list[Record]:
    """Writes the archive, and returns the jobs so far."""
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(results, "m3d-gpu-results")
    return [json.loads(line) for line in (results / "results.jsonl").read_text().splitlines()]


def main() -> None:
    args = parse()
    if args.within:
        session = session_for(args.stages[0], args, args.within)
        try:
            STAGES[session.stage](session)
        except CheckFailed as error:
            session.record(session.stage, False, str(error))
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with tempfile.TemporaryDirectory(prefix="m3d-gpu-kit-") as folder:
        work = Path(folder)
        for name in ("results", "scratch"):
            (work / name).mkdir()
        (work / "results/results.jsonl").touch()
        os.environ["M3D_CACHE"] = str(work / "cache")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(work / "inductor"))
        describe_machine(work / "results")
        try:
            pack(work / "results", args.output)  # A wrong path should not show only at the end.
        except OSError as error:
            sys.exit(f"cannot write {args.output}: {error.strerror}")
        for stage in args.stages or STAGES:
            try:
                run_stage(stage, args, work)
            finally:
                jobs = pack(work / "results", args.output)
    failures = [job for job in jobs if not job["passed"]]
    print(
        f"\n{len(jobs) - len(failures)} passed and {len(failures)} failed; the results are in {args.output}"
    )
    for job in failures:
        print(f"  FAILED  {job['job']}: {job['summary']}")
    if not jobs:
        sys.exit("--only names no job of these stages")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
