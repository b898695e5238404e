"""Matrix products through the executors, against NumPy in float64 and on untouched `out`s."""

import copy
import unittest

import numpy as np

from tests.support.torch_models import Function, poptorch, torch


def wide(tensor):
    return tensor.double().numpy()


class BlasTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def run_on_device(self, function, *args):
        return poptorch.inferenceModel(Function(function))(*args)

    def test_the_device_fills_out_and_resizes_it(self):
        cases = [
            (torch.matmul, (5, 20), (20, 7), (5, 7)),
            (torch.matmul, (5, 20), (20,), (5,)),
            (torch.matmul, (20,), (20, 7), (1, 7)),
            (torch.matmul, (20,), (20,), ()),
            (torch.bmm, (3, 5, 20), (3, 20, 7), (0,)),
        ]
        for product, *shapes in cases:
            with self.subTest(shapes):
                x, y, out = (
                    torch.randn(shapes[0]),
                    torch.randn(shapes[1]),
                    torch.full(shapes[2], np.nan),
                )
                result = self.run_on_device(
                    lambda x, y, out, f=product: f(x, y, out=out), x, y, out
                )
                for found in result, out:
                    np.testing.assert_allclose(
                        wide(found), wide(x) @ wide(y), atol=1e-5, strict=True
                    )

    def test_addmv_does_not_read_a_term_whose_factor_is_zero(self):
        for beta, alpha in (0, 0), (0, 1.5), (0.5, 0), (0.5, 1.5):
            with self.subTest(beta=beta, alpha=alpha):
                addend, matrix, vector = torch.randn(6), torch.randn(6, 4), torch.randn(4)
                expected = beta * wide(addend) + alpha * wide(matrix) @ wide(vector)
                for unread in [addend] * (beta == 0) + [matrix, vector] * (alpha == 0):
                    unread[0] = np.nan

                def addmv(addend, matrix, vector, out, beta=beta, alpha=alpha):
                    return torch.addmv(addend, matrix, vector, beta=beta, alpha=alpha, out=out)

                out = torch.full((6,), np.nan)
                for found in self.run_on_device(addmv, addend, matrix, vector, out), out:
                    np.testing.assert_allclose(wide(found), expected, atol=1e-5)

    def test_serialized_halves_that_keep_precision_are_rounded_once(self):
        x, y = torch.rand(1, 10, 200).half(), torch.rand(200, 40).half()
        for mode in poptorch.MatMulSerializationMode:
            with self.subTest(mode):
                result = self.run_on_device(
                    lambda x, y, mode=mode: poptorch.serializedMatMul(x, y, mode, 5, True),
                    x,
                    y,
                )
                self.assertEqual(result.dtype, torch.float16)
                np.testing.assert_allclose(wide(result), wide(x) @ wide(y), rtol=2**-11 + 1e-5)

    def test_training_follows_a_separate_eager_model_step_by_step(self):
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(7, 7)

            def forward(self, x, y, target):
                x = self.linear(x) @ y
                return x, torch.nn.functional.l1_loss(x, target)

        model = Net()
        eager = copy.deepcopy(model)
        optimizer = torch.optim.SGD(eager.parameters(), lr=0.1)
        executor = poptorch.trainingModel(
            model, optimizer=torch.optim.SGD(model.parameters(), lr=0.1)
        )
        batch = torch.randn(10, 9, 7), torch.randn(7, 7), torch.randint(5, (10, 9, 7))
        for _ in range(10):
            optimizer.zero_grad()
            expected = eager(*batch)
            expected[1].backward()
            optimizer.step()
            torch.testing.assert_close(executor(*batch), expected)
        torch.testing.assert_close(model.state_dict(), eager.state_dict())
