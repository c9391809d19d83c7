#!/usr/bin/env python3
"""CPU time, peak memory and lines of log of a run on a blend, as the number of sources grows.

Each source is a small indexed dataset with a weight of its own. The run takes 10 steps, validates and saves,
and is then resumed for 10 more.

Usage: tools/bench/blend_scaling.py [--m3d build/bin/m3d] [--sources 400 4000 40000] [--own-valid] [--text]
"""

from pathlib import Path

from harness import measure, parser_for, scratch, write_indexed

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
    write_indexed(prefix, document * DOCUMENTS, LENGTH, 1, range(DOCUMENTS + 1))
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


def train(m3d: Path, folder: Path, steps: int) -> str:
    try:
        seconds, peak, done = measure([m3d, "run", "train.toml", "--set", f"train.steps={steps}"], folder)
    except SystemExit as stop:
        return f"failed: {str(stop.code).splitlines()[-1]}"
    return f"{seconds:.2f} s, {peak:.0f} MB, {len(done.errors.splitlines())} lines"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sources", type=int, nargs="+", default=[400, 4000, 40000])
    parser.add_argument("--own-valid", action="store_true", help="give each source its own validation data")
    parser.add_argument("--text", action="store_true", help="use text files, which the first start tokenizes")
    arguments = parser.parse_args()

    print("| Sources | First start | Resumed |\n|---|---|---|")
    for count in arguments.sources:
        with scratch(own_cache=True) as folder:
            write_blend(folder, count, arguments.own_valid, arguments.text)
            results = [train(arguments.m3d, folder, steps) for steps in (10, 20)]
        print(f"| {count:,} | {' | '.join(results)} |", flush=True)


if __name__ == "__main__":
    main()
