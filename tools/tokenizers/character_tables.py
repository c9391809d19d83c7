#!/usr/bin/env python3
"""Writes the tables of character properties that the tokenizers use.

Hugging Face `tokenizers` mixes several versions of Unicode, and the system's libraries follow yet
another. Asking it about every code point gives the same ids as it does, on every system.

    tools/tokenizers/character_tables.py > plugins/tokenizer/huggingface/text/character_tables.inc
"""

import textwrap
from collections.abc import Callable

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

SURROGATES = range(0xD800, 0xE000)
CODE_POINTS = [point for point in range(0x110000) if point not in SURROGATES]


def matches(pattern: str) -> Callable[[str], bool]:
    split = pre_tokenizers.Split(Regex(pattern), "removed")
    return lambda character: not split.pre_tokenize_str(character)


def splits_off(pre_tokenizer: pre_tokenizers.PreTokenizer) -> Callable[[str], bool]:
    return lambda character: len(pre_tokenizer.pre_tokenize_str(f"a{character}a")) == 3


def changes_length(normalizer: normalizers.Normalizer) -> Callable[[str], bool]:
    return lambda character: len(normalizer.normalize_str(character)) != 1


def takes_part_in_normal_forms() -> Callable[[str], bool]:
    """It decomposes, is reordered, or composes with the character before it."""
    nfd, nfkd = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str
    seconds = {second for point in CODE_POINTS for second in nfd(chr(point))[1:]}

    def test(character: str) -> bool:
        # These marks have the highest and the lowest combining class, so only a starter keeps them apart.
        between = f"\u0345{character}\u0334"
        return character in seconds or nfkd(between) != between

    return test


def blocks_single_word() -> Callable[[str], bool]:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.add_tokens([tokenizers.AddedToken("ab", single_word=True)])
    return lambda character: not tokenizer.encode(f"ab{character}").ids


def property_runs() -> list[str]:
    tests = [  # In the order of the bits in characters.hpp.
        matches(r"\p{L}"),
        matches(r"\p{N}"),
        matches(r"\s"),
        splits_off(pre_tokenizers.Digits(individual_digits=True)),
        splits_off(pre_tokenizers.BertPreTokenizer()),
        changes_length(normalizers.BertNormalizer(True, False, False, False)),
        changes_length(normalizers.BertNormalizer(False, True, False, False)),
        lambda character: not normalizers.BertNormalizer(False, False, True, False).normalize_str(character),
        changes_length(normalizers.StripAccents()),
        takes_part_in_normal_forms(),
        blocks_single_word(),
    ]
    runs, previous = [], None
    for point in CODE_POINTS:
        bits = sum(test(chr(point)) << bit for bit, test in enumerate(tests))
        if bits != previous:
            runs.append(f"0x{point:X}{bits:03X}")
        previous = bits
    return runs


def lowercase_runs() -> list[str]:
    lower = normalizers.Lowercase().normalize_str
    runs: list[list[int]] = []
    for point in CODE_POINTS:
        shift = ord(lower(chr(point))[0]) - point
        if shift == 0:
            continue
        if runs:
            first, last, stride, last_shift = runs[-1]
            if shift == last_shift and point - last in ((1, 2) if first == last else (stride,)):
                runs[-1] = [first, point, point - last, shift]
                continue
        runs.append([point, point, 1, shift])
    return [f"{{0x{first:X},0x{last:X},{stride},{shift}}}" for first, last, stride, shift in runs]


def print_table(declaration: str, entries: list[str]) -> None:
    body = textwrap.fill(", ".join(entries), 110, initial_indent="    ", subsequent_indent="    ")
    print(f"\nconstexpr {declaration}[] = {{\n{body}}};")


if __name__ == "__main__":
    print(f"// Written by tools/tokenizers/character_tables.py, from tokenizers {tokenizers.__version__}.")
    print("// clang-format off")
    print_table("uint64_t property_runs", property_runs())
    print_table("CaseRun lowercase_runs", lowercase_runs())
