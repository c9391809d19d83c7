"""The texts and small tokenizers of tests/plugins/tokenizer/cases.json. fixtures.cpp there makes the same."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import models, pre_tokenizers, trainers

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests/plugins/tokenizer"
CASES = json.loads((TESTS / "cases.json").read_text())
RANDOM_TEXTS = 3000
SPECIAL = ["<s>", "<unk>", "</s>", "<pad>"]

Json = dict[str, Any]


def random_texts() -> Iterator[str]:
    """Awkward pieces, joined at random."""
    state = 1

    def below(limit: int) -> int:
        nonlocal state
        state = state * 48271 % 2147483647
        return state % limit

    pieces = CASES["pieces"]
    for _ in range(RANDOM_TEXTS):
        yield "".join(pieces[below(len(pieces))] for _ in range(below(24)))


def every_character() -> str:
    points = [*range(0xD800), *range(0xE000, 0x20100), *range(0x2A600, 0x32400, 16), *range(0xE0000, 0xE0200)]
    return "".join(f"a{chr(point)}1{chr(point)} " for point in points)


def train(model: Any, pre_tokenizer: Any, trainer: Any) -> Json:
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(random_texts(), trainer)
    result: Json = json.loads(tokenizer.to_str())["model"]
    return result


def train_bpe(pre_tokenizer: Any, more_tokens: list[str], **options: Any) -> Json:
    model = train(models.BPE(), pre_tokenizer, trainers.BpeTrainer(show_progress=False, **options))
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    tokens += [token for token in more_tokens if token not in tokens]
    return {"type": "BPE", "vocab": tokens, "merges": [" ".join(merge) for merge in model["merges"]]}


def tiny_models() -> dict[str, Json]:
    """Small models of the random texts. Their tokens cross boundaries, so that a wrong split shows."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    metaspace = pre_tokenizers.Metaspace(split=False)
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    whole_words = ["\u0120words", "\u0120Word", "Thes", "\u0120Ix"]  # Only ignore_merges can reach them.
    few: Json = {"vocab_size": 300, "special_tokens": SPECIAL, "limit_alphabet": 80}
    characters = sorted({c for piece in CASES["pieces"] for c in piece + piece.lower()} - set("I\u8a9e"))
    pieces = [*characters, "the", "The", "ing", "word", "aaa", "cafe", "token"]
    unigram_trainer = trainers.UnigramTrainer(vocab_size=300, special_tokens=SPECIAL, show_progress=False)
    scored = train(models.Unigram(), metaspace, unigram_trainer)["vocab"]
    scored = [entry for entry in scored if entry[0] not in "I\u8a9e\u65e5\u0301"]
    words = {"unk_token": "[UNK]", "vocab": ["[UNK]", *pieces]}
    return {
        "bytes": train_bpe(byte_level, whole_words, vocab_size=1000, initial_alphabet=byte_level.alphabet()),
        "characters": train_bpe(metaspace, fallback, **few),
        "suffix": train_bpe(pre_tokenizers.ByteLevel(), [], end_of_word_suffix="</w>", **few),
        "affixes": train_bpe(
            pre_tokenizers.Whitespace(), [], end_of_word_suffix="</w>", continuing_subword_prefix="##", **few
        ),
        "unigram": {"type": "Unigram", "unk_id": 1, "vocab": [*scored, *([byte, 0.0] for byte in fallback)]},
        "words": {"type": "WordLevel", **words},
        "wordpiece": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ["[UNK]", *pieces, *(f"##{piece}" for piece in pieces)],
        },
    }


def variant_json(name: str, expected: Json) -> str:
    variant = CASES["variants"][name]
    model = {**expected[f"model {variant.get('model', 'bytes')}"], **variant.get("options", {})}
    ids = {entry if isinstance(entry, str) else entry[0]: id for id, entry in enumerate(model["vocab"])}
    if model["type"] != "Unigram":
        model["vocab"] = ids.copy()
    added = []
    for text, *flags in variant.get("added", []):
        token = {flag: flag in flags for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")}
        added.append({"id": ids.setdefault(text, max(ids.values()) + 1), "content": text, **token})
    stages = {key: variant.get(key) for key in ("normalizer", "pre_tokenizer")}
    return json.dumps({**stages, "model": model, "added_tokens": added})


def write_folder(name: str, expected: Json, data: Path, folder: Path) -> Path:
    case = CASES["folders"][name]
    folder.mkdir(parents=True)
    if "variant" in case:
        (folder / "tokenizer.json").write_text(variant_json(case["variant"], expected))
    else:
        source = data / "tokenizers" / case["file"]
        shutil.copyfile(source, folder / case.get("as", source.name))
    for file, content in case.items():
        if file.endswith(".json"):
            (folder / file).write_text(json.dumps(content))
    return folder
