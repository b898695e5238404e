"""`staticflow compile`, `inspect` and `predict`, run as a user runs them."""

import json

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow.cli.strategies import read_options
from tests.cli.test_cli import CommandTestCase
from tests.support.building import ProgramTestCase

FIRST = np.arange(12, dtype="float32").reshape(4, 3) / 10
SECOND = np.arange(6, dtype="float32").reshape(3, 2) - 2
SCRIPT = f"""
    import paddle
    from paddle import nn, static

    def layer(weight):
        start = paddle.ParamAttr(initializer=nn.initializer.Assign(weight))
        return nn.Linear(len(weight), len(weight[0]), start, False)

    def scores():
        print("building")
        with static.ipu_shard_guard(index=0, stage=0):
            hidden = paddle.tanh(layer({FIRST.tolist()})(static.data("x", [-1, 4])))
        with static.ipu_shard_guard(index=1, stage=1):
            return layer({SECOND.tolist()})(hidden)

    def training():
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup):
            result = scores()
            with static.ipu_shard_guard(index=1, stage=1):
                loss = static.Print(paddle.mean(result))
            paddle.optimizer.Adam().minimize(loss)
        return main, startup, ["x"], [loss]

    def broken():
        return static.data("x", [2]) @ static.data("y", [3])

    if __name__ == "__main__":
        raise SystemExit("not to be run")
"""
CENTRE = """
    from paddle import static

    def build():
        x = static.data("x", [-1, 4])
        return x - x.mean(0)
"""
SAVE = """
    import numpy, model
    from paddle import static

    model.scores()
    static.Executor().run(static.default_startup_program())
    for tensor in static.default_main_program().state_dict().values():
        tensor.set(2 * numpy.array(tensor))
    static.save(static.default_main_program(), "saved")
"""


class PlanCommandTestCase(CommandTestCase):
    def setUp(self):
        super().setUp()
        self.write("model.py", SCRIPT)
        self.x = np.random.default_rng(0).standard_normal((12, 4), "float32")
        np.savez(self.directory / "in.npz", x=self.x)

    def succeed(self, line):
        status, printed, errors = self.staticflow(*line.split())
        self.assertEqual(status, 0, errors)
        return printed

    def assert_fails(self, line, message):
        status, printed, errors = self.staticflow(*line.split())
        self.assertEqual((status, printed), (1, ""), errors)
        self.assertRegex(errors, rf"\A(building\n)?staticflow: error: .*{message}.*\n\Z")

    def predicted(self, file):
        self.succeed(f"predict {file} --feed in.npz -o out/scores.npz")
        with np.load(self.directory / "out/scores.npz") as arrays:
            (result,) = arrays.values()
        return result


