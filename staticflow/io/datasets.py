"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Variable
from staticflow.tensor.arguments import as_ints, reject_unsupported


class Dataset:
    """Samples by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset(Dataset):
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __getitem__(self, idx: int) -> Any:
        raise TypeError(f"{type(self).__name__} is a stream, and has no indices")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is a stream, and has no length")


def _common_length(parts: Sequence[Any]) -> int:
    lengths = [len(part) for part in parts]
    if len(set(lengths)) != 1:
        raise ValueError(f"there must be parts of one length, but the lengths are {lengths}")
    return lengths[0]


class TensorDataset(Dataset):
    """Sample i holds row i of each array."""

    def __init__(self, tensors: Sequence[ArrayLike]) -> None:
        if any(isinstance(x, Variable) and not isinstance(x, Tensor) for x in tensors):
            raise TypeError("TensorDataset takes arrays or Tensors; a Variable has no value yet")
        self.tensors = [x if isinstance(x, Tensor) else np.asarray(x) for x in tensors]
        self._length = _common_length(self.tensors)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return self._length


class ComposeDataset(Dataset):
    """Sample i holds the fields of sample i of each dataset."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        self._length = _common_length(self.datasets)

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [dataset[idx] for dataset in self.datasets]
        return tuple(y for x in samples for y in (x if isinstance(x, list | tuple) else [x]))

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset):
    """The samples of each dataset in turn."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one dataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Any:
        position = range(len(self))[idx]
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset):
    """The samples of each stream in turn."""

    def __init__(self, datasets: Iterable[IterableDataset]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class Subset(Dataset):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset, lengths: Sequence[int], generator: None = None) -> list[Subset]:
    """Deal the samples into subsets of these lengths, by NumPy's global random stream."""
    reject_unsupported(generator=generator is not None)
    bounds = [0, *itertools.accumulate(as_ints("a length", lengths, at_least=0))]
    if bounds[-1] != len(dataset):
        raise ValueError(f"the lengths {lengths} do not add up to the {len(dataset)} samples")
    order = np.random.permutation(len(dataset)).tolist()
    return [Subset(dataset, order[start:stop]) for start, stop in itertools.pairwise(bounds)]
