"""GPT-2, Llama, BERT and a mixture of experts in PyTorch, written for speed.

BERT's head runs on the masked positions only.
"""

import torch
import torch.nn.functional as F
from shapes import Shape
from torch import Tensor, nn

Rope = tuple[Tensor, Tensor] | None
Batch = tuple[Tensor, Tensor, Tensor | None]

BALANCE = 0.01  # The weight of a mixture's balancing loss.


class Norm(nn.Module):
    """Its parameters take the input's type, which keeps eager PyTorch on its fused 16-bit kernels."""

    def __init__(self, c: Shape) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(c.hidden))
        self.bias = None if c.style == "llama" else nn.Parameter(torch.zeros(c.hidden))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            if self.bias is None:
                return F.rms_norm(x, self.gain.shape, self.gain.to(x.dtype), 1e-5)
            return F.layer_norm(x, self.gain.shape, self.gain.to(x.dtype), self.bias.to(x.dtype), 1e-5)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), dim=-1).to(x.dtype)


class Mlp(nn.Module):
    def __init__(self, c: Shape) -> None:
        super().__init__()
        self.style = c.style
        llama = c.style == "llama"
        self.up = nn.Linear(c.hidden, c.ffn, bias=not llama)
        self.gate = nn.Linear(c.hidden, c.ffn, bias=False) if llama else None
        self.down = nn.Linear(c.ffn, c.hidden, bias=not llama)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.gate is not None:
            return self.down(F.silu(self.gate(x)) * self.up(x)), None
        return self.down(F.gelu(self.up(x), approximate="tanh" if self.style == "gpt2" else "none")), None


class Mixture(nn.Module):
    """Experts with SwiGLU, on rows that are sorted by expert. It returns its balancing loss too."""

    def __init__(self, c: Shape) -> None:
        super().__init__()
        self.c = c
        self.router = nn.Linear(c.hidden, c.experts, bias=False)
        self.up, self.gate = (nn.Parameter(torch.empty(c.experts, c.ffn, c.hidden)) for _ in range(2))
        self.down = nn.Parameter(torch.empty(c.experts, c.hidden, c.ffn))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        c = self.c
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        with torch.autocast(device, enabled=False):
            logits = self.router(x.float())
        best, choices = logits.topk(c.top_k)
        chosen = choices[..., None] == torch.arange(c.experts, device=x.device)
        shares = chosen.sum((1, 2)) / (c.seq * c.top_k)
        balance = c.experts * (shares * logits.softmax(-1).mean(1)).sum(-1).mean()

        order = choices.flatten().argsort(stable=True)
        ends = chosen.sum((0, 1, 2)).cumsum(0).int()

        def linear(rows: Tensor, weights: Tensor) -> Tensor:
            return F.grouped_mm(rows, weights.to(dtype).mT, offs=ends)

        rows = x.to(dtype).flatten(0, 1)[order // c.top_k]
        rows = linear(F.silu(linear(rows, self.gate)) * linear(rows, self.up), self.down)
        results = rows[order.argsort()].view(*choices.shape, -1)
        return (results * best.softmax(-1)[..., None]).sum(-2).to(dtype), balance


class Block(nn.Module):
    def __init__(self, c: Shape) -> None:
        super().__init__()
        self.c = c
        llama = c.style == "llama"
        self.attention_norm, self.mlp_norm = Norm(c), Norm(c)
        self.qkv = nn.Linear(c.hidden, c.hidden + 2 * c.kv_width, bias=not llama)
        self.output = nn.Linear(c.hidden, c.hidden, bias=not llama)
        self.mlp = Mixture(c) if c.experts else Mlp(c)

    def attention(self, x: Tensor, rope: Rope) -> Tensor:
        c = self.c
        parts = self.qkv(x).split((c.hidden, c.kv_width, c.kv_width), dim=-1)
        q, k, v = (part.unflatten(-1, (-1, c.head_size)).transpose(1, 2) for part in parts)
        if rope is not None:
            q, k = rotate(q, *rope), rotate(k, *rope)
        y = F.scaled_dot_product_attention(
            q, k, v, dropout_p=c.dropout, is_causal=c.style != "bert", enable_gqa=c.kv_width != c.hidden
        )
        return self.output(y.transpose(1, 2).reshape(x.shape))

    def forward(self, x: Tensor, rope: Rope) -> tuple[Tensor, Tensor | None]:
        if self.c.style == "bert":
            x = self.attention_norm(x + F.dropout(self.attention(x, rope), self.c.dropout))
            return self.mlp_norm(x + F.dropout(self.mlp(x)[0], self.c.dropout)), None
        x = x + self.attention(self.attention_norm(x), rope)
        y, balance = self.mlp(self.mlp_norm(x))
        return x + y, balance


class Head(nn.Module):
    def __init__(self, c: Shape) -> None:
        super().__init__()
        self.transform = nn.Linear(c.hidden, c.hidden) if c.style == "bert" else None
        self.norm = Norm(c)
        self.output = nn.Linear(c.hidden, c.vocab, bias=c.style == "bert")

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        if self.transform is not None:
            x = F.gelu(self.transform(x))
        return F.cross_entropy(self.output(self.norm(x)), labels)


class Model(nn.Module):
    def __init__(self, c: Shape) -> None:
        super().__init__()
        self.c = c
        self.embed = nn.Embedding(c.vocab, c.hidden)
        self.blocks = nn.ModuleList(Block(c) for _ in range(c.layers))
        self.head = Head(c)
        self.rope: Rope = None
        if c.style == "llama":
            d = c.head_size
            angle = torch.outer(torch.arange(c.seq), 10000.0 ** (-torch.arange(0, d, 2) / d))
            self.rope = (angle.cos(), angle.sin())
        else:
            self.position = nn.Parameter(torch.empty(c.seq, c.hidden))
        if c.tied:
            self.head.output.weight = self.embed.weight
        if c.style == "bert":
            self.embed_norm = Norm(c)
        for p in self.parameters():
            if p.dim() >= 2:
                nn.init.normal_(p, std=0.02)

    def forward(self, ids: Tensor, labels: Tensor, positions: Tensor | None) -> Tensor:
        c = self.c
        x = self.embed(ids)
        if self.rope is None:
            x = x + self.position
        if c.style == "bert":
            x = F.dropout(self.embed_norm(x), c.dropout)
        if torch.is_autocast_enabled(x.device.type):  # The residual stream has 16 bits, as in m3d.
            x = x.to(torch.get_autocast_dtype(x.device.type))
        balances = []
        for block in self.blocks:
            x, balance = block(x, self.rope)
            balances += [] if balance is None else [balance]
        x = x.flatten(0, 1)
        if positions is not None:
            x, labels = x[positions], labels[positions]
        loss = self.head(x, labels)
        return loss + BALANCE * sum(balances) if balances else loss


def make_batch(c: Shape) -> Batch:
    ids = torch.randint(c.vocab, (c.batch, c.seq))
    labels = torch.randint(c.vocab, (c.tokens,))
    if c.style != "bert":
        return ids, labels, None
    order = torch.randperm(c.tokens)
    labels[order[c.masked :]] = -100
    return ids, labels, order[: c.masked].sort().values
