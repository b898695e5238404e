"""Dynamic tensors: their values, their changes in place, and their errors."""

import copy
import inspect
import pickle
import threading

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import functional as F
from staticflow.utils import dlpack
from tests.support.dynamic import DynamicTestCase

T = paddle.to_tensor


def last_line():
    return rf"test_tensors.py:{inspect.currentframe().f_back.f_lineno - 1}\)"


class ValuesTest(DynamicTestCase):
    def test_python_reads_them(self):
        x = T([[1.5, -2.0]]) * 2
        self.assertEqual((x.tolist(), x.shape, x.size, len(x)), ([[3, -4]], [1, 2], 2, 1))
        self.assertEqual((float(x[0, 0]), int(x.min()), x.item(0, 1)), (3, -4, -4))
        self.assertEqual((f"{x.sum():.2f}", "abc"[T(1)], bool(x.max() > 2)), ("-1.00", "b", True))
        self.assertRaisesRegex(ValueError, "one element", bool, x)

    def test_they_print_as_in_paddle(self):
        heading = "place=Place(cpu), stop_gradient=True,\n       "
        for x, shown in [
            (T([[1, -2], [30, 4]]), "[[ 1, -2],\n        [30,  4]])"),
            (T([41.0, 6.0]), "[41., 6. ])"),
            (T(1.5), "1.50000000)"),
            (paddle.arange(2000), "[0   , 1   , 2   , ..., 1997, 1998, 1999])"),
        ]:
            self.assertEqual(str(x), f"Tensor(shape={x.shape}, dtype={x.dtype}, {heading}{shown}")

    def test_arrays_are_copied_in_and_out(self):
        array = np.ones(3, "float32")
        later = T(array) + 1
        array[:] = 7
        later.numpy()[:] = 9
        for same in later, pickle.loads(pickle.dumps(later)), copy.deepcopy(later):
            self.assertEqual(same.tolist(), [2, 2, 2])
        self.assertEqual(dlpack.from_dlpack(dlpack.to_dlpack(later)).tolist(), [2, 2, 2])
        self.assertEqual(np.from_dlpack(later).tolist(), [2, 2, 2])

    def test_a_copied_layer_has_weights_and_names_of_its_own(self):
        layer = nn.Linear(2, 2)
        twin, before = copy.deepcopy(layer), layer.weight.numpy()
        optimizer = paddle.optimizer.SGD(1.0, [*layer.parameters(), *twin.parameters()])
        twin(paddle.ones([1, 2])).sum().backward()
        optimizer.step()
        self.assert_close(layer.weight, before)
        self.assert_close(twin.weight, before - 1)

    def test_sizes_may_depend_on_data(self):
        for count in 1, 4, 0, 3:
            x = T(np.float32(np.arange(6) < count) * 3, stop_gradient=False)
            chosen = x[x > 0]
            self.assertEqual(chosen.shape, [count])
            chosen.square().sum().backward()
            self.assert_close(x.grad, 2 * x.numpy())
        self.assertEqual(paddle.zeros([T([2, 3]).max(), paddle.shape(x)[0]]).shape, [3, 6])

    def test_a_tensor_may_stand_for_any_number(self):
        self.assertEqual(nn.Linear(T(3), 2).weight.shape, [3, 2])
        self.assertEqual(F.leaky_relu(T([-2.0]), T(0.5)).tolist(), [-1])
        self.assertEqual(paddle.ones([2, 3]).transpose(T([1, 0])).shape, [3, 2])

    def test_random_numbers_follow_the_seed_and_not_the_moment_of_reading(self):
        def draw(read):
            paddle.seed(3)
            first = read(paddle.rand([300, 300]))
            return np.array(F.dropout(paddle.ones([300, 300])) * first)

        np.testing.assert_equal(draw(lambda x: x), draw(lambda x: T(x.numpy())))
        state = paddle.get_rng_state()
        first, second = paddle.randn([3]).tolist(), paddle.randn([3]).tolist()
        paddle.set_rng_state(state)
        self.assertEqual(paddle.randn([3]).tolist(), first)
        self.assertNotEqual(first, second)

    def test_a_late_error_names_its_own_line_and_spares_other_tensors(self):
        for width in 2, 100_000:  # With NumPy, and as a Program that an earlier line has compiled.
            table = T(self.normal(4, width))
            (paddle.gather(table, T([0, 1])).sum(), table.mean())[0].item()
            good = paddle.gather(table, T([0, 1])).sum()
            good.item()
            bad = paddle.gather(table, T([0, 9])).sum()
            line = last_line()
            other = table * 2
            self.assertRaisesRegex(IndexError, line, bad.item)
            self.assertRaisesRegex(IndexError, line, (bad + 1).item)
            self.assert_close(other, table.numpy() * 2)

    def test_branches_loops_and_arrays_are_pythons(self):
        self.assertEqual(static.nn.cond(T(1) > 2, lambda: "yes", lambda: "no"), "no")
        self.assertEqual(static.nn.switch_case(T(1), [lambda: 5, lambda: 6]), 6)
        array = paddle.tensor.create_array("int64")

        def body(i):
            paddle.tensor.array_write(i * i, i, array)
            return [i + 1]

        self.assertEqual(static.nn.while_loop(lambda i: i < 3, body, [T(0)])[0].item(), 3)
        self.assertEqual(paddle.stack(array).tolist(), [0, 1, 4])

    def test_threads_record_apart_and_read_each_others_tensors(self):
        results = {}

        def work(i):
            results[i] = sum(paddle.full([2], float(i)) for _ in range(100))

        threads = [threading.Thread(target=work, args=[i]) for i in range(4)]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))
        self.assertEqual([results[i].tolist() for i in range(4)], [[100 * i] * 2 for i in range(4)])


