"""The models that the kit checks and times, and their train.toml."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shapes import Shape
from train_speed import BERT, GPT2, SPECIAL_TOKENS, write_tokens

LLAMA = 'activation = "swiglu", normalizer = "rmsnorm", position = "rope", bias = false'


@dataclass(frozen=True)
class Workload:
    shape: Shape
    torch_micro_batch: int  # PyTorch halves it until it fits. m3d picks its own.
    optimizer: str = "adamw"
    compiled_whole: bool = (
        False  # Others are compiled a block at a time, as torchtitan does, to save minutes.
    )

    def resized(self, **sizes: Any) -> "Workload":
        return replace(self, shape=replace(self.shape, **sizes))

    def toy(self) -> "Workload":
        """The same kind of model, for a dry run."""
        shape = self.shape
        sizes = replace(shape, layers=1, hidden=32, heads=2, ffn=64, seq=20, batch=2, vocab=136)
        sizes = replace(sizes, kv_heads=min(shape.kv_heads, 1), experts=min(shape.experts, 4))
        return replace(self, shape=sizes, torch_micro_batch=1)


# It has the sizes of Qwen2.5 1.5B.
LLAMA_SHAPE = Shape("llama", 28, 1536, 12, 8960, 1024, 128, 151936, kv_heads=2)
WORKLOADS = {
    "gpt2-124m": Workload(Shape("gpt2", 12, 768, 12, 3072, 1024, 512, 50257), 64, compiled_whole=True),
    "gpt2-1.5b": Workload(Shape("gpt2", 48, 1600, 25, 6400, 1024, 128, 50257), 16),
    "llama-1.5b": Workload(LLAMA_SHAPE, 16),
    "bert-base": Workload(Shape("bert", 12, 768, 12, 3072, 512, 256, 30522, dropout=0.1), 128),
    "moe": Workload(Shape("llama", 8, 1024, 8, 512, 1024, 256, 32000, experts=64, top_k=2), 64),
    "muon": Workload(LLAMA_SHAPE, 16, "muon"),
}
# Those whose gradients are compared with PyTorch's: one micro-batch at the real widths.
COMPARED = {
    "gpt2-124m": WORKLOADS["gpt2-124m"].resized(batch=64),
    "llama-1.5b": WORKLOADS["llama-1.5b"].resized(layers=2, batch=16),
    "moe": WORKLOADS["moe"].resized(layers=1, batch=16),
}


def write_config(folder: Path, workload: Workload) -> Path:
    """A config with random tokens, which make one step's samples. BERT's are full, with no sentence task."""
    shape = workload.shape
    folder.mkdir(parents=True, exist_ok=True)
    ids = range(len(SPECIAL_TOKENS), min(shape.vocab, 2**16))
    write_tokens(folder / "tokens", ids, *((4000, 100) if shape.style == "bert" else (1, shape.tokens + 1)))
    model = [
        {"gpt2": GPT2, "llama": LLAMA, "bert": BERT}[shape.style],
        f"layers = {shape.layers}, hidden = {shape.hidden}, ffn_hidden = {shape.ffn}, vocab = {shape.vocab}",
        f"heads = {shape.heads}, kv_heads = {shape.kv_heads or shape.heads}",
        f"tie_embeddings = {json.dumps(shape.tied)}",
    ]
    if shape.experts:
        model.append(f'mlp = {{ type = "moe", experts = {shape.experts}, top_k = {shape.top_k} }}')
    text = f"""run.device = "cuda"
model = {{ {", ".join(model)} }}
train = {{ steps = 100, batch = {shape.batch} }}
optimizer.type = "{workload.optimizer}"
checkpoint.every = 0
eval.every = 0
data.type = "indexed"
data.path = "tokens"
data.split = [1, 0, 0]
data.seq_len = {shape.seq}
"""
    if shape.style == "bert":
        words = [f"w{index}" for index in range(len(SPECIAL_TOKENS), shape.vocab)]
        (folder / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *words, ""]))
        text += 'data.short_probability = 0\ntask.sentence_loss = false\ntokenizer.path = "vocab.txt"\n'
    config = folder / "train.toml"
    config.write_text(text)
    return config
