"""The sizes of a benchmark's model and step, and the one FLOP formula for m3d and PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    style: str  # gpt2, llama or bert
    layers: int
    hidden: int
    heads: int
    ffn: int
    seq: int
    batch: int
    vocab: int
    dropout: float = 0.0
    kv_heads: int = 0  # As many as heads, if 0.
    tied: bool = True
    experts: int = 0
    top_k: int = 1

    @property
    def tokens(self) -> int:
        return self.batch * self.seq

    @property
    def masked(self) -> int:
        return round(0.15 * self.tokens)

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    @property
    def kv_width(self) -> int:
        return (self.kv_heads or self.heads) * self.head_size

    @property
    def flops(self) -> int:
        """Of a step's matrix products: three times forward, with causal attention as half the square."""
        bert = self.style == "bert"
        mlp = self.top_k * (3 if self.style == "llama" else 2) * self.ffn + self.experts
        linear = self.hidden * (2 * self.hidden + 2 * self.kv_width + mlp)
        attention = self.seq * self.hidden * (2 if bert else 1)
        head = self.hidden * (self.vocab + (self.hidden if bert else 0))
        head_rows = self.masked if bert else self.tokens
        return 6 * (self.tokens * self.layers * (linear + attention) + head_rows * head)

    def takes(self, flops: float) -> bool:
        """Whether m3d's count agrees. PyTorch masks 15% of a batch, and m3d 15% of each sample."""
        return abs(flops / self.flops - 1) <= (0.02 if self.style == "bert" else 1e-6)
