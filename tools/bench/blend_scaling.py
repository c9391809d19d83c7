#!/usr/bin/env python3
"""CPU time, peak memory and lines of log of a run on a blend, as the number of sources grows.

Each source is a small indexed dataset with a weight of its own. The run takes 10 steps, validates and saves,
and is then resumed for 10 more.

Usage: tools/bench/blend_scaling.py [--m3d build/bin/m3d] [--sources 400 4000 40000] [--own-valid] [--text]
"""

import argparse
import os
import struct
import subprocess
import tempfile
from pathlib import Path

CONFIG = """
[run]
threads = 1
[model]
layers = 1
hidden = 16
heads = 2
vocab = 256
[train]
batch = 8
[data]
type = "blend"
seq_len = 16
split = [8, 1, 1]
"""
DOCUMENTS = 10
LENGTH = 32


def write_corpus(prefix: Path, number: int, text: bool) -> str:
    """Writes a corpus that differs from those of all other numbers, and returns its path for the config."""
    document = f"{number} ".encode().ljust(LENGTH - 1, b"x") + b"\n"
    if text:
        prefix.with_suffix(".txt").write_bytes(document * DOCUMENTS)
        return f"{prefix.name}.txt"
    prefix.with_suffix(".bin").write_bytes(document * DOCUMENTS)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 1, DOCUMENTS, DOCUMENTS + 1)
    lengths = struct.pack(f"<{DOCUMENTS}i", *[LENGTH] * DOCUMENTS)
    offsets = struct.pack(f"<{DOCUMENTS}q", *range(0, DOCUMENTS * LENGTH, LENGTH))
    documents = struct.pack(f"<{DOCUMENTS + 1}q", *range(DOCUMENTS + 1))
    prefix.with_suffix(".idx").write_bytes(header + lengths + offsets + documents)
    return prefix.name


def write_blend(folder: Path, count: int, own_valid: bool, text: bool) -> None:
    sources = []
    for number in range(count):
        keys = f'type = "{"text" if text else "indexed"}", weight = {1000 + number}'
        keys += f', path = "{write_corpus(folder / f"t{number}", number, text)}"'
        if own_valid:
            keys += f', valid = "{write_corpus(folder / f"v{number}", count + number, text)}"'
        sources.append(f"  {{ {keys} }},\n")
    (folder / "train.toml").write_text(f"{CONFIG}sources = [\n{''.join(sources)}]\n")


def measure(m3d: Path, folder: Path, steps: int) -> str:
    report = folder / "usage"
    command: list[str | Path] = [m3d, "run", "train.toml", "--set", f"train.steps={steps}"]
    result = subprocess.run(
        ["time", "--format=%U %S %M", f"--output={report}", *command],
        cwd=folder,
        env={**os.environ, "M3D_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        return f"failed: {result.stderr.splitlines()[-1]}"
    user, system, kibibytes = map(float, report.read_text().split())
    return f"{user + system:.2f} s, {kibibytes * 1024 / 1e6:.0f} MB, {len(result.stderr.splitlines())} lines"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--m3d", type=Path, default=Path("build/bin/m3d"))
    parser.add_argument("--sources", type=int, nargs="+", default=[400, 4000, 40000])
    parser.add_argument("--own-valid", action="store_true", help="give each source its own validation data")
    parser.add_argument("--text", action="store_true", help="use text files, which the first start tokenizes")
    arguments = parser.parse_args()

    print("| Sources | First start | Resumed |\n|---|---|---|")
    for count in arguments.sources:
        with tempfile.TemporaryDirectory() as name:
            write_blend(Path(name), count, arguments.own_valid, arguments.text)
            results = [measure(arguments.m3d.resolve(), Path(name), steps) for steps in (10, 20)]
        print(f"| {count:,} | {' | '.join(results)} |", flush=True)


if __name__ == "__main__":
    main()