class ScriptTest(PlanCommandTestCase):
    def test_predictions_follow_the_rows_of_the_feed(self):
        self.write("s.toml", "num_ipus = 4\nmicro_batch_size = 7\nenable_manual_shard = true")
        flags = "--strategy s.toml --replicas 2 --micro-batch-size 3"
        self.succeed(f"compile model.py:scores {flags} -o a.sfplan")
        expected = np.tanh(self.x @ FIRST) @ SECOND
        np.testing.assert_allclose(self.predicted("a.sfplan"), expected, rtol=1e-5, atol=1e-6)

        np.savez(self.directory / "in.npz", x=self.x[:11])
        np.testing.assert_allclose(self.predicted("a.sfplan"), expected[:11], rtol=1e-5, atol=1e-6)
        np.savez(self.directory / "in.npz", x=self.x.T)
        self.assert_fails("predict a.sfplan --feed in.npz -o b.npz", r"rows of shape \[4\]")
        self.assert_fails("predict a.sfplan --feed model.py -o b.npz", "arrays from model.py")
        self.assertFalse((self.directory / "b.npz").exists())

    def test_the_report_on_a_pipeline(self):
        flags = "--num-ipus 2 --pipeline --accumulation 3 --shape x=5,4 --set auto_recomputation=3"
        compiled = json.loads(self.succeed(f"compile model.py:training {flags} -o plan --json"))
        report = json.loads(self.succeed("inspect plan --json"))
        self.assertEqual(report["stages"], compiled["stages"])
        self.assertEqual(report["inputs"], [{"name": "x", "dtype": "float32", "shape": [5, 4]}])
        self.assertEqual([stage["parameters"] for stage in report["stages"]], [12, 6])
        self.assertEqual((report["ops"]["matmul_v2"], report["ops"]["adam"]), (2, 2))
        self.assertEqual({call["op"] for call in report["host_calls"]}, {"print"})
        self.assertEqual(report["strategy"]["auto_recomputation"], 3)
        # Stage 0 multiplies twice forwards and once backwards, and has little else to do.
        self.assertIn(report["stages"][0]["flops"], range(3 * 2 * 5 * 4 * 3, 4 * 2 * 5 * 4 * 3))
        self.assertTrue(0.2 < report["bubble"] < 0.5)
        text = self.succeed("inspect plan")
        for expected in ("x  float32[5, 4]", "model.py:21", "IPU 1 | ", "Predicted bubble"):
            self.assertIn(expected, text)

    def test_mistakes_take_one_line(self):
        self.write("s.json", '{"num_ipu": 2}')
        for line, message in {
            "compile model.py -o a": "model.py:build",
            "compile absent.py:f -o a": "no script absent.py",
            "compile model.py:score -o a": "'scores' meant",
            "compile model.py:broken -o a": "model.py:26: ValueError: .*matmul",
            "compile model.py:scores -o a --shape x=5,5": r"float32\[-1, 4\]",
            "compile model.py:scores -o a --strategy s.json": "s.json.*nearest is 'num_ipus'",
            "inspect absent.sfplan": "absent.sfplan",
        }.items():
            with self.subTest(line):
                self.assert_fails(line, message)


class SavedModelTest(PlanCommandTestCase, ProgramTestCase):
    def test_dynamic_sizes_are_bound_by_a_flag(self):
        x = static.data("x", [-1, -1])
        result = paddle.tanh(x) * static.create_parameter([1], "float32", is_bias=True) + x
        static.Executor().run(static.default_startup_program())
        static.save_inference_model(str(self.directory / "net"), [x], [result], static.Executor())

        np.testing.assert_array_equal(self.predicted("net.pdmodel"), self.x)
        self.assertIn("x  float32[-1, -1]", self.succeed("inspect net"))
        self.assertIn("Predicted bubble", self.succeed("inspect net --shape x=2,4"))
        self.succeed("compile net -o open.sfplan")
        np.testing.assert_array_equal(self.predicted("open.sfplan"), self.x)
        self.succeed("compile net -o a.sfplan --shape x=2,4")
        np.testing.assert_array_equal(self.predicted("a.sfplan"), self.x)

    def test_outputs_keep_their_names(self):
        x = static.data("x", [-1, 4])
        results = [paddle.tanh(x, name="scores"), paddle.exp(x)]
        static.save_inference_model(str(self.directory / "net"), [x], results, static.Executor())
        self.succeed("compile net -o net.sfplan")
        for source in "net", "net.sfplan":
            outputs = json.loads(self.succeed(f"inspect {source} --json"))["outputs"]
            self.assertEqual([y["name"] for y in outputs], [y.name for y in results])


