"""The batches of PopTorch's loaders."""

import os
import threading
from unittest import mock

from tests.support.torch_models import Case, Regression, options, poptorch, torch

Mode, data = poptorch.DataLoaderMode, torch.utils.data


class Stream(data.IterableDataset):
    """Each worker takes its share of 23 numbers, with their names."""

    def __len__(self):
        return 23

    def __iter__(self):
        worker = data.get_worker_info()
        numbers = range(worker.id, 23, worker.num_workers)
        return ({"x": torch.tensor(n), "name": str(n)} for n in numbers)


class LoaderTest(Case):
    def test_a_batch_is_what_one_call_takes(self):
        for mode in poptorch.DataLoaderMode:
            loader = poptorch.DataLoader(options(2, 3, 2), range(50), batch_size=2, mode=mode)
            self.assertEqual((loader.combinedBatchSize, len(loader)), (24, 2))
            self.assert_equal(list(loader), list(torch.arange(48).reshape(2, 24)))
        rest = list(poptorch.DataLoader(options(4), range(6), drop_last=False))[-1]
        self.assert_equal(rest, torch.tensor([4, 5]))
        sampled = poptorch.DataLoader(options(2), range(9), batch_sampler=[[8, 1], [2, 0], [5, 4]])
        self.assert_equal(list(sampled), [torch.tensor([8, 1, 2, 0])])

    def test_loading_ahead_passes_errors_on_and_stops_with_its_reader(self):
        with self.assertRaises(ZeroDivisionError):
            list(poptorch.AsynchronousDataAccessor(1 / x for x in (1, 0)))
        threads = threading.active_count()
        for _ in poptorch.AsynchronousDataAccessor(range(100)):
            break
        self.assertEqual(threading.active_count(), threads)

    def test_each_batch_of_a_sampler_is_collated_alone(self):
        def padded(items):
            return {"x": torch.tensor([[*items, 0, 0][:3]]), "width": 3}

        given = {"batch_sampler": [[1], [2, 3], [4, 5, 6], [7]], "collate_fn": padded}
        first, second = poptorch.DataLoader(options(2), range(9), **given)
        self.assertEqual((first["x"].tolist(), first["width"]), ([[1, 0, 0], [2, 3, 0]], 3))
        self.assertEqual(second["x"].tolist(), [[4, 5, 6], [7, 0, 0]])
        sampler = data.BatchSampler(range(9), 3, False)
        loader = poptorch.DataLoader(options(2), range(9), batch_sampler=sampler)
        self.assertEqual((loader.combinedBatchSize, len(loader.dataset)), (6, 9))

    def test_the_short_batches_of_workers_are_regrouped(self):
        for mode, drops, sizes in (
            (Mode.AsyncRebatched, True, [8, 8]),
            (Mode.Async, False, [8, 8, 7]),
        ):
            given = {"num_workers": 3, "drop_last": drops, "mode": mode}
            loader = poptorch.DataLoader(options(2), Stream(), 4, **given)
            batches = list(loader)
            self.assertEqual(([len(x["x"]) for x in batches], len(loader)), (sizes, len(sizes)))
            self.assertEqual(len({n for x in batches for n in x["name"]}), sum(sizes))
            for batch in batches:
                self.assertEqual(batch["name"], [str(n) for n in batch["x"].tolist()])

    def test_an_accessor_regroups_rows(self):
        for size, drops, count in (5, False, 11), (5, True, 5), (2, False, 11):
            loader = data.DataLoader(range(11), 3, drop_last=drops)
            accessor = poptorch.AsynchronousDataAccessor(loader, rebatched_size=size)
            expected = list(torch.arange(count).split(size))
            self.assert_equal(list(accessor), expected)
            self.assertEqual(len(accessor), len(expected))

    def test_each_process_of_a_job_gets_its_share(self):
        def shares(**given):
            found = []
            for rank in "012":
                with mock.patch.dict(
                    os.environ, OMPI_COMM_WORLD_RANK=rank, OMPI_COMM_WORLD_SIZE="3"
                ):
                    own = options().randomSeed(1)
                found.append(torch.cat([*poptorch.DataLoader(own, range(14), 2, **given)]).tolist())
            self.assertRaisesRegex(
                poptorch.Error, "3 processes", poptorch.trainingModel, Regression(), own
            )
            return found

        self.assertEqual(shares(), [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]])
        shuffled = shares(shuffle=True, drop_last=False)
        self.assertEqual([*map(len, shuffled)], [5, 5, 4])
        self.assertEqual(sorted(n for share in shuffled for n in share), [*range(14)])
        self.assertEqual(shares(auto_distributed_partitioning=False), [[*range(14)]] * 3)
