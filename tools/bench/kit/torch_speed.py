"""Times PyTorch's bf16 training step on a GPU, eager and compiled, and prints a JSON line for each.

The step is m3d's: fp32 master weights and gradients, a bf16 residual stream, clipping, and the update.
PyTorch gets its fused AdamW, cuDNN's attention, and a vocabulary that is padded to a multiple of 128.
"""

import argparse
import gc
import json
import time
from dataclasses import replace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_model import Model, make_batch

from kit.workloads import WORKLOADS, Workload

BACKENDS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def make_optimizers(model: Model, name: str) -> list[torch.optim.Optimizer]:
    matrices = [p for p in model.blocks.parameters() if p.dim() == 2 and name == "muon"]
    rest = [p for p in model.parameters() if all(p is not matrix for matrix in matrices)]
    adamw = torch.optim.AdamW(rest, lr=3e-4, weight_decay=0.1, fused=True)
    return [adamw, torch.optim.Muon(matrices, lr=3e-4)] if matrices else [adamw]


class Trainer:
    def __init__(self, workload: Workload, device: str) -> None:
        whole = workload.shape
        shape = replace(whole, batch=workload.torch_micro_batch, vocab=-(-whole.vocab // 128) * 128)
        with torch.device(device):
            self.model = Model(shape)
            self.batches = [make_batch(shape) for _ in range(whole.batch // shape.batch)]
        self.device = device
        self.compiled_whole = workload.compiled_whole
        self.optimizers = make_optimizers(self.model, workload.optimizer)

    def compile(self, backend: str) -> None:
        model = self.model
        for part in [model] if self.compiled_whole else [*model.blocks, model.head]:
            part.compile(backend=backend)

    def step(self, micro_batches: int | None = None) -> float:
        start = time.perf_counter()
        for batch in self.batches[:micro_batches]:
            with torch.autocast(self.device, torch.bfloat16), sdpa_kernel(BACKENDS, set_priority=True):
                loss = self.model(*batch) / len(self.batches)
            loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
        if not norm.isfinite():  # This waits for the GPU.
            raise FloatingPointError("PyTorch's gradient is not finite")
        return time.perf_counter() - start


def time_steps(workload: Workload, mode: str, steps: int, device: str) -> list[float]:
    trainer = Trainer(workload, device)
    if mode == "compiled":
        trainer.compile("inductor" if device == "cuda" else "eager")
    trainer.step(2)
    return [trainer.step() for _ in range(steps)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("modes", nargs="+", choices=["eager", "compiled"])
    parser.add_argument("--steps", type=int, default=3, help="to time; 0 only fills the compiler's cache")
    parser.add_argument("--dry-run", action="store_true")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    if args.steps == 0 and not workload.compiled_whole:
        workload = workload.resized(layers=2)
    device = "cpu" if args.dry_run else "cuda"
    for mode in args.modes:
        fitted = workload.toy() if args.dry_run else workload
        seconds = None
        while seconds is None:
            gc.collect()
            torch.cuda.empty_cache()
            try:
                seconds = time_steps(fitted, mode, args.steps, device)
            except torch.OutOfMemoryError:
                if fitted.torch_micro_batch == 1:
                    raise
                fitted = replace(fitted, torch_micro_batch=fitted.torch_micro_batch // 2)
        found = {"mode": mode, "torch": torch.__version__, "micro_batch": fitted.torch_micro_batch}
        print(json.dumps(found | {"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
