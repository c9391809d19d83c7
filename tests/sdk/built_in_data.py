"""Writes a small Wikipedia dump, a small set in RACE's form, and a config for each."""

import json
from pathlib import Path

ANIMALS = ["cat", "dog", "owl", "fox"]
COMMON = """
[train]
steps = 30
batch = 4
[optimizer]
lr = 1e-2
[schedule]
type = "cosine"
[eval]
every = 0
"""

pages = "".join(
    f"<page><title>Animal {i}</title><ns>0</ns><id>{i}</id><revision><text>The '''{ANIMALS[i % 4]}''' is an "
    f"[[animal]] with {i} friends.&lt;ref&gt;A source.&lt;/ref&gt; It sleeps all day."
    "</text></revision></page>\n"
    for i in range(1, 200)
)
Path("dump.xml").write_text(f"<mediawiki>\n{pages}</mediawiki>\n")
Path("wikipedia.toml").write_text(
    """run.profilers = "flops"
model = { type = "gpt", layers = 1, hidden = 32, heads = 2 }
data = { type = "wikipedia", path = "dump.xml", seq_len = 32 }"""
    + COMMON
)

for split in ["train", "dev", "test"]:
    folder = Path("RACE", split, "middle")
    folder.mkdir(parents=True)
    for i in range(8):
        passage = {
            "id": f"middle{i}.txt",
            "article": f"the {ANIMALS[i % 4]} sleeps .",
            "questions": ["who sleeps ?"],
            "options": [ANIMALS],
            "answers": ["ABCD"[i % 4]],
        }
        (folder / f"{i}.txt").write_text(json.dumps(passage))
words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "sleeps", "who", ".", "?", *ANIMALS]
Path("vocab.txt").write_text("\n".join(words) + "\n")
Path("race.toml").write_text(
    """model = { type = "bert", layers = 1, hidden = 16, heads = 2 }
tokenizer.path = "vocab.txt"
data = { type = "race", path = "RACE", seq_len = 24 }"""
    + COMMON
)
