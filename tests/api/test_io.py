"""Datasets, samplers and the DataLoader. Expected orders are those of Paddle 2.6.2."""

import multiprocessing
import os
import threading
import unittest
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import io, static
from staticflow._system import processes
from tests.support.building import ProgramTestCase

INITIALISED = []


class Samples(io.Dataset):
    def __init__(self, make=lambda i: (np.full(2, i, "float32"), i), count=5):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Stream(io.IterableDataset):
    """Each worker takes its share of 0 to 6."""

    def __iter__(self):
        worker = io.get_worker_info()
        return iter(range(7) if worker is None else range(worker.id, 7, worker.num_workers))


def lists(batches):
    return [np.array(batch).tolist() for batch in batches]


class DatasetTest(unittest.TestCase):
    def test_combinations(self):
        pairs = io.TensorDataset([[1, 2, 3], [4, 5, 6]])
        self.assertEqual(list(pairs), [(1, 4), (2, 5), (3, 6)])
        self.assertEqual(io.ComposeDataset([pairs, "abc"])[1], (2, 5, "b"))
        self.assertEqual(list(io.Subset("abc", [2, 0])), ["c", "a"])
        joined = io.ConcatDataset(["ab", "", "cd"])
        self.assertEqual((list(joined), joined[-2]), (list("abcd"), "c"))
        self.assertEqual(list(io.ChainDataset([Stream(), Stream()])), [*range(7)] * 2)
        self.assertRaisesRegex(ValueError, r"\[1, 2\]", io.TensorDataset, [[1], [1, 2]])

    def test_a_split_deals_each_sample_once(self):
        first, second = io.random_split("abcde", [2, 3])
        self.assertEqual((len(first), sorted([*first, *second])), (2, list("abcde")))
        self.assertRaisesRegex(ValueError, "5 samples", io.random_split, "abcde", [2, 2])

    def test_batch_groups_a_reader(self):
        self.assertEqual(list(paddle.batch(lambda: range(3), 2)()), [[0, 1], [2]])
        self.assertEqual(list(paddle.batch(lambda: range(3), 2, drop_last=True)()), [[0, 1]])


class SamplerTest(unittest.TestCase):
    def test_random_orders_are_paddles(self):
        np.random.seed(1)
        self.assertEqual(list(io.RandomSampler(range(5))), [2, 1, 4, 0, 3])
        self.assertEqual(list(io.RandomSampler(range(5), True, 7)), [1, 3, 0, 0, 1, 4, 4])
        self.assertEqual(list(io.WeightedRandomSampler([0.1, 0.5, 0.4], 4)), [1, 1, 1, 2])
        self.assertCountEqual(io.SubsetRandomSampler([7, 3, 4]), [3, 4, 7])

    def test_batches(self):
        for drop_last, expected in (False, [[0, 1], [2]]), (True, [[0, 1]]):
            sampler = io.BatchSampler(range(3), batch_size=2, drop_last=drop_last)
            self.assertEqual((list(sampler), len(sampler)), (expected, len(expected)))
        self.assertRaisesRegex(ValueError, "either", io.BatchSampler)

    def test_a_rank_gets_paddles_share(self):
        plain, shuffled = (io.DistributedBatchSampler(range(11), 2, 2, 1, x) for x in (False, True))
        self.assertEqual((list(plain), len(plain)), ([[2, 3], [6, 7], [10, 0]], 3))
        self.assertEqual([*shuffled, *shuffled], [[4, 10], [1, 7], [0, 5], [4, 10], [0, 7], [8, 5]])


