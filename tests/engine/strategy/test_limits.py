"""Each count has a limit, and is refused past it by its name."""

import importlib.util
import unittest
from unittest import mock

from staticflow import nn, static
from staticflow._engine.compiler import placement
from tests.support.models import WIDTH, Model, chain, strategy

LIMITS = {
    "num_ipus": 65_536,
    "replicated_graph_count": 65_536,
    "global_replication_factor": 65_536,
    "accumulation_factor": 2**24,
    "batches_per_step": 2**24,
    "micro_batch_size": 2**32,
    "batch_serialization_settings.factor": 4096,
}


class LimitsTest(unittest.TestCase):
    def test_an_option_is_refused_as_it_is_set(self):
        for name, limit in LIMITS.items():
            options = static.IpuStrategy()
            options.set_options({name: limit})
            with self.assertRaisesRegex(ValueError, f"{name} is .* limit is {limit:,}"):
                options.set_options({name: limit + 1})
            self.assertEqual(options.get_option(name), limit)

    def test_a_process_has_a_thread_for_each_ipu(self):
        with self.assertRaisesRegex(ValueError, "num_ipus is 1,025, but the limit is 1,024"):
            Model().compile(strategy(R=1025))

    def test_stages(self):
        with (
            mock.patch.object(placement, "MAX_STAGES", 3),
            self.assertRaisesRegex(static.PlacementError, "stages is 4, but the limit is 3"),
        ):
            Model(chain(4, ipus=2)).compile(strategy(2, True, A=7))

    def test_the_slices_of_a_matmul(self):
        def sliced(x, y):
            weight = nn.Linear(WIDTH, 8192).weight
            return static.serialized_matmul(x, weight, "output_channels", 8192).mean()

        with self.assertRaisesRegex(ValueError, r"test_limits.py:\d+.*serialize_factor is 8,192"):
            Model(sliced).compile(strategy())

    @unittest.skipUnless(importlib.util.find_spec("torch"), "needs PyTorch")
    def test_poptorch(self):
        from staticflow import poptorch

        options = poptorch.Options()
        training = options.Training
        for setter in (
            options.deviceIterations,
            options.replicationFactor,
            training.gradientAccumulation,
        ):
            with self.assertRaisesRegex(ValueError, f"{setter.__name__} is 1,000,000,000, but"):
                setter(10**9)

    @unittest.skipUnless(importlib.util.find_spec("onnx"), "needs ONNX")
    def test_popart(self):
        from staticflow import popart

        builder = popart.Builder()
        y = builder.aiOnnx.relu([builder.addInputTensor(popart.TensorInfo("FLOAT", [1]))])
        device = popart.DeviceManager().createCpuDevice()
        with self.assertRaisesRegex(Exception, "batches_per_step is 1,000,000,000, but the limit"):
            popart.InferenceSession(builder.getModelProto(), popart.DataFlow(10**9, [y]), device)
