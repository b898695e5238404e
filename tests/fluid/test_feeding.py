"""Readers, feeders and loaders."""

import os
import random
import unittest
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import fluid, reader
from staticflow.fluid import layers
from tests.support.building import ProgramTestCase

PLACE = fluid.CPUPlace()


def counting(stop):
    return lambda: iter(range(stop))


def failing():
    yield 1
    raise KeyError("broken")


class ReaderTest(unittest.TestCase):
    def test_decorators(self):
        for made, expected in [
            (reader.cache(counting(3)), [0, 1, 2]),
            (reader.buffered(counting(9), 2), list(range(9))),
            (reader.firstn(counting(9), 2), [0, 1]),
            (reader.chain(counting(2), counting(1)), [0, 1, 0]),
            (reader.map_readers(max, counting(2), lambda: [1, 0]), [1, 1]),
            (reader.compose(counting(2), lambda: [(5, 6), (7, 8)]), [(0, 5, 6), (1, 7, 8)]),
            (reader.compose(counting(1), counting(2), check_alignment=False), [(0, 0)]),
            (reader.xmap_readers(str, counting(9), 3, 2), list("012345678")),
        ]:
            self.assertEqual([list(made()), list(made())], [expected] * 2)

    def test_shuffling_stays_within_a_buffer(self):
        with mock.patch.object(random, "shuffle", list.reverse):
            self.assertEqual(list(reader.shuffle(counting(5), 3)()), [2, 1, 0, 4, 3])

    def test_errors_reach_the_consumer(self):
        self.assertRaises(KeyError, list, reader.buffered(failing, 1)())
        self.assertRaises(KeyError, list, reader.xmap_readers(str, failing, 2, 2)())
        self.assertRaises(
            reader.ComposeNotAligned, list, reader.compose(counting(1), counting(2))()
        )

    @unittest.skipUnless(hasattr(os, "fork"), "it forks")
    def test_processes(self):
        merged = reader.multiprocess_reader([counting(2), counting(3)])
        self.assertEqual(sorted(merged()), [0, 0, 1, 1, 2])
        self.assertRaisesRegex(
            RuntimeError, "broken", list, reader.multiprocess_reader([failing])()
        )


class FeedTest(ProgramTestCase):
    def test_a_feeder_casts_and_reshapes(self):
        inputs = layers.data("x", [1, 2]), layers.data("y", [1], dtype="int64", lod_level=1)
        feeder = fluid.DataFeeder(inputs, PLACE)
        feed = feeder.feed([([1, 2], [7]), (np.ones(2), (8, 9))])
        np.testing.assert_array_equal(feed["x"], np.float32([[[1, 2]], [[1, 1]]]), strict=True)
        self.assertEqual(
            (np.array(feed["y"]).tolist(), feed["y"].lod()), ([[7], [8], [9]], [[0, 1, 3]])
        )
        self.assertRaisesRegex(ValueError, "1 fields", feeder.feed, [([1, 2],)])
        self.assertRaisesRegex(ValueError, "do not fit .data x", feeder.feed, [([1, 2, 3], [7])])

    def test_only_fluid_data_checks_its_feeds(self):
        loose, strict = layers.data("loose", [2]), fluid.data("strict", [None, 2])
        wide = np.ones((1, 3), "float32")
        self.assertEqual(self.fetch(layers.reduce_sum(loose), loose=wide)[0].tolist(), [3])
        self.assertRaisesRegex(ValueError, "declared", self.fetch, strict, strict=wide, loose=wide)

    def test_sequences_need_their_lengths_only_where_they_matter(self):
        x, rows = fluid.data("x", [None, 1], lod_level=1), np.ones((3, 1), "float32")
        self.assertEqual(self.fetch(layers.mean(x), x=rows)[0].tolist(), [1])
        pooled = layers.sequence_pool(x, "sum")
        self.assertRaisesRegex(ValueError, "'x' takes sequences", self.fetch, pooled, x=rows)
        tensor = fluid.LoDTensor()
        tensor.set(rows, PLACE)
        tensor.set_lod([[0, 1, 3]])
        self.assertEqual(self.fetch(pooled, x=tensor)[0].tolist(), [[1], [2]])
        tensor.set_lod([[0, 1, 4]])
        self.assertRaisesRegex(ValueError, "add up to 4", self.fetch, pooled, x=tensor)
        tensor.set_lod([[0, 2], [0, 1, 3]])
        self.assertRaisesRegex(NotImplementedError, "nested LoD", self.fetch, pooled, x=tensor)


class LoaderTest(ProgramTestCase):
    def samples(self):
        return ((i,) for i in range(5))

    def until_the_end(self, run):
        found = []
        with self.assertRaises(fluid.core.EOFException):
            while True:
                found.append(run()[0].ravel().tolist())
        return found

    def test_an_iterable_loader_yields_a_feed_for_each_place(self):
        loader = paddle.io.DataLoader.from_generator([layers.data("x", [1])], capacity=2)
        for places, expected in (PLACE, [[[0, 1]], [[2, 3]]]), ([PLACE] * 2, [[[0, 1], [2, 3]]]):
            loader.set_sample_generator(self.samples, 2, places=places)
            found = [[np.ravel(feed["x"]).tolist() for feed in feeds] for feeds in loader()]
            self.assertEqual(found, expected)
        self.assertRaisesRegex(RuntimeError, "iterate over it", loader.start)

    def test_a_py_reader_feeds_each_run_until_it_is_empty(self):
        loader = layers.py_reader(2, [[-1, 1]], ["float32"])
        doubled = layers.read_file(layers.double_buffer(loader)) * 2
        loader.decorate_paddle_reader(paddle.batch(self.samples, 3))
        self.assertRaisesRegex(RuntimeError, "call its start", self.fetch, doubled)
        for program in self.main, self.main.clone(for_test=True):
            loader.start()
            found = self.until_the_end(lambda p=program: self.fetch(doubled, program=p))
            self.assertEqual(found, [[0, 2, 4], [6, 8]])
            loader.reset()

    def test_each_place_of_a_parallel_executor_reads_a_batch(self):
        x = layers.data("x", [1])
        loader, total = fluid.io.PyReader([x], 4, iterable=False), layers.reduce_sum(x)
        loader.decorate_sample_list_generator(paddle.batch(self.samples, 2))
        with mock.patch.dict(os.environ, CPU_NUM="2"):
            executor = fluid.ParallelExecutor(use_cuda=False)
        loader.start()
        self.assertEqual(self.until_the_end(lambda: executor.run([total.name])), [[1, 5]])

    def test_a_generator_may_use_its_array_again(self):
        def batches(array):
            for _ in range(3):
                array += 1
                yield [array]

        loader = fluid.io.DataLoader.from_generator([layers.data("x", [1])], 3, return_list=True)
        loader.set_batch_generator(lambda: batches(np.zeros((1, 1), "float32")), PLACE)
        self.assertEqual(np.ravel(list(loader)).tolist(), [1, 2, 3])
