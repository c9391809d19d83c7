"""What `m3d data samples` shows must be what Transformers' tokenizers give for a served text.

framing.py BUILD/bin/m3d
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import transformers

DATA = Path(os.environ["M3D_TEST_DATA"])
LINES = (DATA / "text/wiki.valid.raw").read_text(encoding="utf-8").splitlines()
TEXTS = [line.strip() for line in LINES if len(line) > 200][:6]


def shown(folder, tokenizer):
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    (folder / "train.toml").write_text(
        f"tokenizer.path = {json.dumps(str(tokenizer))}\n"
        "model = { layers = 1, hidden = 8, heads = 2 }\ntrain = { steps = 1, batch = 1 }\n"
        "data = { valid = 'texts.jsonl', seq_len = 8192, shuffle = false, max_unknown = 1 }\n"
    )
    command = [Path(sys.argv[1]).resolve(), "data", "samples", "train.toml", "--split", "valid", "--json"]
    sample = json.loads(
        subprocess.check_output(command, cwd=folder, env={**os.environ, "M3D_CACHE": str(folder)})
    )
    assert sample["tokens"][1:] == sample["targets"][:-1]
    return sample["tokens"] + sample["targets"][-1:]


def main():
    llama = transformers.AutoTokenizer.from_pretrained(DATA / "tokenizers/small-sentencepiece")
    bare = transformers.AutoTokenizer.from_pretrained(
        DATA / "tokenizers/small-sentencepiece", add_bos_token=False
    )
    gpt2 = transformers.GPT2Tokenizer.from_pretrained(DATA / "tokenizers/gpt2")
    opt = transformers.GPT2Tokenizer.from_pretrained(DATA / "tokenizers/gpt2", add_bos_token=True)
    starts = []
    for tokenizer in (llama, bare, gpt2, opt):
        with tempfile.TemporaryDirectory() as name:
            tokenizer.save_pretrained(saved := Path(name, "tokenizer"))
            served = transformers.AutoTokenizer.from_pretrained(saved)
            expected = [token for text in TEXTS for token in [*served(text).input_ids, served.eos_token_id]]
            assert shown(Path(name), saved) == expected, type(served)
            starts.append(expected[0] == served.bos_token_id)
    assert starts == [True, False, False, True], starts
    print("4 passed, 0 failed")


if __name__ == "__main__":
    main()
