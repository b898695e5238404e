"""The benchmark's models are what they are called, and its table does its sums right."""

import unittest

from tests.support.torch_models import torch
from tools.benchmark.real import report
from tools.benchmark.real.worker import Figures
from tools.benchmark.real.workloads import WORKLOADS, flops


class RealBenchmarkTest(unittest.TestCase):
    def test_the_known_models_have_their_published_weights(self):
        for name, count in {"resnet50": 25_557_032, "mobilenet": 3_504_872}.items():
            with torch.device("meta"):
                self.assertEqual(
                    sum(x.numel() for x in WORKLOADS[name].build().parameters()), count
                )

    def test_shapes_and_operations_are_those_that_pytorch_counts(self):
        from torch.utils.flop_counter import FlopCounterMode

        for name, workload in WORKLOADS.items():
            if name == "lstm":
                workload = workload._replace(sample=(3,), scores=(3, 1000))
            with self.subTest(name), torch.device("meta"):
                model, x = workload.build(), workload.inputs(trains=False)
                with FlopCounterMode(display=False) as counter:
                    self.assertEqual(model(x).shape[1:], workload.scores)
                attention = counter.get_flop_counts()["Global"].get(torch.ops.aten.bmm, 0)
                masked = attention // 2 if name in ("llama", "long") else 0
                self.assertEqual(flops(workload, False), counter.get_total_flops() - masked)

    def test_the_table_compares_with_the_fastest_peer_and_hides_no_failure(self):
        def row(**seconds):
            sizes = {"torch": 4, "openvino": 1, "staticflow": 2}
            return report.Row(10, {k: Figures(x, sizes[k], []) for k, x in seconds.items()})

        rows = {"a": row(torch=4, openvino=2, staticflow=1), "b": row(torch=4, staticflow=0.5)}
        lines = report.table(rows, ["staticflow"], peak_flops=40).splitlines()
        self.assertEqual(lines[2], "| a | 1,000.00 | 2.00 | 25% | 0.50 |")
        self.assertEqual(lines[-1], "| Geometric mean |  | 4.00 |  | 0.50 |")
        failed = report.table(rows | {"c": row(torch=1)}, ["staticflow"], peak_flops=40)
        self.assertTrue(failed.endswith("| Geometric mean |  | n/a |  | n/a |"))

    def test_results_must_agree(self):
        self.assertTrue(report.agree([1, 0.0001], [1, 0]))
        self.assertFalse(report.agree([1, 0.01], [1, 0]) or report.agree([float("nan")], [1]))
