"""Orders in which to visit a dataset. Random ones draw from NumPy's global stream, as in Paddle."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from staticflow._launcher import get_rank, get_world_size
from staticflow.io.datasets import IterableDataset
from staticflow.tensor.arguments import as_int
from staticflow.utils.reader import batched


class Sampler:
    """The base of the samplers. A subclass yields indices from `__iter__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """Every index in a new order each time, or `num_samples` draws, or those of `generator`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        if num_samples is not None and not replacement:
            raise ValueError(
                "num_samples needs replacement=True; without it, each index comes once"
            )
        self.replacement, self.generator = replacement, generator
        self._count = None if num_samples is None else as_int("num_samples", num_samples, 1)

    @property
    def num_samples(self) -> int:
        """How many indices one pass yields."""
        return self._count or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            yield from itertools.islice(self.generator, len(self))
        else:
            yield from np.random.choice(len(self.data_source), len(self), self.replacement).tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    """The given indices, in a new order each time."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in np.random.permutation(len(self)))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """`num_samples` indices, drawn in proportion to `weights`, or to each of its rows in turn."""

    def __init__(self, weights: ArrayLike, num_samples: int, replacement: bool = True) -> None:
        self.weights = np.asarray(weights, float)
        self.num_samples, self.replacement = as_int("num_samples", num_samples, 1), replacement
        if self.weights.ndim not in (1, 2) or not np.all(
            (self.weights >= 0) & (self.weights < np.inf)
        ):
            raise ValueError("weights must be a vector or a matrix of finite numbers, 0 or more")
        if np.count_nonzero(self.weights, axis=-1).min() < (1 if replacement else num_samples):
            raise ValueError(f"too few weights are above 0 to draw {num_samples} samples")

    def __iter__(self) -> Iterator[int]:
        for row in np.atleast_2d(self.weights):
            shares = row / row.sum()
            yield from np.random.choice(
                len(row), self.num_samples, self.replacement, shares
            ).tolist()

    def __len__(self) -> int:
        return self.num_samples * len(np.atleast_2d(self.weights))


class BatchSampler(Sampler):
    """Lists of `batch_size` indices, from either a dataset or a sampler."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None):
            raise ValueError("BatchSampler takes either a dataset or a sampler")
        if isinstance(dataset, IterableDataset):
            raise TypeError("an IterableDataset has no indices; give DataLoader a batch_size")
        if dataset is not None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        elif shuffle:
            raise ValueError("a sampler decides the order, so shuffle must be False")
        self.sampler, self.shuffle, self.drop_last = sampler, shuffle, drop_last
        self.batch_size = as_int("batch_size", batch_size, at_least=1)

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return self._batches_in(len(self.sampler))

    def _batches_in(self, samples: int) -> int:
        return (math.floor if self.drop_last else math.ceil)(samples / self.batch_size)


class DistributedBatchSampler(BatchSampler):
    """The batches of one `rank` among `num_replicas`. The first samples repeat to even them out."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        ranks = get_world_size() if num_replicas is None else num_replicas
        self.nranks = as_int("num_replicas", ranks, at_least=1)
        self.local_rank = as_int("rank", get_rank() if rank is None else rank, at_least=0)
        if self.local_rank >= self.nranks:
            raise ValueError(f"rank {self.local_rank} must be below num_replicas ({self.nranks})")
        self.dataset, self.epoch = dataset, 0
        self.num_samples = math.ceil(len(dataset) / self.nranks)

    def set_epoch(self, epoch: int) -> None:
        """Choose the seed of the next shuffle."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.num_samples * self.nranks)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for shared in batched(order.tolist(), self.batch_size * self.nranks, self.drop_last):
            each = len(shared) // self.nranks
            yield shared[self.local_rank * each : (self.local_rank + 1) * each]

    def __len__(self) -> int:
        return self._batches_in(self.num_samples)
