#!/usr/bin/env python3
"""The CPU time and peak memory of `m3d data tokenize` on Parquet, against the same text as JSON lines.

Usage: tools/bench/parquet_speed.py TEXT_FILE TOKENIZER [--m3d build/bin/m3d] [--megabytes 20] [--rounds 3]
It needs pyarrow. Each line of the text is a row, and a file is one row group.
"""

import json
import statistics
from pathlib import Path

import pyarrow
import pyarrow.parquet
from harness import call, measure, parser_for, scratch


def write_inputs(lines: list[str], size: int, folder: Path) -> None:
    copies = max(1, round(size / sum(len(line.encode()) for line in lines)))
    rows = [f"{copy} {line}" for copy in range(copies) for line in lines]  # No dictionary can hold them all.
    pyarrow.parquet.write_table(pyarrow.table({"text": rows}), folder / "a.parquet", row_group_size=len(rows))
    with (folder / "a.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": row}, ensure_ascii=False) + "\n" for row in rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--megabytes", type=int, default=20, help="the smaller input's size")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    lines = [line for line in arguments.text.read_text(encoding="utf-8").splitlines() if line.strip()]
    print("text MB   Parquet s   JSON s   ratio (least to most)   Parquet peak MB   JSON peak MB")
    with scratch() as folder:
        tokenize = [arguments.m3d, "data", "tokenize", "--tokenizer", arguments.tokenizer, "--threads", "2"]
        for megabytes in (arguments.megabytes, 10 * arguments.megabytes):
            write_inputs(lines, megabytes * 10**6, folder)
            times: dict[str, list[float]] = {"parquet": [], "jsonl": []}
            peaks: dict[str, float] = {}
            for kind in list(times) * arguments.rounds:
                seconds, peak, _ = measure([*tokenize, folder / f"a.{kind}", "--output", folder / kind])
                times[kind].append(seconds)
                peaks[kind] = max(peak, peaks.get(kind, 0))
            call(["cmp", folder / "parquet.bin", folder / "jsonl.bin"])
            ratios = [ours / other for ours, other in zip(times["parquet"], times["jsonl"], strict=True)]
            print(
                f"{megabytes:7}{statistics.median(times['parquet']):12.2f}{statistics.median(times['jsonl']):9.2f}"
                f"{statistics.median(ratios):8.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
                f"{peaks['parquet']:21.1f}{peaks['jsonl']:15.1f}"
            )


if __name__ == "__main__":
    main()
