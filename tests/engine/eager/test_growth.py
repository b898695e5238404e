"""Loops whose numbers and sizes change, or that read nothing, compile seldom and hold little."""

import gc

import numpy as np

import staticflow as paddle
from staticflow import nn
from staticflow._engine.eager.recording import MAX_PENDING_OPS
from staticflow._engine.eager.running import array_of
from staticflow._engine.eager.values import Node
from staticflow.nn import functional as F
from tests.support.dynamic import DynamicTestCase


def live_nodes():
    return sum(isinstance(x, Node) for x in gc.get_objects())


class GrowthTest(DynamicTestCase):
    def test_numbers_that_change_are_fed(self):
        x = self.leaf(40)
        a = np.abs(x.numpy()) + 1
        x.grad = paddle.to_tensor(np.zeros(40, "float32"))
        with self.compiling_at_most(2):
            for t in np.linspace(0.1, 0.9, 8).tolist():
                y = (x.abs() + 1) ** (1 + t) * t - t + paddle.full([1], t) + x.clip(-t, t) / t
                y = y + F.leaky_relu(x, t) + paddle.full_like(x, t) + F.dropout(x * 0, t)
                y.sum().backward()
                bent = np.where(x.numpy() > 0, 1, t) * x.numpy()
                self.assert_close(y, a ** (1 + t) * t + x.numpy().clip(-t, t) / t + bent + t, 1e-4)

    def test_a_growing_sequence_has_open_sizes(self):
        embedding, places = nn.Embedding(50, 24), nn.Embedding(80, 24)
        layer = nn.TransformerEncoderLayer(24, 3, 40, dropout=0.0)

        def last_row(tokens):
            length = tokens.shape[1]
            mask = paddle.triu(paddle.full([length, length], -1e9), 1)
            h = layer(embedding(tokens) + places(paddle.arange(length)), mask)
            return h.reshape([5 * length, 24])[length - 1]

        tokens = paddle.to_tensor(self.rng.integers(0, 50, (5, 80)))
        with self.compiling_at_most(4):
            for length in range(41, 70):
                row = last_row(tokens[:, :length])
                row.sum().backward()
                layer.clear_gradients()
                self.assertEqual(row.numpy().shape, (24,))
        with paddle.no_grad():
            self.assert_close(row, last_row(tokens[:1, :length].tile([5, 1])), 1e-4)

    def test_a_loop_that_reads_nothing_runs_as_it_goes(self):
        before, x = live_nodes(), paddle.zeros([3])
        for _ in range(3 * MAX_PENDING_OPS):
            x = x + 1
        self.assertLess(live_nodes() - before, MAX_PENDING_OPS)
        self.assertEqual(x.tolist(), [3 * MAX_PENDING_OPS] * 3)

    def test_filling_a_table_copies_it_once_and_spares_its_earlier_readers(self):
        table, expected = paddle.zeros([1000, 64]), np.zeros((1000, 64), "float32")
        weights = self.leaf(64)
        kept, product = table.clone(), (table * weights).sum()
        table[0] = 0.0
        address = array_of(table).ctypes.data
        with self.compiling_at_most(2):
            for i in range(1, 300):
                table[paddle.to_tensor(i), ::2] = table[i - 1, ::2] + 1
                table[paddle.to_tensor([i + 500])] = float(i)
                expected[i, ::2], expected[i + 500] = i, i
        self.assertEqual(array_of(table).ctypes.data, address)
        self.assert_close(table, expected)
        product.backward()
        self.assertFalse(kept.numpy().any() or weights.grad.numpy().any())
        self.assertRaisesRegex(IndexError, "out of bounds", table.__setitem__, 1000, 0.0)

    def test_a_small_cell_trains_on_any_length_as_the_whole_layer_does(self):
        layer = nn.GRU(3, 4)
        cell, optimizer = layer[0].cell, paddle.optimizer.SGD(0.1, parameters=layer.parameters())
        for length in range(4, 9):
            x, h = paddle.to_tensor(self.normal(2, length, 3)), None
            expected = paddle.grad(layer(x)[1].square().sum(), cell.weight_hh)[0].numpy()
            before = cell.weight_hh.numpy()
            with self.compiling_at_most(int(length == 4)):
                for t in range(length):
                    _, h = cell(x[:, t], h)
                h.square().sum().backward()
                optimizer.step()
                optimizer.clear_grad()
            self.assert_close(cell.weight_hh, before - 0.1 * expected)

    def test_so_does_one_that_accumulates_gradients_or_trains(self):
        layer, x = nn.Linear(3, 1), paddle.ones([2, 3])
        optimizer = paddle.optimizer.SGD(0.001, parameters=layer.parameters())
        before, start, total = live_nodes(), layer.weight.numpy(), 0
        with self.compiling_at_most(6):
            for step in range(300):
                loss = layer(x).sum()
                loss.backward()
                total += loss.detach()
                if step % 100 == 99:
                    optimizer.step()
                    optimizer.clear_grad()
        self.assertLess(live_nodes() - before, 20)
        self.assert_close(layer.weight, start - 0.6)
