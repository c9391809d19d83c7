"""The stage "fast": m3d's training step beside PyTorch's, and each doubtful switch both ways."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from kit.session import CheckFailed, Record, Session
from kit.workloads import WORKLOADS

TIMED_STEPS = 3
SWITCHES = {
    "no timing": ("gpt2-124m", "kernels.prefer=[{type='cublas', tune=false}]"),
    "cublas's epilogues": ("gpt2-124m", "kernels.prefer=[{type='cublas', hopper=false}]"),
    "no gelu epilogue": ("gpt2-124m", "kernels.prefer=[{type='cublas', gelu=false}]"),
    "cudnn's gradient": ("gpt2-124m", "kernels.prefer=['cudnn']"),
    "cudnn's gradient in any order": ("gpt2-124m", "kernels.prefer=[{type='cudnn', deterministic=false}]"),
    "graphs": ("gpt2-124m", "run.device={type='cuda', graphs=true}"),
    "packed documents": ("gpt2-124m", "data.reset_attention=true"),
    "alibi": ("gpt2-124m", "model.position=alibi"),
    "no fusion": ("llama-1.5b", "kernels.fuse=false"),
    "fp8": ("llama-1.5b", "run.precision=fp8"),
    "m3d's dropout masks": ("bert-base", "kernels.prefer=[{type='cudnn', dropout=false}]"),
}


class Timer:
    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name = session, name
        workload = WORKLOADS[name]
        self.shape = (workload.toy() if session.dry_run else workload).shape
        self.project = session.project(name, workload)
        self.runs = 0

    def time_m3d(self, keys: Sequence[str] = ()) -> tuple[list[float], Record]:
        """The seconds of the steps after the first, and the profile of one more."""
        self.runs += 1
        steps = TIMED_STEPS + 2
        profiler = f"run.profilers=[{{type='flops', step={steps}}}]"
        metrics = self.project.train(f"run-{self.runs}", [f"train.steps={steps}", profiler, *keys])
        profile = self.project.read(f"run-{self.runs}/profile.json")
        if not self.shape.takes(flops := profile["flops_per_step"]):
            raise CheckFailed(f"a step is {flops:,.0f} FLOPs, but {self.shape.flops:,} in PyTorch")
        return [step["seconds"] for step in metrics[1:-1]], profile

    def rate(self, seconds: Sequence[float], profile: Record) -> str:
        step, peak = median(seconds), profile["peak_flops"]
        share = f" (MFU {self.shape.flops / step / peak:.1%})" if peak else ""
        return f"{self.shape.tokens / step:,.0f} tokens/s{share}"

    def alone(self, keys: Sequence[str] = ()) -> Record:
        seconds, profile = self.time_m3d(keys)
        return {"summary": self.rate(seconds, profile), "seconds": seconds, "ops": profile["ops"]}

    def beside_torch(self) -> Record:
        """m3d runs before and after PyTorch, so that a drift of the card's clock falls on both."""
        before, profile = self.time_m3d()
        command = self.session.python("torch_speed", self.name, "eager", "compiled", f"--steps={TIMED_STEPS}")
        theirs = {line["mode"]: line for line in self.session.require(command, 240).lines()}
        ours = before + self.time_m3d()[0]
        summary = self.rate(ours, profile)
        for mode, line in theirs.items():
            ratio = median(line["seconds"]) / median(ours)
            summary += f", {ratio:.2f} times {mode} PyTorch's {self.rate(line['seconds'], profile)}"
        return {"summary": summary, "seconds": ours, "torch": theirs, "ops": profile["ops"]}


def fill_compiler_cache(session: Session, names: Sequence[str]) -> None:
    """All at once, since it is mostly the CPU's work. What Inductor timed meanwhile is forgotten again."""
    commands = [
        session.python("torch_speed", name, "compiled", "--steps=0") for name in names if name != "muon"
    ]
    session.at_once([partial(session.run, command) for command in commands], len(WORKLOADS))
    for choice in Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.best_config"):
        choice.unlink()


def run(session: Session) -> None:
    names = [name for name in WORKLOADS if session.wants(f"torch {name}")]
    if len(names) > 1 and not session.dry_run:
        fill_compiler_cache(session, names)
    for name in names:
        session.attempt(f"torch {name}", Timer(session, name).beside_torch)
    for name in WORKLOADS:
        if name not in names and session.wants(f"m3d {name}"):
            session.attempt(f"m3d {name}", Timer(session, name).alone)
    for switch, (name, key) in SWITCHES.items():
        if session.wants(f"switch {switch}"):
            session.attempt(f"switch {switch}", partial(Timer(session, name).alone, [key]))