class InPlaceTest(DynamicTestCase):
    def test_view_shares_its_elements(self):
        x = paddle.zeros([2, 2])
        x.view([-1])[1] = 1
        paddle.view_as(x, paddle.ones([4, 1]))[2] = 2
        self.assertEqual(x.tolist(), [[0, 1], [2, 0]])
        self.assertRaisesRegex(NotImplementedError, "dtype", x.view, "uint8")

    def test_changes_agree_with_numpys_views_and_copies(self):
        def edit(x, add, copy_of):
            row, turned, kept = x[1], x.T, copy_of(x)
            x[0][2] = 9.0
            add(row, 1)
            turned[3, ::2] = -1.0
            x[x > 8] = 5.0
            x.reshape([-1])[-2:] = 0.5
            x[[0, 2], [1, 0]] = x[1, :2]
            return x, row, turned, kept

        array = self.normal(3, 4)
        actual = edit(T(array), lambda x, n: x.add_(paddle.full([], n)), paddle.clone)
        for pair in zip(actual, edit(array, np.ndarray.__iadd__, np.copy), strict=True):
            self.assert_close(*pair)

    def test_what_was_recorded_before_a_change_keeps_the_old_value(self):
        layer = nn.Linear(200, 200, bias_attr=False)
        old, before = layer.weight.numpy(), layer.weight * 2
        with paddle.no_grad():
            self.assertIs(layer.weight.scale_(3).tanh_(), layer.weight)
        self.assert_close(before, old * 2)
        self.assert_close(layer.weight, np.tanh(old * 3))
        self.assertFalse(layer.weight.stop_gradient)

    def test_gradients_pass_a_change_and_a_leaf_refuses_one(self):
        x, patch = self.leaf(2, 3), self.leaf(3)
        y = x * 2
        y[1].add_(patch * patch)
        y[0, 0] = 0.0
        y.sum().backward()
        self.assert_close(x.grad, [[0, 2, 2], [2, 2, 2]])
        self.assert_close(patch.grad, 2 * patch.numpy())
        self.assertRaisesRegex(ValueError, "no_grad", x.add_, x)
        x.detach().zero_()
        self.assert_close(x, np.zeros((2, 3)))

    def test_in_a_program_they_only_return_their_result(self):
        with static.program_guard(static.Program(), static.Program()):
            x = static.data("x", [2])
            with self.assertWarnsRegex(UserWarning, "unchanged"):
                y = F.relu_(x)
            fetched = static.Executor().run(feed={"x": np.float32([-1, 1])}, fetch_list=[x, y])
        np.testing.assert_equal(fetched, [[-1, 1], [0, 1]])
