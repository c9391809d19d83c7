"""The part of all.py that races the Muon recipe against a plain GPT-2 with AdamW.

The baseline trains for ten minutes at each of three rates. The loss to beat is the lowest validation
loss of any. The recipe then gets a schedule that fits into 60% of the time at which that was reached.
Since a machine's speed drifts, a run's time is its steps times its best step of interleaved rounds.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from harness import ROOT, metrics_of
from results import Part, Report
from training import STYLES, plan_of, time_m3d

RECIPE = ROOT / "configs/muon-small.toml"
BASELINE = f"""model = {{ layers = 4, hidden = 256, heads = 4, {STYLES["gpt2"]} }}
data.seq_len = 256
train.batch = 8
"""
BASELINE_RATES = (5e-4, 1.5e-3, 4.5e-3)
BASELINE_SECONDS = 600
ALLOWED_TIME = 0.6
PARAMETER_SLACK = 0.01
VALIDATIONS = 6
# The other shared Wikipedia files repeat this one's articles, so none of them can be held out from it.
DUMP = "wikipedia/enwiki-2016.xml.bz2"
HELD_OUT = 20  # One article in this many.


class Race:
    """Both configs, on the same articles."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.configs = {"baseline": folder / "baseline/train.toml", "recipe": folder / "recipe/train.toml"}

    def prepare(self) -> None:
        if self.configs["recipe"].exists():
            return
        if self.args.data is None or not (self.args.data / DUMP).exists():
            sys.exit(f"quality needs {DUMP} in the folder that --data or M3D_TEST_DATA names")
        os.environ["M3D_CACHE"] = str(self.folder / "cache")
        articles = self.folder / "articles.jsonl"
        extract = [self.args.m3d, "data", "extract", self.args.data / DUMP, "--output", articles]
        subprocess.run(extract, check=True)
        lines = articles.read_bytes().splitlines(keepends=True)
        (self.folder / "valid.jsonl").write_bytes(b"".join(lines[HELD_OUT // 2 :: HELD_OUT]))
        del lines[HELD_OUT // 2 :: HELD_OUT]
        (self.folder / "train.jsonl").write_bytes(b"".join(lines))
        for config, text in zip(self.configs.values(), (BASELINE, RECIPE.read_text()), strict=True):
            config.parent.mkdir()
            config.write_text(text)

    def keys(self, steps: int) -> list[str]:
        self.prepare()
        paths = {
            "tokenizer.path": self.args.data / "tokenizers/gpt2",
            "data.path": self.folder / "train.jsonl",
            "data.valid": self.folder / "valid.jsonl",
        }
        keys = [f"{key}={json.dumps(str(path), ensure_ascii=False)}" for key, path in paths.items()]
        keys += ["data.type=text", "run.device=cpu", f"run.threads={self.args.threads}", "checkpoint.every=0"]
        keys += [f"train.steps={steps}", f"schedule.warmup_steps={steps // 20}"]
        if self.args.quick:
            return [*keys, "model.layers=1", "data.seq_len=32", "train.batch=1", "eval.batches=1"]
        return [*keys, "eval.batches=1000000"]

    def parameters(self) -> dict[str, int]:
        return {
            name: plan_of(self.args.m3d, self.configs[name], self.keys(1))["parameters"]
            for name in self.configs
        }

    def step_seconds(self) -> dict[str, float]:
        keys = [*self.keys(3 if self.args.quick else 6), "eval.every=0"]
        return {name: time_m3d(self.args.m3d, path, keys).step_seconds for name, path in self.configs.items()}

    def train(self, name: str, steps: int, keys: list[str]) -> list[dict[str, float]]:
        """The validations, each with the sum of the steps' seconds until then."""
        every = f"eval.every={math.ceil(steps / (1 if self.args.quick else VALIDATIONS))}"
        time_m3d(self.args.m3d, self.configs[name], [*self.keys(steps), every, *keys])
        points, clock = [], 0.0
        for metrics in metrics_of(self.configs[name].parent / "runs/train"):
            clock += metrics["seconds"]
            if metrics.get("valid_loss") is not None:
                points.append({"step": metrics["step"], "loss": metrics["valid_loss"], "clock": clock})
        return points


def lowest(points: list[dict[str, float]]) -> dict[str, float]:
    return min(points, key=lambda point: point["loss"])


def quality(args: argparse.Namespace, part: Part, folder: Path) -> Report:
    race = Race(args, folder)
    # With the recipe's text in the keys, a changed one is counted, timed and run again. No baseline is.
    version = f"{zlib.crc32(RECIPE.read_bytes()):08x}"
    parameters = part.once(f"parameters {version}", race.parameters)
    rounds = part.rounds(f"step times {version}", args.rounds, race.step_seconds)
    step = {name: min(each[name] for each in rounds) for name in race.configs}
    least_seconds = 3 * step["baseline"] if args.quick else BASELINE_SECONDS
    # The margin is for a machine that gets faster than it was in those rounds.
    steps = part.once("baseline steps", lambda: math.ceil(1.1 * least_seconds / step["baseline"]))
    baselines = {
        rate: part.once(
            f"baseline, lr {rate}, {steps} steps",
            partial(race.train, "baseline", steps, [f"optimizer.lr={rate}", f"schedule.min_lr={rate / 10}"]),
        )
        for rate in BASELINE_RATES
    }
    best_rate = min(baselines, key=lambda rate: lowest(baselines[rate])["loss"])
    to_beat = lowest(baselines[best_rate])
    budget = max(2, math.floor(ALLOWED_TIME * to_beat["step"] * step["baseline"] / step["recipe"]))
    recipe = part.once(f"recipe {version}, {budget} steps", partial(race.train, "recipe", budget, []))
    reached = next((point for point in recipe if point["loss"] <= to_beat["loss"]), recipe[-1])
    share = reached["step"] * step["recipe"] / (to_beat["step"] * step["baseline"])

    def row(label: str, name: str, point: dict[str, Any]) -> list[str]:
        times = [f"{point['step'] * step[name]:.0f} s", f"{point['clock']:.0f} s"]
        return [label, f"{parameters[name]:,}", f"{point['step']:,}", *times, f"{point['loss']:.3f}"]

    report = Report("Time to quality")
    report.blocks.append(
        f"English Wikipedia with GPT-2's tokenizer, and every {HELD_OUT}th article held out for validation.\n"
        "Time is the steps times the best step of interleaved rounds. The clock is their sum as they ran."
    )
    rows = [row(f"GPT-2, AdamW, `lr = {rate}`", "baseline", lowest(baselines[rate])) for rate in baselines]
    rows.append(row(f"`configs/{RECIPE.name}`", "recipe", reached))
    report.table(["Run", "Parameters", "Steps", "Time", "Clock", "Validation loss"], rows)
    size, clock = parameters["recipe"] / parameters["baseline"], baselines[best_rate][-1]["clock"]
    report.check(abs(size - 1) <= PARAMETER_SLACK, f"the recipe has {size:.2%} of the baseline's parameters")
    report.check(
        clock >= BASELINE_SECONDS, f"the baseline trained for {clock:.0f} s; at least {BASELINE_SECONDS}"
    )
    report.check(
        reached["loss"] <= to_beat["loss"] and share <= ALLOWED_TIME,
        f"loss {reached['loss']:.3f} in {share:.0%} of the time; "
        f"at most {to_beat['loss']:.3f} in {ALLOWED_TIME:.0%}",
    )
    return report
