"""Every public name resolves and is described, and the lists of the API are as it is today."""

import difflib
import importlib.util
import inspect
import pkgutil
import re
import unittest
from pathlib import Path

import staticflow

_spec = importlib.util.spec_from_file_location(
    "generate_reference", Path(__file__).parents[2] / "tools/generate/reference.py"
)
reference = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(reference)


class ReferenceTest(unittest.TestCase):
    def test_every_public_name_is_described_and_listed(self):
        sections = {text.split()[0]: text for text in reference.page().split("\n## ")}
        undescribed, unlisted = [], []
        for path, module in reference.public_modules().items():
            for name in module.__all__:
                thing = getattr(module, name)
                if (callable(thing) or inspect.ismodule(thing)) and not reference.summary(thing):
                    undescribed.append(f"{path}.{name}")
                has_row = any(f"`{name}{end}" in sections[path] for end in "`(:")
                if not has_row and f"{path}.{name}" not in sections:
                    unlisted.append(f"{path}.{name}")
        self.assertEqual(
            {"undescribed": undescribed, "unlisted": unlisted}, {"undescribed": [], "unlisted": []}
        )

    def assert_current(self, path, text):
        recorded = path.read_text("utf-8")
        if recorded != text:
            changes = difflib.unified_diff(recorded.split("\n"), text.split("\n"), n=0, lineterm="")
            advice = "If the public API is meant to change so, run tools/generate/reference.py"
            self.fail("\n".join([advice, *changes]))

    def test_the_page_is_current(self):
        self.assert_current(reference.PAGE, reference.page())

    def test_the_lists_of_the_front_ends_are_current(self):
        for name in reference.FRONT_ENDS:
            with self.subTest(name):
                if not reference.is_installed(name):
                    self.skipTest("its extra is not installed")
                self.assert_current(reference.list_path(name), reference.listing(name))

    def test_the_readme_calls_every_other_package_internal(self):
        readme = (reference.ROOT / "README.md").read_text("utf-8")
        sentence = re.search(r"The packages ([^.]*)are\s+internal", readme)[1]
        present = {x.name for x in pkgutil.iter_modules(staticflow.__path__) if x.name[0] != "_"}
        others = present - {*staticflow.__all__, *reference.FRONT_ENDS}
        self.assertEqual(others, set(re.findall(r"`(\w+)`", sentence)))