class StrategyFileTest(CommandTestCase):
    def read(self, name, content):
        (self.directory / name).write_bytes(content)
        return read_options(self.directory / name)

    def test_the_forms_in_which_editors_save_it(self):
        options = {"num_ipus": 2, "automatic_loss_scaling_settings.enabled": False}
        toml = "automatic_loss_scaling_settings.enabled = false\n[graph_config]\nnum_ipus = 2 # é\n"
        for text in (json.dumps(options, indent=1), toml):
            for encoding in ("utf-8", "utf-8-sig", "utf-16"):
                content = text.replace("\n", "\r\n").encode(encoding)
                self.assertEqual(self.read("strategy.txt", content), options)

    def test_names_and_values_as_people_type_them(self):
        typed = b"""
            Num-IPUs = 2.0
            micro_batch_size = " 4"
            device_memory_limit = 9e8
            enable_fp16 = "True"
            enable_pipelining = 0
            loss_scaling = "128"
            location_weight = {on_chip = 0.0}
            accumulate_outer_fragment = {2 = [1.0]}
        """
        meant = {
            "num_ipus": 2,
            "micro_batch_size": 4,
            "device_memory_limit": 900_000_000,
            "enable_fp16": True,
            "enable_pipelining": False,
            "loss_scaling": 128.0,
            "location_weight": {"on_chip": 0},
            "accumulate_outer_fragment": {2: [1]},
        }
        self.assertEqual(repr(self.read("s.toml", typed)), repr(meant))

    def test_mistakes_name_the_file_and_the_cause(self):
        for name, content, message in [
            ("s.json", b'{"num_ipus":\n}', "line 2"),
            ("s.json", b'{"num_ipus": 2, "options": {"num_ipus": 4}}', "set twice"),
            ("s.json", b"[2]", "table of options"),
            ("s.toml", b"num_ipus = 2.5", "must be an int"),
            ("s.toml", b'num_ipus = "1.000"', "must be an int"),
            ("s.toml", b"random_seed = 1e19", "must be an int"),
            ("s.toml", b"num_ipus = true", "must be an int"),
            ("s.toml", b"num_ipus = 2\nNum-IPUs = 4", "set twice"),
            ("s.toml", b"enable_fp16 = 2", "True or False"),
            ("s.toml", b'patterns = {InPlace = "maybe"}', "True or False"),
            ("s.toml", b"\nnum_ipus: 2", "line 2"),
        ]:
            with self.subTest(content), self.assertRaisesRegex(ValueError, f"{name}.*{message}"):
                self.read(name, content)


class OpenSizesTest(PlanCommandTestCase):
    def test_a_plain_plan_takes_any_number_of_rows_as_one_batch(self):
        self.write("centre.py", CENTRE)
        self.assertNotIn("[-1, 4]", self.succeed("compile centre.py:build -o a.sfplan"))
        text = self.succeed("compile centre.py:build --shape x=-1,4 -o a.sfplan")
        self.assertIn("'x' is float32[-1, 4]", text)
        for rows in (1, 10):
            np.savez(self.directory / "in.npz", x=(x := self.x[:rows]))
            np.testing.assert_allclose(self.predicted("a.sfplan"), x - x.mean(0), atol=1e-6)
        text = self.succeed("inspect a.sfplan")
        for expected in ("x  float32[-1, 4]", "is open", "for 1 row(s)"):
            self.assertIn(expected, text)
        report = json.loads(self.succeed("inspect a.sfplan --shape x=5,4 --json"))
        self.assertEqual(report["outputs"][0]["shape"], [5, 4])
        self.assertIn("Wrote profile.html", self.succeed("profile a.sfplan --feed in.npz"))
        self.assert_fails("profile a.sfplan --replicas 2", "has its strategy")

    def test_only_a_plan_that_trains_warns_of_it(self):
        for function, warnings in [("scores", 0), ("training", 1)]:
            self.succeed(f"compile model.py:{function} --shape x=-1,4 -o a")
            status, _, errors = self.staticflow("predict", "a", "--feed", "in.npz", "-o", "b.npz")
            self.assertEqual((status, errors.count("updates its state")), (0, warnings), errors)

    def test_weights_come_from_a_checkpoint(self):
        self.write("save.py", SAVE)
        self.succeed("run save.py")
        self.succeed("compile model.py:scores --checkpoint saved -o a.sfplan")
        expected = np.tanh(self.x @ (2 * FIRST)) @ (2 * SECOND)
        np.testing.assert_allclose(self.predicted("a.sfplan"), expected, rtol=1e-5, atol=1e-6)
