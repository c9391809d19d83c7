"""m3d reads the rows that pyarrow and `datasets` write, and refuses them when they are damaged.

Usage: tables.py path/to/m3d
"""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"

import datasets
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

M3D = os.path.abspath(sys.argv.pop(1))
TEXTS = [f'Row {i}: "é",\t日本\n' + "word " * (i % 50) for i in range(3000)]
TABLE = pa.table({"meta": [{"a": i, "b": [1.5]} for i in range(3000)], "text": TEXTS, "id": range(3000)})


def parquet(table, **options):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(table, sink, **options)
    return sink.getvalue()


def ipc(table, writer, **options):
    sink = io.BytesIO()
    with writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        out.write_table(table, max_chunksize=1000)
    return sink.getvalue()


class Tables(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_on(self, name, contents=None, *flags):
        if contents is not None:
            (self.folder / name).write_bytes(contents)
        command = [M3D, "data", "extract", name, "--output", ".out", *flags]
        environment = os.environ | {"M3D_CACHE": str(self.folder / ".cache"), "M3D_OFFLINE": "1"}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def read(self, name, contents=None, *flags, field="text"):
        done = self.run_on(name, contents, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line)[field] for line in (self.folder / ".out").read_bytes().splitlines()]

    def refuses(self, name, contents, cause, *flags):
        done = self.run_on(name, contents, *flags)
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn(cause, done.stderr)

    def test_every_codec_and_layout(self):
        for codec in ("none", "snappy", "gzip", "brotli", "zstd", "lz4"):
            self.assertEqual(
                self.read("a.parquet", parquet(TABLE, compression=codec, row_group_size=700)), TEXTS
            )
        for writer in (pa.ipc.new_file, pa.ipc.new_stream):
            for codec in (None, "zstd"):
                self.assertEqual(self.read("a.arrow", ipc(TABLE, writer, compression=codec)), TEXTS)
        pyarrow.feather.write_feather(TABLE, self.folder / "a.feather")
        self.assertEqual(self.read("a.feather", field="id"), [str(i) for i in range(3000)])
        self.assertEqual(self.read("unnamed", parquet(TABLE, data_page_version="2.0")), TEXTS)
        for name, delimiter in [("a.csv", ","), ("b.csv", ";"), ("a.tsv", "\t")]:
            options = pyarrow.csv.WriteOptions(delimiter=delimiter)
            pyarrow.csv.write_csv(TABLE.drop_columns("meta"), self.folder / name, options)
            self.assertEqual(self.read(name), TEXTS)

    def test_every_type_of_text(self):
        values = pa.array(["a", None, "b", "a"])
        columns = [values.cast(kind) for kind in (pa.large_string(), pa.string_view(), pa.binary())]
        for column in [*columns, values.dictionary_encode()]:
            table = pa.table({"Text": column})
            self.assertEqual(self.read("a.parquet", parquet(table)), ["a", "b", "a"])
            self.assertEqual(self.read("a.arrow", ipc(table, pa.ipc.new_stream)), ["a", "b", "a"])
        lists = pa.table({"text": [["One.", "Two."], [], None, ["Three."]]})
        self.assertEqual(self.read("a.parquet", parquet(lists)), ["One.\nTwo.", "Three."])

    def test_other_columns_are_explained(self):
        self.refuses(
            "a.parquet", parquet(TABLE), 'no column "body", only "meta", "text", "id"', "--key", "body"
        )
        for key in ("id", "meta"):
            self.refuses("a.parquet", None, f'row 1: the value of "{key}" is not a string', "--key", key)
        self.refuses("a.parquet", parquet(pa.table({"text": [b"a", b"\xff"]})), "row 2: the value")

    def test_compressed_and_in_archives(self):
        self.assertEqual(self.read("a.parquet.gz", gzip.compress(parquet(TABLE))), TEXTS)
        (self.folder / "a.arrow").write_bytes(ipc(TABLE, pa.ipc.new_stream))
        with tarfile.open(self.folder / "a.tgz", "w:gz") as archive:
            for name in ("a.arrow", "a.parquet.gz"):
                archive.add(self.folder / name, name)
        self.assertEqual(self.read("a.tgz"), TEXTS + TEXTS)
        self.assertEqual(list((self.folder / ".cache").iterdir()), [])

    def test_damage_is_refused_in_a_folder_too(self):
        (self.folder / "0.parquet").write_bytes(parquet(TABLE))
        stream = ipc(TABLE, pa.ipc.new_stream)
        boundary = len(ipc(TABLE[:1000], pa.ipc.new_stream)) - 8
        pages = parquet(TABLE, compression="none", write_page_checksum=True)
        broken = [("1.arrow", stream[:boundary]), ("1.arrow", stream[:boundary].ljust(len(stream), b"\0"))]
        broken += [("1.parquet", pages.replace(b"Row 1500", b"Row 1501"))]
        for name, whole in [
            ("1.parquet", pages),
            ("1.arrow", stream),
            ("1.arrow", ipc(TABLE, pa.ipc.new_file)),
        ]:
            half = whole[: len(whole) // 2]
            broken += [(name, cut) for cut in (b"", half, half.ljust(len(whole), b"\0"), bytes(len(whole)))]
        for name, contents in broken:
            (self.folder / name).write_bytes(contents)
            self.refuses(".", None, f"{name}: the {name[2:].title()} file is damaged")
            (self.folder / name).unlink()

    def test_a_saved_dataset_gives_the_splits_that_datasets_loads(self):
        parts = {"train": TEXTS[:90], "validation": TEXTS[90:95], "test": TEXTS[95:99]}
        saved = datasets.DatasetDict(
            {name: datasets.Dataset.from_dict({"text": rows}) for name, rows in parts.items()}
        )
        saved.save_to_disk(self.folder / "saved", num_shards={"train": 3, "validation": 1, "test": 1})
        loaded = datasets.load_from_disk(self.folder / "saved")
        loaded.map(lambda row: {"text": row["text"].upper()})  # It leaves files beside the rows.
        for split, name in [("train", "train"), ("valid", "validation"), ("test", "test")]:
            self.assertEqual(self.read("saved", None, "--split", split), list(loaded[name]["text"]))
        self.assertEqual(self.read("saved/train"), parts["train"])

    def test_files_have_the_splits_that_datasets_gives_them(self):
        layouts = [
            ["data/train-00000-of-00001", "data/validation-00000-of-00001", "data/test-00000-of-00001"],
            ["training/a", "training/test", "my-dev/a", "eval_1/x/a", "stray"],
            ["my_train_1", "train2", "x.val", "testing", "contest"],
        ]
        for number, names in enumerate(layouts):
            root = self.folder / str(number)
            for name in names:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / f"{name}.parquet").write_bytes(parquet(pa.table({"text": [name]})))
            (root / "README.md").write_text("# Card\n")
            loaded = datasets.load_dataset(str(root), cache_dir=self.folder / ".datasets")
            for split, name in [("train", "train"), ("valid", "validation"), ("test", "test")]:
                self.assertEqual(self.read(root.name, None, "--split", split), sorted(loaded[name]["text"]))


if __name__ == "__main__":
    unittest.main()
