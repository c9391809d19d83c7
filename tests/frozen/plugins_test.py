"""Each release's plugins, as source and as binaries, on this build."""

import os
import tempfile
import unittest
from pathlib import Path

from releases import (
    ROOT,
    build_plugin,
    compile_plugin,
    first_losses,
    plugin_sources,
    releases,
    run,
    start_project,
)

M3D = Path(os.environ["M3D"])


class Plugins(unittest.TestCase):
    def test_each_compiles_passes_its_check_and_gives_its_losses(self):
        for release in releases():
            folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
            tree = release.extract(folder / "release")
            self.assertEqual(list(plugin_sources(tree)), list(release.losses))
            for kind, expected in release.losses.items():
                with self.subTest(release=release.name, kind=kind):
                    start_project(tree, kind, project := folder / kind)
                    compile_plugin(project, ROOT, "-O0")
                    build_plugin(project, tree)
                    run(project, M3D, "check", "plugin", "build")
                    for got, right in zip(first_losses(project, M3D), expected, strict=True):
                        self.assertAlmostEqual(got, right, delta=1e-4)
