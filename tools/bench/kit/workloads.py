"""The models that the kit checks and times, and their train.toml."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shapes import Shape
from training import write_config


@dataclass(frozen=True)
class Workload:
    shape: Shape
    torch_micro_batch: int  # PyTorch halves it until it fits. m3d picks its own.
    optimizer: str = "adamw"
    # Others are compiled a block at a time, as torchtitan does, to save minutes.
    compiled_whole: bool = False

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


def write_workload(folder: Path, workload: Workload) -> None:
    """Its tokens make one step's samples."""
    shape = workload.shape
    settings = ['run.device = "cuda"', "train.steps = 100", "data.split = [1, 0, 0]"]
    settings.append(f'optimizer.type = "{workload.optimizer}"')
    write_config(folder, shape, settings, *((4000, 100) if shape.style == "bert" else (1, shape.tokens + 1)))
