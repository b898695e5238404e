"""Every public name resolves and is described, and docs/reference.md lists it as it is today."""

import importlib.util
import inspect
import unittest
from pathlib import Path

_spec = importlib.util.spec_from_file_location(
    "generate_reference", Path(__file__).parents[1] / "tools/generate_reference.py"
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
                has_row = any(f"`{name}{end}" in sections[path] for end in "`(")
                if not has_row and f"{path}.{name}" not in sections:
                    unlisted.append(f"{path}.{name}")
        self.assertEqual(
            {"undescribed": undescribed, "unlisted": unlisted}, {"undescribed": [], "unlisted": []}
        )

    def test_the_page_is_current(self):
        is_current = reference.PAGE.read_text("utf-8") == reference.page()
        self.assertTrue(is_current, "run python tools/generate_reference.py")
