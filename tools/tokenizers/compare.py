#!/usr/bin/env python3
"""Compares m3d's ids and start tokens with those of Transformers, before and after an export.

    tools/tokenizers/compare.py DATA                  every tokenizer in the test data
    tools/tokenizers/compare.py DATA --published      published tokenizers, from the hub
    tools/tokenizers/compare.py DATA --cases          the tests' small folders, one for each class and setting
    tools/tokenizers/compare.py DATA --only T...      other folders or hub names
    tools/tokenizers/compare.py DATA --record         writes the results that the C++ tests expect

It needs `transformers`, `sentencepiece` and `protobuf`.
"""

import argparse
import bz2
import json
import os
import subprocess
import sys
import tempfile
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cases
import tokenizers
import transformers

SHARED = ["gpt2", "gpt-neox", "bert-uncased", "bert-cased", "t5", "llama2", "small-sentencepiece"]
PUBLISHED = [
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "answerdotai/ModernBERT-base",
    "albert/albert-base-v2",
    "google/flan-t5-small",
    "openai/whisper-tiny",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
TEXTS = ["wikipedia/*.bz2", "wikiextractor/*/AA/wiki_00", "text/wiki.*.raw"]
RUN = """model = { layers = 1, hidden = 8, heads = 1 }
data = { path = "text.txt", seq_len = 4 }
train = { steps = 1, batch = 1 }
run.threads = 1
"""

Texts = dict[str, str]


def reference(name: str) -> Any:
    """AutoTokenizer's, or for bare files that of the class that they were published for."""
    path = Path(name)
    if not path.exists() or (path / "config.json").exists() or (path / "tokenizer_config.json").exists():
        return transformers.AutoTokenizer.from_pretrained(name)
    if (path / "tokenizer.json").exists():
        return transformers.PreTrainedTokenizerFast.from_pretrained(path)
    if (path / "vocab.txt").exists():
        return transformers.BertTokenizer.from_pretrained(path, do_lower_case="uncased" in path.name)
    if (path / "spiece.model").exists():
        return transformers.PreTrainedTokenizerFast.from_pretrained(path / "spiece.model")
    return transformers.GPT2Tokenizer.from_pretrained(path)


def encode(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, return_attention_mask=False)["input_ids"])


def start_of(tokenizer: Any) -> list[int]:
    marked = tokenizer("a", return_special_tokens_mask=True)
    return list(marked["input_ids"][: marked["special_tokens_mask"].index(0)])


def all_texts(data: Path) -> Iterator[tuple[str, str]]:
    for path in (path for pattern in TEXTS for path in sorted(data.glob(pattern))):
        raw = bz2.decompress(path.read_bytes()) if path.suffix == ".bz2" else path.read_bytes()
        yield str(path.relative_to(data)), raw.decode("utf-8-sig")
    yield "every character", cases.every_character()
    yield "random pieces", "a".join(cases.random_texts())


def digest(ids: list[int]) -> list[int]:
    return [len(ids), zlib.crc32(array("i", ids).tobytes())]


def digest_of_random_texts(encodings: list[list[int]]) -> list[int]:
    return digest([id for ids in encodings for id in [*ids, -1]])


def record_cases(data: Path, expected: cases.Json, scratch: Path) -> None:
    texts = list(cases.random_texts())
    for name, model in cases.tiny_models().items():
        expected.setdefault(f"model {name}", model)  # Training breaks ties at random.
    for name in cases.CASES["variants"]:
        plain = tokenizers.Tokenizer.from_str(cases.variant_json(name, expected))
        expected[f"variant {name}"] = digest_of_random_texts([each.ids for each in plain.encode_batch(texts)])
        if name == "categories":
            expected[f"{name} every character"] = digest(plain.encode(cases.every_character()).ids)
    for name in cases.CASES["folders"]:
        tokenizer = reference(str(cases.write_folder(name, expected, data, scratch / name)))
        expected[f"folder {name}"] = {
            "ids": digest_of_random_texts(tokenizer(texts, add_special_tokens=False)["input_ids"]),
            "start": start_of(tokenizer),
            "count": len(tokenizer),
            "eos": tokenizer.eos_token_id,
            "pad": tokenizer.pad_token_id,
        }


