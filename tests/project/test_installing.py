"""The commands that pages and errors give for installing."""

import configparser
import re
import unittest
from pathlib import Path

from staticflow._extras import EXTRAS

ROOT = Path(__file__).parents[2]


class InstallingTest(unittest.TestCase):
    def test_an_error_advises_what_the_extra_requires(self):
        setup = configparser.ConfigParser()
        setup.read(ROOT / "setup.cfg")
        for name, extra in EXTRAS.items():
            listed = setup["options.extras_require"][name].strip().splitlines()
            self.assertEqual(list(extra.requirements), [x.partition(";")[0] for x in listed])

    def test_nothing_advises_to_get_staticflow_from_an_index(self):
        paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("staticflow/**/*.py")]
        advice = re.compile(r"""[Ii]nstall\s+(-\S+ )*[`'"]*staticflow[\[`'"\n]""")
        self.assertEqual([x for x in paths if advice.search(x.read_text("utf-8"))], [])
