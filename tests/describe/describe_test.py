"""`m3d plugins --format`, judged by a JSON Schema validator, a Markdown parser and bash."""

import json
import os
import subprocess
import tempfile
import tomllib
import unittest
from pathlib import Path

from jsonschema import Draft7Validator
from markdown_it import MarkdownIt

M3D = os.environ["M3D"]
ROOT = Path(__file__).parents[2]
BASE = """model.layers = 1
model.hidden = 16
model.heads = 2
data.seq_len = 8
train.steps = 1
train.batch = 1
"""
GOOD = [
    "",
    'model.activation = "swiglu"',
    'model.position = { type = "rope", fraction = 0.5 }',
    "model.bias = { qkv = false }",
    "model.bias = false",
    "optimizer.betas = [0.8, 0.9]",
    'optimizer = { type = "muon", momentum = 0.9, lr = 1 }',
    'run.loggers = "jsonl"',
    'run.profilers = [{ type = "flops", step = 1 }, "trace"]',
    'run.device = { type = "auto" }',
    'run.device = { type = "cpu", instructions = "baseline" }',
    "curriculum = { min = 8, steps = 1 }",
    'kernels.ops = { linear = "reference" }',
    "checkpoint.every = 1e3",
]
BAD = [
    'model.activation = "swigul"',
    'model.block = "dense"',
    "model.hiden = 3",
    "modle.hidden = 3",
    'model.position = { type = "rope", fraction = 2 }',
    'model.position = { type = "alibi", fraction = 0.5 }',
    "model.position = { fraction = 0.5 }",
    "model.bias = { query = false }",
    "model.hidden_dropout = 1",
    "model.kv_heads = 1.5",
    "optimizer.betas = [0.9]",
    "optimizer.betas = 0.9",
    "optimizer.momentum = 0.9",
    'run.precision = "fp4"',
    'run.loggers = ["jsonl", "flops"]',
    "run.timeout = 0",
    'kernels.ops = { liner = "reference" }',
    "parallel = 2",
]
STRANGE = "it's | <b>$(touch hit)</b> `touch hit`"
MANIFEST = f"""abi = 1
[activation."{STRANGE}"]
description = "{STRANGE}"
options.mode = {{ type = "string", choices = ["{STRANGE}"], description = "{STRANGE}\\nand more" }}
"""


class Described(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "strange").mkdir()
        (self.folder / "strange/plugin.toml").write_text(MANIFEST)
        (self.folder / "strange/plugin.so").touch()

    def m3d(self, *words):
        environment = os.environ | {"M3D_PLUGIN_PATH": str(self.folder / "strange")}
        return subprocess.run([M3D, *words], cwd=self.folder, env=environment, capture_output=True, text=True)

    def described(self, form):
        done = self.m3d("plugins", "--format", form)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout


class Schema(Described):
    def setUp(self):
        super().setUp()
        schema = json.loads(self.described("schema"))
        Draft7Validator.check_schema(schema)
        self.validator = Draft7Validator(schema)

    def test_every_recipe_is_valid(self):
        recipes = sorted(ROOT.glob("configs/*.toml"))
        self.assertGreater(len(recipes), 10)
        for recipe in recipes:
            with self.subTest(recipe.name):
                self.validator.validate(tomllib.loads(recipe.read_text()))

    def test_it_takes_and_refuses_what_m3d_does(self):
        for line in GOOD + BAD:
            with self.subTest(line):
                text = f'{BASE}data.path = "absent.txt"\n{line}\n'
                (self.folder / "train.toml").write_text(text)
                planned = self.m3d("plan", "train.toml")
                self.assertEqual(planned.returncode, 0 if line in GOOD else 2, planned.stderr)
                self.assertEqual(self.validator.is_valid(tomllib.loads(text)), line in GOOD)

    def test_blends_are_checked_at_any_depth(self):
        def blend(source):
            return {"type": "blend", "sources": [{"weight": 1, **source}]}

        self.assertTrue(self.validator.is_valid({"data": blend(blend({"type": "indexed", "path": "a"}))}))
        self.assertFalse(self.validator.is_valid({"data": blend(blend({"type": "indexed", "pth": "a"}))}))

    def test_an_imported_model_may_be_of_any_type(self):
        self.assertTrue(self.validator.is_valid({"model": {"from": "bert", "pooler": False}}))
        self.assertFalse(self.validator.is_valid({"model": {"pooler": False}}))

    def test_a_format_takes_no_name(self):
        self.assertEqual(self.m3d("plugins", "rope", "--format", "schema").returncode, 2)


class Reference(Described):
    def test_every_option_is_there_and_a_manifests_words_stay_text(self):
        tokens = MarkdownIt("commonmark").enable("table").parse(self.described("markdown"))
        texts = {
            "".join(child.content for child in token.children)
            for token in tokens
            if token.children and all(child.type == "text" for child in token.children)
        }
        for plugin in json.loads(self.m3d("plugins", "--json").stdout):
            self.assertIn(plugin["description"], texts)
            for option in plugin["options"].values():
                self.assertIn(option["description"].replace("\n", " "), texts)
        self.assertLessEqual({STRANGE, "[train]", "clip_norm", "m3d run", "--until"}, texts)


class Completion(Described):
    def complete(self, line):
        (self.folder / "completion").write_text(self.described("bash"))
        script = """source ./completion; COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDBREAKS=$' \\t\\n=:'; _m3d
            eval "set -- ${COMPREPLY[*]}"; for word; do echo "$word"; done"""
        command = ["bash", "-c", script, "bash", line]
        return subprocess.check_output(command, cwd=self.folder, text=True).splitlines()

    def test_commands_flags_keys_and_values(self):
        for line, wanted in {
            "m3d pl": ["plan", "plugins"],
            "m3d data e": ["encode", "extract"],
            "m3d run train.toml --r": ["--ranks"],
            "m3d check layout train.toml --precision ": ["fp32", "fp64"],
            "m3d run train.toml --set train.clip": ["train.clip_norm="],
            "m3d run train.toml --set model.position.fr": ["model.position.fraction="],
            "m3d run train.toml --set model.activation=sw": ["swiglu"],
            "m3d plan train.toml --set optimizer.type=l": ["lamb", "lion"],
            "m3d plugins rop": ["rope"],
        }.items():
            with self.subTest(line):
                self.assertEqual(self.complete(line), wanted)

    def test_files_are_left_to_the_shell(self):
        for line in ["m3d run ", "m3d run tr", "m3d plan train.toml --hardware ", "m3d run x --set run.dir="]:
            with self.subTest(line):
                self.assertEqual(self.complete(line), [])

    def test_a_manifests_words_stay_text(self):
        self.assertEqual(self.complete("m3d run train.toml --set model.activation=it"), [STRANGE])
        self.assertFalse((self.folder / "hit").exists())
