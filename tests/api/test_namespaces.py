"""Paddle's older and rarer names, and the ones that only say what to use instead."""

import staticflow as paddle
from staticflow import base, static
from tests.cli.test_cli import CommandTestCase
from tests.support.building import ProgramTestCase


class OlderNamesTest(ProgramTestCase):
    def test_a_comparison_writes_into_cond(self):
        x, flag = static.data("x", [2]), paddle.zeros([2], "bool")
        base.layers.less_than(x, paddle.ones([2]), cond=flag)
        self.assertEqual(self.fetch(flag, x=[0, 1])[0].tolist(), [True, False])
        self.assertEqual(flag.dtype, base.core.VarDesc.VarType.BOOL)

    def test_one_hot_may_allow_an_index_out_of_range(self):
        x = static.data("x", [2], "int64")
        lenient = base.input.one_hot(x, 2, allow_out_of_range=True)
        self.assertEqual(self.fetch(lenient, x=[1, 2])[0].tolist(), [[0, 1], [0, 0]])
        self.assertRaises(IndexError, self.fetch, base.input.one_hot(x, 2), x=[1, 2])

    def test_a_generator_keeps_counting_across_guards(self):
        generator, names = base.unique_name.UniqueNameGenerator("t_"), []
        for _ in range(2):
            with base.unique_name.guard(generator):
                names.append(base.unique_name.generate("x"))
            names.append(base.unique_name.generate("x"))
        self.assertEqual(names, ["t_x_0", "x_0", "t_x_1", "x_1"])

    def test_flags_are_kept_unless_they_would_matter(self):
        paddle.set_flags({"FLAGS_cudnn_deterministic": True})
        flags = {"FLAGS_cudnn_deterministic": False, "FLAGS_check_nan_inf": True}
        self.assertRaisesRegex(NotImplementedError, "check_nan_inf", paddle.set_flags, flags)
        self.assertEqual(paddle.get_flags(list(flags)), {name: not flags[name] for name in flags})

    def test_what_is_out_of_scope_says_what_to_use(self):
        for remedy, call in [
            ("py_func", lambda: paddle.utils.cpp_extension.load(name="op", sources=["op.cc"]).op),
            ("minimize", paddle.optimizer.SGD().step),
        ]:
            self.assertRaisesRegex(NotImplementedError, remedy, call)

    def test_a_missing_name_brings_the_nearest(self):
        for module, wrong, right in [
            (paddle, "matmull", "matmul"),
            (paddle.nn.functional, "rellu", "relu"),
            (paddle.optimizer.lr, "StepDecy", "StepDecay"),
            (paddle.io, "Dataloader", "DataLoader"),
        ]:
            self.assertRaisesRegex(AttributeError, f"'{right}' meant", getattr, module, wrong)


class ImportTest(CommandTestCase):
    def test_rare_modules_load_late_under_either_name(self):
        self.write(
            "main.py",
            """
            import sys, paddle
            print("staticflow.io" in sys.modules, "io" in dir(paddle))
            import paddle.base.core as core, paddle.distributed.launch, paddle.optimizer.lr
            from paddle.jit.dy2static.program_translator import ProgramCache
            from paddle.utils.cpp_extension import load
            print(paddle.framework.core.IpuBackend.get_instance() is core.IpuBackend.get_instance())
            print(paddle.io.Dataset.__name__, paddle.version.major)
            """,
        )
        self.assertEqual(
            self.staticflow("run", "main.py"), (0, "False True\nTrue\nDataset 2\n", "")
        )
