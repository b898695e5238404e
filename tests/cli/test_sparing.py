"""No command writes over a file that it reads, whatever name it is given."""

import importlib.util
import json
import os
import unittest

import numpy as np

from tests.cli.test_cli import CommandTestCase
from tests.support.sweeps import sweep

SCRIPT = """
    import numpy, layers
    from paddle import static

    def build():
        return layers.linear(static.data("x", [-1, 2])) * float(numpy.load("scale.npy"))
"""
LAYERS = """
    from paddle import nn

    def linear(x):
        return nn.Linear(2, 2)(x)
"""
EXPORT = """
    import paddle, model
    from paddle import static

    result, executor, main = model.build(), static.Executor(), static.default_main_program()
    executor.run(static.default_startup_program())
    static.save_inference_model("saved/net", [main.global_block().var("x")], [result], executor)
    static.save(main, "epoch")
    paddle.save_plan(static.IpuCompiledProgram().compile(["x"], [result]), "net.sfplan")
"""
# A process for each command would take a minute. Each gets a fork, with nothing yet read.
COMMANDS = """
    import json, os, sys
    from staticflow import cli

    for line in json.loads(sys.argv[1]):
        if not os.fork():
            sys.argv[1:] = line.split()
            cli.main()
            sys.exit()
        os.wait()
"""


class SparingTest(CommandTestCase):
    def files(self):
        paths = self.directory.rglob("*")
        return {x: x.read_bytes() for x in paths if x.is_file() and x.suffix != ".pyc"}

    def assert_refused(self, *lines):
        self.write("commands.py", COMMANDS)
        before = self.files()
        _, printed, errors = self.python("commands.py", json.dumps(lines))
        self.assertEqual(self.files(), before)
        self.assertEqual((printed, errors.count("this command reads it")), ("", len(lines)), errors)

    @sweep
    def test_every_output_spares_every_input(self):
        for name, text in {"model.py": SCRIPT, "layers.py": LAYERS, "export.py": EXPORT}.items():
            self.write(name, text)
        self.write("tuned.toml", "micro_batch_size = 2")
        np.save(self.directory / "scale.npy", 2.0)
        np.savez(self.directory / "in.npz", x=np.ones((2, 2), "float32"))
        self.assertEqual(self.staticflow("run", "export.py")[0], 0)
        os.symlink("model.py", self.directory / "soft")
        os.link(self.directory / "model.py", self.directory / "hard")
        os.symlink("in.npz", self.directory / "page.trace.json")
        of_the_script = "model.py ./saved/../model.py new/../model.py soft hard layers.py scale.npy"
        self.assert_refused(
            *[f"compile model.py:build -o {name}" for name in of_the_script.split()],
            "compile soft:build -o model.py",
            "compile model.py:build --strategy tuned.toml -o tuned.toml",
            "compile model.py:build --checkpoint epoch -o epoch.pdparams",
            "compile saved -o saved/net.pdmodel",
            "compile saved/net -o saved/net.pdiparams",
            "predict saved/net.pdmodel --feed in.npz -o saved/net.pdiparams",
            "predict net.sfplan --feed in.npz -o in.npz",
            "predict net.sfplan --feed in.npz -o net.sfplan",
            "profile net.sfplan -o net.sfplan",
            "profile model.py:build --trace model.py",
            "profile model.py:build --feed in.npz -o page.html",
            "tune model.py:build --strategy tuned.toml",
            "tune model.py:build --feed in.npz -o in.npz",
        )
        self.write("saved/old.json", "{}")
        self.assertEqual(self.staticflow("compile", "saved", "-o", "saved/old.json")[0], 0)

    @unittest.skipUnless(importlib.util.find_spec("onnx"), "needs the onnx extra")
    def test_the_external_data_of_an_onnx_model(self):
        import onnx

        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> net (float[n, 1, 2] x) => (float[n, 2] y)'
            "{ product = Mul(x, w) y = Squeeze(product) }"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
        path = self.directory / "net.onnx"
        onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
        np.savez(self.directory / "in.npz", x=np.ones((3, 1, 2), "float32"))
        self.assert_refused(
            "compile net.onnx --shape x=3,1,2 -o weights",
            "predict net.onnx --feed in.npz -o weights",
            "predict net.onnx --feed in.npz -o net.onnx",
        )
        # The rank of the result depends on the feed's sizes.
        status, _, errors = self.staticflow("predict", path, "--feed", "in.npz", "-o", "y.npz")
        self.assertEqual(status, 0, errors)
        np.testing.assert_array_equal(np.load(self.directory / "y.npz")["y"], [[2, 3]] * 3)
