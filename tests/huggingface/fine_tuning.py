#!/usr/bin/env python3
"""Published models improve on held-out WikiText with a config that has no optimizer and no schedule.

Usage: fine_tuning.py BUILD/bin/m3d $M3D_TEST_DATA/text [MODEL...]. It downloads the models.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = ["EleutherAI/pythia-70m", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
TRAINING_CHARACTERS = 400_000
HELD_OUT_CHARACTERS = 10_000
CONFIG = """
model.from = "{model}"
data = {{ path = "train.txt", valid = "held-out.txt", seq_len = 64 }}
train = {{ batch = 4, steps = 20 }}
"""


def losses(m3d: Path, texts: Path, model: str) -> tuple[float, float]:
    """On the held-out text, before and after."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for ours, theirs, length in [
            ("train.txt", "wiki.valid.raw", TRAINING_CHARACTERS),
            ("held-out.txt", "wiki.test.raw", HELD_OUT_CHARACTERS),
        ]:
            (folder / ours).write_text((texts / theirs).read_text("utf-8")[:length], "utf-8")
        (folder / "train.toml").write_text(CONFIG.format(model=model))
        subprocess.run([m3d, "run", "train.toml"], cwd=folder, check=True)
        lines = (folder / "runs/train/metrics.jsonl").read_text().splitlines()
    return json.loads(lines[0])["valid_loss_start"], json.loads(lines[-1])["valid_loss"]


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    worse = 0
    for model in sys.argv[3:] or MODELS:
        before, after = losses(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), model)
        worse += after >= before
        print(f"{'ok    ' if after < before else 'FAILED'}  {model}: {before:.4f} to {after:.4f}", flush=True)
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
