#!/usr/bin/env python3
"""Peak memory of `m3d data tokenize` and `m3d data merge` as their input grows tenfold.

Usage: tools/bench/data_memory.py TEXT_FILE TOKENIZER [--m3d build/bin/m3d] [--megabytes 20]
"""

import json
from pathlib import Path

from harness import measure, parser_for, scratch


def write_repeated(path: Path, block: bytes, size: int) -> None:
    with path.open("wb") as file:
        for _ in range(max(1, round(size / len(block)))):
            file.write(block)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--megabytes", type=int, default=20, help="the smaller input's size")
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8")
    records = "".join(json.dumps({"text": line}) + "\n" for line in text.splitlines() if line.strip())
    cases = [
        ("one plain file", text, []),
        ("JSON lines", records, []),
        ("sentences", records, ["--sentences"]),
    ]
    peaks: dict[str, list[float]] = {}
    with scratch() as folder:
        source, output = folder / "input", folder / "output"
        tokenize = [arguments.m3d, "data", "tokenize", source, "--tokenizer", arguments.tokenizer]
        for scale in (1, 10):
            for case, block, flags in cases:
                write_repeated(source, block.encode(), scale * arguments.megabytes * 10**6)
                command = [*tokenize, "--threads", "2", "--output", output, *flags]
                peaks.setdefault(f"tokenize, {case}", []).append(measure(command)[1])
            command = [arguments.m3d, "data", "merge", output, output, "--output", folder / "merged"]
            peaks.setdefault("merge", []).append(measure(command)[1])

    print(f"{'peak MB for an input of':26}{arguments.megabytes:6} MB{10 * arguments.megabytes:6} MB")
    for case, (small, large) in peaks.items():
        print(f"{case:26}{small:9.1f}{large:9.1f}")


if __name__ == "__main__":
    main()
