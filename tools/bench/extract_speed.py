#!/usr/bin/env python3
"""Times `m3d data extract` beside wikiextractor, in turns, and measures its memory as the input grows.

Both read the same uncompressed dump, made by repeating the pages of DUMP under new ids, and write JSON
lines to disk. Both are timed as whole processes. wikiextractor runs with --no-templates, its fastest mode.
"""

import bz2
import itertools
import re
import statistics
from pathlib import Path

from harness import call, measure, parser_for, scratch


def write_dump(source: Path, path: Path, copies: int) -> float:
    """Returns its size in MB."""
    xml = bz2.decompress(source.read_bytes()) if source.suffix == ".bz2" else source.read_bytes()
    start, end = xml.index(b"<page>"), xml.rindex(b"</page>") + len(b"</page>")
    ids = itertools.count(1)
    with path.open("wb") as file:
        file.write(xml[:start])
        for _ in range(copies):
            file.write(re.sub(rb"<id>\d+</id>", lambda _: b"<id>%d</id>" % next(ids), xml[start:end]) + b"\n")
        file.write(b"</mediawiki>\n")
    return path.stat().st_size / 1e6


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("dump", type=Path)
    parser.add_argument("--python", required=True, help="a Python 3.10 or older that has wikiextractor")
    parser.add_argument("--copies", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", default="2")
    arguments = parser.parse_args()

    with scratch() as folder:
        dump, ours, theirs = folder / "dump.xml", folder / "m3d.jsonl", folder / "wikiextractor"
        m3d = [arguments.m3d, "data", "extract", dump, "--output", ours, "--threads", arguments.threads]
        wikiextractor = [arguments.python, "-m", "wikiextractor.WikiExtractor", dump, "--output", theirs]
        wikiextractor += ["--json", "--no-templates", "--quiet", "--processes", arguments.threads]

        size = write_dump(arguments.dump, dump, arguments.copies)
        rounds = [(call(m3d).seconds, call(wikiextractor).seconds) for _ in range(arguments.rounds)]
        for column, (tool, files) in enumerate([("m3d", [ours]), ("wikiextractor", [*theirs.glob("*/*")])]):
            speed = size / statistics.median(times[column] for times in rounds)
            documents = sum(file.read_bytes().count(b"\n") for file in files)
            print(f"{tool:14}{speed:7.1f} MB/s, {documents} documents from {size:.0f} MB")
        ratios = [slow / fast for fast, slow in rounds]
        print(f"ratio {statistics.median(ratios):.1f} (from {min(ratios):.1f} to {max(ratios):.1f})")

        for scale in (1, 10):
            size = write_dump(arguments.dump, dump, scale * arguments.copies)
            print(f"m3d's peak memory on {size:.0f} MB: {measure(m3d)[1]:.1f} MB")


if __name__ == "__main__":
    main()
