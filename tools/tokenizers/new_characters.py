#!/usr/bin/env python3
"""Writes the general categories of the characters that `tokenizers` knows and PCRE2 does not.

Run it where `grep -P` has the oldest PCRE2 that m3d supports: 10.40 to 10.42, with Unicode 14.

    tools/tokenizers/new_characters.py > plugins/tokenizer/huggingface/text/new_characters.inc
"""

import itertools
import subprocess

import tokenizers
from character_tables import CODE_POINTS, print_table

CATEGORIES = {"L": "ultmo", "M": "nce", "N": "dlo", "P": "cdseifo", "S": "mcko"}


def unassigned_in_pcre2() -> str:
    lines = "\n".join(chr(point) for point in CODE_POINTS if point > 0xFF).encode()
    command = ["env", "LC_ALL=C.UTF-8", "grep", "-aP", r"\p{Cn}"]
    return subprocess.check_output(command, input=lines).decode().replace("\n", "")


def having(category: str, text: str) -> str:
    others = tokenizers.normalizers.Replace(tokenizers.Regex(rf"\P{{{category}}}+"), "")
    return str(others.normalize_str(text))


def runs() -> list[str]:
    unassigned, result = unassigned_in_pcre2(), []
    for major, minors in CATEGORIES.items():
        members = having(major, unassigned)
        for category in (major + minor for minor in minors):
            points = enumerate(map(ord, having(category, members)))
            for _, group in itertools.groupby(points, lambda entry: entry[1] - entry[0]):
                run = [point for _, point in group]
                result.append(f'{{0x{run[0]:X},0x{run[-1]:X},"{category}"}}')
    return result


if __name__ == "__main__":
    print(f"// Written by tools/tokenizers/new_characters.py, from tokenizers {tokenizers.__version__}.")
    print("// clang-format off")
    print_table("NewCharacters new_characters", runs())