class LoaderTest(ProgramTestCase):
    def test_batches_feed_a_run(self):
        x, y = static.data("x", [-1, 2]), static.data("y", [-1], "int64")
        totals = [x.sum(), y.sum()]
        loader = io.DataLoader(Samples(), [x, y], return_list=False, batch_size=2)
        results = [self.executor.run(self.main, feed, totals) for feed in loader()]
        self.assertEqual((lists(results), len(loader)), ([[2, 1], [10, 5], [8, 4]], 3))
        first, second = next(iter(io.DataLoader(Samples(), batch_size=3)))
        self.assertEqual((first.shape(), self.fetch(*totals, x=first, y=second)), ([3, 2], [6, 3]))

    def test_fields_keep_their_structure(self):
        dataset = Samples(lambda i: {"pair": (i, 0.5), "word": "ab"[i]}, 2)
        (batch,) = io.DataLoader(dataset, batch_size=2)
        self.assertEqual((lists(batch["pair"]), batch["word"]), ([[0, 1], [0.5, 0.5]], ["a", "b"]))
        self.assertEqual(list(io.DataLoader(range(3), batch_size=2, collate_fn=sum)), [1, 2])
        self.assertEqual(list(io.DataLoader(range(3), batch_size=None)), [0, 1, 2])

    def test_mistakes(self):
        ragged = io.DataLoader(Samples(np.zeros), batch_size=2)
        self.assertRaisesRegex(ValueError, r"\(0,\), \(1,\).*collate_fn", list, ragged)
        short = io.DataLoader(Samples(), [static.data("x", [1, 2])], return_list=False)
        self.assertRaisesRegex(ValueError, r"\['x'\].*2 arrays", list, short)
        self.assertRaisesRegex(ValueError, "feed_list", io.DataLoader, Samples(), return_list=False)
        self.assertRaisesRegex(ValueError, "shuffle", io.DataLoader, Stream(), shuffle=True)


def noting_seed(index):
    return np.array([*INITIALISED, os.getpid(), np.random.rand()])


def initialise(worker):
    INITIALISED.append(worker)


def hang(index):
    threading.Event().wait()


class SpawnedWorkerTest(unittest.TestCase):
    def setUp(self):
        patch = mock.patch.object(processes, "WORKERS_FORK", False)
        patch.start()
        self.addCleanup(patch.stop)

    def tearDown(self):
        self.assertEqual(multiprocessing.active_children(), [])

    def test_they_share_a_stream(self):
        loader = io.DataLoader(Stream(), batch_size=3, num_workers=2)
        self.assertEqual(lists(loader), [[0, 2, 4], [1, 3, 5], [6]])

    def test_they_pass_on_samples_that_are_batches_already(self):
        loader = io.DataLoader(Samples(int, 3), batch_size=None, num_workers=1)
        self.assertEqual(lists(loader), [0, 1, 2])

    def test_a_dataset_that_cannot_be_pickled_is_explained(self):
        loader = io.DataLoader(Samples(lambda i: i), num_workers=1)
        self.assertRaisesRegex(RuntimeError, "lambda.*top of a module", list, loader)


class WorkerTest(unittest.TestCase):
    def tearDown(self):
        self.assertEqual(multiprocessing.active_children(), [])

    @unittest.skipUnless(processes.WORKERS_FORK, "workers are spawned here")
    def test_a_forked_worker_needs_no_pickles(self):
        loader = io.DataLoader(Samples(lambda i: i, 2), num_workers=1)
        self.assertEqual(lists(loader), [[0], [1]])

    def test_workers_keep_the_order(self):
        loader = io.DataLoader(Samples(int, 23), batch_size=2, num_workers=3)
        self.assertEqual(lists(loader), lists(io.DataLoader(range(23), batch_size=2)))
        self.assertEqual(lists([next(iter(loader))]), [[0, 1]])

    def test_workers_share_a_stream(self):
        for count, expected in (0, [[0, 1, 2], [3, 4, 5], [6]]), (2, [[0, 2, 4], [1, 3, 5], [6]]):
            self.assertEqual(
                lists(io.DataLoader(Stream(), batch_size=3, num_workers=count)), expected
            )

    def test_a_worker_is_initialised_and_seeded_once(self):
        dataset = Samples(noting_seed, 2)
        options = {"num_workers": 2, "worker_init_fn": initialise, "persistent_workers": True}
        loader = io.DataLoader(dataset, batch_size=None, **options)
        ids, pids, draws = np.transpose(lists([*loader, *loader])).tolist()
        self.assertEqual((ids, len(set(pids)), len(set(draws))), ([0, 1, 0, 1], 2, 4))

    def test_a_worker_that_fails_dies_or_hangs_raises(self):
        for error, pattern, make, timeout in [
            (ZeroDivisionError, "zero", (1).__truediv__, 0),
            (RuntimeError, "died", os._exit, 0),
            (RuntimeError, "no batch", hang, 0.05),
        ]:
            loader = io.DataLoader(Samples(make), num_workers=1, timeout=timeout)
            self.assertRaisesRegex(error, pattern, list, loader)
