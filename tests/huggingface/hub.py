"""m3d sends the token that huggingface_hub sends, and reads the cache that it wrote.

Usage: hub.py path/to/m3d
"""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path
from urllib.parse import unquote, urlsplit

for variable in list(os.environ):
    if variable.upper().endswith("_PROXY") or variable.startswith(
        ("HF_", "HUGGING", "M3D_", "TRANSF", "XDG_")
    ):
        del os.environ[variable]
os.environ.update(HOME=tempfile.mkdtemp(), HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")

import huggingface_hub  # noqa: E402

unittest.addModuleCleanup(shutil.rmtree, os.environ["HOME"])
M3D = os.path.abspath(sys.argv.pop(1))
MODEL = {
    "config.json": b"{}",
    "vocab.txt": b"[UNK]\nhello\nworld\n",
    "tokenizer_config.json": b"{ }",
    "model.safetensors": b"weights",
}
CARD = b"""---
configs:
- config_name: default
  data_files: [{split: train, path: data/train-*}, {split: test, path: data/test-*}]
- {config_name: other, data_files: other/*}
---
"""
DATASET = {
    "README.md": CARD,
    "data/train-00000-of-00002.jsonl": b'{"text": "one"}\n',
    "data/train-00001-of-00002.jsonl": b'{"text": "two"}\n',
    "data/test-00000-of-00001.jsonl": b'{"text": "three"}\n',
    "other/train.jsonl": b'{"text": "four"}\n',
}


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves `server.commits`, the last of which is main, as any model and any dataset."""

    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        if self.server.refusal:
            return self.reply(self.server.refusal)
        parts = [unquote(part) for part in urlsplit(self.path).path.split("/")]
        verb = next((part for part in parts if part in {"resolve", "tree", "revision"}), None)
        revision, *rest = parts[parts.index(verb) + 1 :] if verb else ["main"]
        commit = revision if revision in self.server.commits else list(self.server.commits)[-1]
        files, name = self.server.commits[commit], "/".join(rest)
        entries = [{"type": "file", "path": k, "size": len(v), "oid": blob_id(v)} for k, v in files.items()]
        if verb != "resolve":
            answer = entries if verb == "tree" else {"id": "own/it", "sha": commit}
            return self.reply(200, json.dumps(answer).encode())
        if name not in files:
            return self.reply(404, b"", {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            self.server.sent.append(name)
        data = files[name]
        tag = hashlib.sha256(data).hexdigest() if name.endswith("tensors") else blob_id(data)
        return self.reply(200, data, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'})

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.folder / ".cache/huggingface/hub"
        self.hub = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub))
        self.hub.commits, self.hub.sent, self.hub.tokens, self.hub.refusal = {}, [], [], 0
        self.endpoint = f"http://127.0.0.1:{self.hub.server_port}"
        threading.Thread(target=self.hub.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(self.hub.shutdown)

    def commit(self, files):
        name = f"{len(self.hub.commits) + 1:040x}"
        self.hub.commits[name] = files
        return name

    def python_gets(self, *names, **options):
        """All files, if none is named."""
        options |= {"cache_dir": self.cache, "endpoint": self.endpoint}
        paths = [Path(huggingface_hub.hf_hub_download("own/it", name, **options)) for name in names]
        if not names:
            huggingface_hub.snapshot_download("own/it", **options)
        self.hub.sent.clear()
        return paths

    def run_program(self, *command, status=0, **variables):
        own = {"HOME": str(self.folder), "HF_ENDPOINT": self.endpoint, "M3D_CACHE": str(self.folder / "m3d")}
        done = subprocess.run(
            command,
            env=os.environ | own | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout.strip()

    def fetch(self, name="own/it", *flags, **variables):
        """The files that m3d then has, or its error."""
        before = self.state()
        printed = self.run_program(M3D, "data", "fetch", name, *flags, **variables)
        self.assertEqual(self.state(), before)
        if variables.get("status"):
            return printed
        files = [path for path in Path(printed).rglob("[!.]*") if path.is_file()]
        return {str(path.relative_to(printed)): path.read_bytes() for path in files}

    def state(self):
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in self.cache.rglob("*")}

    def forget(self):
        shutil.rmtree(self.folder / "m3d")


class Tokens(Case):
    def test_each_source_goes_before_the_same_others(self):
        self.commit(MODEL)
        for place in [".cache/huggingface/token", "xdg/huggingface/token", "home/token", "file"]:
            (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / place).write_text(f"hf_{place}\n")
        profiles = "[oauth-a]\nhf_token = hf_a\n\n[oauth-b]\nrefresh_token = x\nhf_token = hf_b\n"
        (self.folder / "stored_tokens").write_text(profiles)
        ask = "from huggingface_hub.utils import build_hf_headers as b; print(b().get('authorization'))"
        variables, seen = {}, set()
        for more in [
            {},
            {"XDG_CACHE_HOME": "~/xdg"},
            {"HF_HOME": "${HOME}/home", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "False"},
            {"HF_TOKEN_PATH": "$HOME/file"},
            {"HUGGING_FACE_HUB_TOKEN": "hf_old"},
            {"HF_TOKEN": " hf_new\n"},
            {"HF_PROFILE": "b"},
            {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"},
        ]:
            variables |= more
            expected = self.run_program(sys.executable, "-c", ask, **variables)
            self.assertNotIn(expected, seen)
            seen.add(expected)
            self.hub.tokens.clear()
            self.fetch(**variables)
            self.assertEqual({str(token) for token in self.hub.tokens}, {expected})
            self.forget()


class Models(Case):
    def setUp(self):
        super().setUp()
        self.first = self.commit(MODEL)

    def test_only_what_is_missing_is_downloaded(self):
        self.python_gets("model.safetensors", "vocab.txt")
        self.assertEqual(self.fetch(), MODEL)
        self.assertEqual(sorted(self.hub.sent), ["config.json", "tokenizer_config.json"])

    def test_the_cache_is_found_by_each_variable(self):
        self.cache = self.folder / "x/huggingface/hub"
        self.python_gets()
        for name, value in [
            ("XDG_CACHE_HOME", "~/x"),
            ("HF_HOME", "x/huggingface"),
            ("HUGGINGFACE_HUB_CACHE", str(self.cache)),
            ("HF_HUB_CACHE", "$HOME/x/huggingface/hub"),
        ]:
            self.assertEqual(self.fetch(HF_HUB_OFFLINE="1", **{name: value}), MODEL)
            self.forget()

    def test_it_serves_whenever_the_hub_does_not(self):
        self.python_gets(*MODEL)
        self.python_gets("vocab.txt", revision="refs/pr/1")
        self.hub.tokens.clear()
        for switch in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "M3D_OFFLINE"]:
            for name in ["own/it", "own/it@refs/pr/1", f"own/it@{self.first}"]:
                self.assertEqual(self.fetch(name, **{switch: "TRUE"}), MODEL)
            self.forget()
        self.assertEqual(self.hub.tokens, [])
        for self.hub.refusal in [401, 503]:
            self.assertEqual(self.fetch(), MODEL)
            self.forget()
        self.hub.shutdown()
        self.assertEqual(self.fetch(HF_HUB_ETAG_TIMEOUT="1"), MODEL)
        self.hub.server_close()
        self.assertEqual(self.fetch(), MODEL)

    def test_a_newer_commit_costs_only_what_it_changed(self):
        self.python_gets()
        newer = MODEL | {"config.json": b'{"new": 1}'}
        self.commit(newer)
        self.assertEqual(self.fetch(), newer)
        self.assertEqual(self.hub.sent, ["config.json"])

    def test_a_part_is_completed_later_from_its_own_commit(self):
        self.python_gets("config.json", "vocab.txt")
        self.assertIn("has no weights", self.fetch(HF_HUB_OFFLINE="1", status=2))
        self.assertEqual(len(self.fetch("own/it", "--tokenizer-only", HF_HUB_OFFLINE="1")), 2)
        self.commit(dict.fromkeys(MODEL, b"newer"))
        self.assertIn("tokenizer_config.json", self.fetch("own/it", "--tokenizer-only"))
        self.assertEqual(self.fetch(), MODEL)

    def test_a_damaged_blob_is_neither_used_nor_touched(self):
        self.python_gets(*MODEL)[-1].write_bytes(b"weig")
        self.assertIn("model.safetensors: the file is damaged", self.fetch(HF_HUB_OFFLINE="1", status=2))
        self.assertEqual(self.fetch(), MODEL)

    def test_weights_take_no_space_and_outlast_the_other_cache(self):
        large = MODEL | {"model.safetensors": bytes(65 << 20)}
        self.commit(large)
        config, *_, weights = self.python_gets(*large)
        ours = Path(self.run_program(M3D, "data", "fetch", "own/it"))
        self.assertTrue(weights.samefile(ours / weights.name))
        self.assertFalse(config.samefile(ours / config.name))
        shutil.rmtree(self.cache)
        self.assertTrue(self.fetch(M3D_OFFLINE="1") == large)

    def test_a_link_to_a_pruned_cache_is_replaced(self):
        ours = Path(self.run_program(M3D, "data", "fetch", "own/it")) / "model.safetensors"
        ours.unlink()
        ours.symlink_to(self.cache / "gone")
        self.assertEqual(self.fetch(), MODEL)


class Datasets(Case):
    def setUp(self):
        super().setUp()
        self.commit(DATASET)
        self.default = {name: data for name, data in DATASET.items() if not name.startswith("other")}

    def test_cached_files_serve_with_and_without_the_hub(self):
        self.python_gets(*self.default, repo_type="dataset")
        for offline in "10":
            self.assertEqual(self.fetch("own/it", "--dataset", HF_HUB_OFFLINE=offline), self.default)
            self.forget()
        self.assertEqual(self.hub.sent, [])

    def test_a_part_never_passes_for_the_whole(self):
        for absent, named in [
            ("train-00001", "data/train-*"),
            ("test", "data/test-*"),
            ("data/", "data/train-*"),
        ]:
            names = [name for name in DATASET if absent not in name]
            self.python_gets(*names, repo_type="dataset")
            self.assertIn(named, self.fetch("own/it", "--dataset", HF_HUB_OFFLINE="1", status=2))
            self.assertEqual(self.fetch("own/it", "--dataset"), self.default)
            self.forget()
            shutil.rmtree(self.cache)

    def test_a_snapshot_knows_what_it_lacks(self):
        self.commit({"a.jsonl": b'{"text": "a"}\n', "b.jsonl": b'{"text": "b"}\n'})
        self.python_gets(repo_type="dataset", allow_patterns="a.*")
        self.assertIn("lacks b.jsonl", self.fetch("own/it", "--dataset", HF_HUB_OFFLINE="1", status=2))


if __name__ == "__main__":
    unittest.main()