def record(data: Path, expected: cases.Json, names: list[str], texts: Texts, scratch: Path) -> None:
    """Entries for other tokenizers and texts stay."""
    record_cases(data, expected, scratch)
    for name in names:
        tokenizer = reference(name)
        for source in texts.keys() - {"random pieces"}:
            expected[f"{Path(name).name} {source}"] = digest(encode(tokenizer, texts[source]))
    lines = [
        f"  {json.dumps(key)}: {json.dumps(expected[key], ensure_ascii=False)}" for key in sorted(expected)
    ]
    (cases.TESTS / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def call(program: Path, folder: Path, *arguments: str, text: str = "") -> bytes:
    done = subprocess.run(
        [program, *arguments], cwd=folder, input=text.encode(), capture_output=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def export(program: Path, name: str, folder: Path) -> Any:
    """The tokenizer that Transformers loads from the export of a one-step run."""
    (folder / "text.txt").write_text("the " * 2000)
    (folder / "train.toml").write_text(f"{RUN}tokenizer.path = {json.dumps(name)}\n")
    call(program, folder, "run", "train.toml")
    call(program, folder, "export", "runs/train", "out")
    return transformers.AutoTokenizer.from_pretrained(folder / "out")


def verdict(ours: list[int], theirs: list[int]) -> str:
    if ours == theirs:
        return "equal"
    at = len(os.path.commonprefix([ours, theirs]))
    return f"DIFFER at {at}: m3d {ours[at : at + 5]}, Transformers {theirs[at : at + 5]}"


def compare(program: Path, name: str, texts: Texts, folder: Path) -> bool:
    original, exported = reference(name), export(program, name, folder)
    rows = [
        ("start tokens", len(start_of(original)), "equal", verdict(start_of(exported), start_of(original)))
    ]
    for source, text in texts.items():
        ours = [
            int(id) for id in call(program, folder, "data", "encode", "--tokenizer", name, text=text).split()
        ]
        rows.append(
            (source, len(ours), verdict(ours, encode(original, text)), verdict(ours, encode(exported, text)))
        )
    for source, count, before, after in rows:
        print(f"{Path(name).name:24} {source:40} {count:9} ids {before}; exported {after}", flush=True)
    return all(row[2:] == ("equal", "equal") for row in rows)


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that M3D_TEST_DATA names")
    parser.add_argument("--m3d", type=Path, default=cases.ROOT / "build/bin/m3d")
    parser.add_argument("--only", nargs="*")
    parser.add_argument(
        "--texts", nargs="+", default=[""], help="only the texts whose names hold one of these"
    )
    for flag in ("--published", "--cases", "--record"):
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()

    data = arguments.data.resolve()
    expected = json.loads((cases.TESTS / "expected.json").read_text())
    names = PUBLISHED if arguments.published else [str(data / "tokenizers" / name) for name in SHARED]
    if arguments.only is not None:
        names = [str(Path(name).resolve()) if Path(name).exists() else name for name in arguments.only]
    if arguments.cases:
        names = [
            str(cases.write_folder(name, expected, data, scratch / name)) for name in cases.CASES["folders"]
        ]
        arguments.texts = ["random pieces"]
    texts = {
        source: text for source, text in all_texts(data) if any(part in source for part in arguments.texts)
    }
    if arguments.record:
        record(data, expected, names, texts, scratch)
        return 0
    results = [
        compare(arguments.m3d.resolve(), name, texts, Path(tempfile.mkdtemp(dir=scratch))) for name in names
    ]
    print(f"{sum(results)} of {len(results)} tokenizers agree")
    return 0 if all(results) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
