"""Exports, scores and resumes a checkpoint in the shape of Llama 70B's from thousands of ranks.

A tiny model of that depth is trained for a step. Its checkpoint is then cut up here, by the manual's
description of the format, as ZeRO on `--ranks` ranks cuts it. Every command must give what it gives for
the original.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
from xxhash import xxh3_64_hexdigest

TENSOR = 8
CONFIG = """
run.threads = 1
data = {{ path = "text.txt", seq_len = 4, split = [99, 1] }}
train = {{ steps = 2, batch = 1 }}
eval.every = 0
[model]
layers = {layers}
hidden = {hidden}
ffn_hidden = {hidden}
heads = 8
activation = "swiglu"
normalizer = "rmsnorm"
position = "rope"
bias = false
tie_embeddings = false
"""


def read_tensors(folder, index):
    data = (folder / "rank-00000.safetensors").read_bytes()
    return {
        name: numpy.frombuffer(data, "<f4", math.prod(entry["shape"]), entry["boxes"][0]["offset"]).reshape(
            entry["shape"]
        )
        for name, entry in index["tensors"].items()
    }


def boxes_of(shape, data_ranks):
    """By rank within a stage: rows go to the data ranks, and a matrix's columns to the tensor ranks."""
    columns = (
        [[(shape[1] * i // TENSOR, shape[1] * (i + 1) // TENSOR)] for i in range(TENSOR)]
        if shape[1:]
        else [[]]
    )
    parts = data_ranks if shape[0] >= data_ranks else 1
    for row in range(parts):
        for column, bounds in enumerate(columns):
            yield row * TENSOR + column, [(shape[0] * row // parts, shape[0] * (row + 1) // parts), *bounds]


def cut_up(source, target, ranks, stages, layers):
    index = json.loads((source / "index.json").read_text())
    tensors = read_tensors(source, index)
    each = ranks // stages
    held = [{} for _ in range(ranks)]
    for name, tensor in tensors.items():
        stage = int(name.split(".")[1]) * stages // layers if "/blocks." in name else 0
        for rank, bounds in boxes_of(tensor.shape, each // TENSOR):
            held[stage * each + rank][name] = bounds
    target.mkdir(parents=True)
    shards, boxes = {}, {name: [] for name in tensors}
    for rank, own in enumerate(held):
        file = f"rank-{rank:05}.safetensors"
        entries, data = {}, bytearray()
        for name, bounds in own.items():
            piece = tensors[name][tuple(slice(*pair) for pair in bounds)]
            span = [len(data), len(data) + piece.nbytes]
            entries[name] = {"dtype": "F32", "shape": list(piece.shape), "data_offsets": span}
            data += piece.tobytes()
        text = json.dumps(entries).encode()
        header = len(text).to_bytes(8, "little") + text
        (target / file).write_bytes(header + data)
        sizes = {"bytes": len(header) + len(data), "header_bytes": len(header)}
        shards[file] = sizes | {"header_xxh3": xxh3_64_hexdigest(header)}
        for name, entry in entries.items():
            start, end = entry["data_offsets"]
            origin = [pair[0] for pair in own[name]]
            boxes[name].append(
                f'{{"file":"{file}","offset":{len(header) + start},"origin":{origin},'
                f'"shape":{entry["shape"]},"xxh3":["{xxh3_64_hexdigest(data[start:end])}"]}}'
            )
    listed = ",".join(
        f'"{name}":{{"boxes":[{",".join(boxes[name])}],"dtype":"F32","shape":{list(tensor.shape)}}}'
        for name, tensor in tensors.items()
    )
    head = {key: value for key, value in index.items() if key not in ("xxh3", "tensors", "version")}
    # The keys are in the order of release 1.0.
    rest = f'{json.dumps(head | {"shards": shards})[1:-1]},"tensors":{{{listed}}},"version":1}}\n'.encode()
    (target / "index.json").write_bytes(f'{{"xxh3":"{xxh3_64_hexdigest(rest)}",\n'.encode() + rest)
    count = sum(map(len, boxes.values()))
    print(f"{len(tensors):,} tensors in {count:,} boxes from {ranks:,} ranks; index {len(rest) / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("m3d", type=Path)
    parser.add_argument("--ranks", type=int, default=2048)
    parser.add_argument("--stages", type=int, default=8)
    parser.add_argument("--layers", type=int, default=80)
    arguments = parser.parse_args()
    program = arguments.m3d.resolve()
    data_ranks = arguments.ranks // arguments.stages // TENSOR

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def m3d(*words, label=""):
            # The peak of a process that Python starts includes Python's own, so a small one goes between.
            command = ["/usr/bin/time", "-f", "%U %S %M", "-o", "usage", program, *words]
            start = time.perf_counter()
            environment = os.environ | {"M3D_CACHE": str(folder / "cache")}
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True, check=False
            )
            if done.returncode != 0:
                sys.exit(f"m3d {' '.join(words)} ended with {done.returncode}:\n{done.stderr}")
            user, system, peak = map(float, (folder / "usage").read_text().split())
            if label:
                seconds = time.perf_counter() - start
                print(f"{label:12} {seconds:6.2f} s, {user + system:6.2f} s of CPU, {peak / 1024:5.0f} MiB")
            return done.stdout

        (folder / "text.txt").write_text(" ".join(str(i * i) for i in range(300)))
        (folder / "train.toml").write_text(
            CONFIG.format(layers=arguments.layers, hidden=-(-data_ranks // 16) * 16)
        )
        m3d("run", "train.toml", "--until", "1", "--set", "run.dir=one")
        step = "checkpoints/step-1"
        cut_up(
            folder / "one" / step, folder / "many" / step, arguments.ranks, arguments.stages, arguments.layers
        )

        results = {}
        for run in ("one", "many"):
            label = (lambda text: text) if run == "many" else (lambda _: "")
            m3d("export", run, "exported", label=label("export"))
            scored = m3d("eval", "train.toml", "--json", "--set", f"model.from={run}", label=label("eval"))
            m3d("run", "train.toml", "--set", f"run.dir={run}", label=label("resume"))
            results[run] = {
                "export": (folder / "exported/model.safetensors").read_bytes(),
                "score": json.loads(scored)["loss"],
                "next checkpoint": (folder / run / "checkpoints/step-2/rank-00000.safetensors").read_bytes(),
            }
            shutil.rmtree(folder / "exported")
        if wrong := [what for what in results["one"] if results["one"][what] != results["many"][what]]:
            sys.exit(f"these differ from those of the original checkpoint: {', '.join(wrong)}")
        print("the export, the score and the next checkpoint equal the original's")


if __name__ == "__main__":
    main()
