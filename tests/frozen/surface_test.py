"""Compares this checkout's C headers and options with each release's."""

import shutil
import tempfile
import unittest
from pathlib import Path

from releases import ROOT, releases
from surface import abi_of, breaks, options_of, unannounced

TREES = {}


def setUpModule():
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    TREES.update({release.name: release.extract(folder / release.name) for release in releases()})


class Releases(unittest.TestCase):
    def test_the_first_is_among_them(self):
        self.assertEqual((releases()[0].name, releases()[0].commit[:7]), ("1.0", "90c15ba"))

    def test_no_size_offset_type_or_constant_has_changed(self):
        current = abi_of(ROOT / "abi")
        for name, tree in TREES.items():
            self.assertEqual(breaks(abi_of(tree / "abi"), current), [], name)

    def test_no_header_of_the_sdk_is_gone(self):
        for tree in TREES.values():
            names = [header.name for header in tree.glob("sdk/m3d/*.hpp")]
            self.assertIn("activation.hpp", names)
            self.assertEqual([name for name in names if not (ROOT / "sdk/m3d" / name).exists()], [])

    def test_the_changelog_names_each_option_or_default_that_has_changed(self):
        current = options_of(ROOT)
        changelog = (ROOT / "docs/changelog.md").read_text()
        for name, tree in TREES.items():
            released = options_of(tree)
            self.assertEqual(released["position.rope.base default"], 10000)
            self.assertEqual(released["command.run.until from"], 1)
            self.assertEqual(unannounced(breaks(released, current), changelog), [], name)

    def test_every_later_op_has_a_reserved_name(self):
        first = options_of(TREES["1.0"])
        self.assertIn("op.linear", first)
        later = [name for name in options_of(ROOT) if name.startswith("op.") and name not in first]
        self.assertEqual([name for name in later if not name.startswith("op.m3d_")], [])


class PlantedChanges(unittest.TestCase):
    """The comparison itself, on edited copies of the first release's headers."""

    @classmethod
    def setUpClass(cls):
        cls.released = abi_of(TREES["1.0"] / "abi")

    def breaks_after(self, header, old, new):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(TREES["1.0"] / "abi", folder, dirs_exist_ok=True)
            file = Path(folder) / "m3d" / header
            self.assertEqual(file.read_text().count(old), 1)
            file.write_text(file.read_text().replace(old, new))
            return breaks(self.released, abi_of(Path(folder)))

    def test_a_member_in_the_middle_is_a_break(self):
        self.assertEqual(
            self.breaks_after("plugin.h", "  uint64_t key;", "  uint64_t seed, key;"),
            ["offsetof(struct m3d_context, key) was 40, and is 48"],
        )

    def test_a_member_at_the_end_is_none(self):
        self.assertEqual(self.breaks_after("plugin.h", "} m3d_context;", "uint64_t seed; } m3d_context;"), [])

    def test_unless_the_struct_has_no_size(self):
        self.assertEqual(
            self.breaks_after("base.h", "} m3d_sink;", "uint64_t level; } m3d_sink;"),
            ["sizeof(struct m3d_sink) was 16, and is 24"],
        )

    def test_another_signature_is_a_break(self):
        (found,) = self.breaks_after("base.h", "const char* message)", "const char* message, int level)")
        self.assertIn("m3d_sink.write was", found)

    def test_another_constant_is_a_break(self):
        self.assertEqual(
            self.breaks_after("base.h", "M3D_DECLINED = 3", "M3D_DECLINED = 4"),
            ["M3D_DECLINED was 3, and is 4"],
        )

    def test_another_name_of_an_op_is_a_break(self):
        (found,) = self.breaks_after("ops.h", 'M3D_OP_ADD "add"', 'M3D_OP_ADD "plus"')
        self.assertIn("M3D_OP_ADD was", found)

    def test_a_lost_option_and_another_default_are_breaks(self):
        self.assertEqual(
            breaks({"a": "number", "b default": 1}, {"b default": 2, "c": "path"}),
            ["a was 'number', and is gone", "b default was 1, and is 2"],
        )

    def test_a_narrower_range_and_a_new_requirement_are_breaks(self):
        released = {"a from": 1, "a to": 8, "b requires": ["x"]}
        self.assertEqual(breaks(released, {"a from": 0, "a to": 9, "b requires": []}), [])
        self.assertEqual(len(breaks(released, {"a from": 2, "a to": 7, "b requires": ["x", "y"]})), 3)

    def test_any_text_covers_each_choice_and_not_the_reverse(self):
        self.assertEqual(breaks({"a takes x": True}, {"a takes any": True}), [])
        self.assertEqual(len(breaks({"a takes any": True}, {"a takes x": True})), 1)

    def test_only_an_upgrade_step_that_names_the_key_announces_a_break(self):
        found = breaks({"[train].batch default": 1, "dataset.text.key default": "a"}, {})
        self.assertEqual(unannounced(found, "`train.batch`\n### Upgrading\n`text.keys`"), found)
        self.assertEqual(unannounced(found, "### Upgrading\n`train.batch`\n### Gains\n`text.key`"), found[1:])
        self.assertEqual(unannounced(found, "### Upgrading\n`train.batch` and `text.key`"), [])
