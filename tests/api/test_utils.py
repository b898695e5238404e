"""The utilities and module paths that libraries on top of Paddle import."""

import collections
import functools
import hashlib
import http.server
import os
import shutil
import threading
import unittest
from pathlib import Path
from unittest import mock

import staticflow as paddle
from staticflow import nn, utils
from staticflow.utils import download
from tests.cli.test_cli import CommandTestCase
from tests.support.building import FilesTestCase


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


class DownloadTest(FilesTestCase):
    def setUp(self):
        super().setUp()
        self.served, self.home = self.folder / "served", self.folder / "home"
        (self.served / "model").mkdir(parents=True)
        (self.served / "model" / "weights").write_bytes(b"123")
        handler = functools.partial(QuietHandler, directory=self.served)
        server = http.server.HTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.addCleanup((direct := mock.patch.dict(os.environ, no_proxy="127.0.0.1")).stop)
        direct.start()
        self.url = f"http://127.0.0.1:{server.server_port}/"

    def test_a_file_is_fetched_once_and_checked(self):
        url, digest = self.url + "model/weights", hashlib.md5(b"123").hexdigest()
        path = download.get_path_from_url(url, self.home, digest)
        self.assertEqual(paddle.dataset.common.md5file(path), digest)
        (self.served / "model" / "weights").write_bytes(b"456")
        self.assertEqual(download.get_path_from_url(url, self.home), path)
        for message, address in [("MD5", url), ("404", self.url + "weights")]:
            with self.assertRaisesRegex(RuntimeError, message):
                download.get_path_from_url(address, self.home, "0" * 32)
        self.assertEqual([x.read_bytes() for x in self.home.iterdir()], [b"123"])

    def test_an_archive_is_unpacked(self):
        for kind in "zip", "gztar":
            archive = Path(shutil.make_archive(self.served / "all", kind, self.served, "model"))
            path = Path(download.get_path_from_url(self.url + archive.name, self.home))
            self.assertEqual((path.name, (path / "weights").read_bytes()), ("model", b"123"))


class LibraryTest(unittest.TestCase):
    def test_imports_and_versions(self):
        self.assertIs(utils.try_import("os"), os)
        self.assertRaisesRegex(ImportError, "pip install absent_", utils.try_import, "absent_.x")
        utils.require_version("2.4", "2.6.2")
        self.assertRaisesRegex(RuntimeError, "3.0 or later", utils.require_version, "3.0")

    def test_deprecation_by_level(self):
        self.assertIs(utils.deprecated(since="2.0")(len), len)
        with self.assertWarnsRegex(DeprecationWarning, "use paddle.new"):
            self.assertEqual(utils.deprecated("paddle.new", level=1)(len)("ab"), 2)
        self.assertRaises(RuntimeError, utils.deprecated(level=2)(type("Old", (), {})))

    def test_nests(self):
        pair = collections.namedtuple("Pair", "first second")
        nest = {"b": [1, pair(2, 3)], "a": "text"}
        self.assertEqual(utils.flatten(nest), ["text", 1, 2, 3])
        doubled = utils.map_structure(lambda x, y: x + y, nest, nest)
        self.assertEqual(doubled, {"b": [2, (4, 6)], "a": "texttext"})
        self.assertEqual(doubled["b"][1].second, 6)


class PathsTest(CommandTestCase):
    def test_paddles_module_paths_import(self):
        self.assertIs(nn.loss.MSELoss, nn.layer.MSELoss)
        self.write(
            "main.py",
            """
            from paddle.nn.layer.norm import BatchNorm2D, _BatchNormBase
            from paddle.nn.functional.loss import cross_entropy
            from paddle.optimizer.optimizer import Optimizer
            import paddle.static.io, paddle.nn.layer.conv as conv
            print(issubclass(BatchNorm2D, _BatchNormBase), conv.Conv2D is paddle.nn.Conv2D)
            print(paddle.static.io.save is paddle.static.save, hasattr(conv, "Conv4D"))
            paddle.utils.run_check()
            """,
        )
        printed = "True True\nTrue False\nstaticflow is installed, and runs Programs.\n"
        self.assertEqual(self.staticflow("run", "main.py"), (0, printed, ""))
