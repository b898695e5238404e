"""The public names: each is importable, documented, and listed in its module's `__all__`."""

import importlib
import re
import unittest
from collections import defaultdict
from pathlib import Path
from types import ModuleType

PAGE = Path(__file__).parents[1] / "docs" / "api.md"


class PublicNamesTest(unittest.TestCase):
    def test_the_page_lists_exactly_what_is_exported(self):
        documented = defaultdict(set)
        for suffix, cell in re.findall(r"^\| `paddle([\w.]*)` \|(.*)", PAGE.read_text(), re.M):
            documented[f"staticflow{suffix}"].update(re.findall(r"`(\w+)`", cell))
        self.assertIn("staticflow.nn.functional", documented)
        for path, names in documented.items():
            with self.subTest(path):
                module = importlib.import_module(path)
                exported = {name: getattr(module, name) for name in module.__all__}
                plain = {name for name, x in exported.items() if not isinstance(x, ModuleType)}
                self.assertEqual(plain, names)
