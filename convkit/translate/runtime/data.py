"""Datasets, samplers and the data loader."""

import collections
import collections.abc
import concurrent.futures
import itertools
import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.creation import as_tensor, randint, randperm

SERVES = ("torch.utils.data",)


class Dataset(paddle.io.Dataset):
    """Samples by index. Two datasets can be joined with `+`."""

    def __class_getitem__(cls, item: Any) -> Any:
        return cls

    def __add__(self, other: Any) -> Any:
        return ConcatDataset([self, other])


class IterableDataset(paddle.io.IterableDataset):
    """A dataset that is read from start to end, and has no length."""

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} has no length")  # Paddle's error would stop `list`


class TensorDataset(Dataset, paddle.io.TensorDataset):
    """Samples that are rows of tensors. Takes the tensors one by one; Paddle's takes a list."""

    def __init__(self, *tensors: Any) -> None:
        super().__init__(tensors)


class Subset(Dataset, paddle.io.Subset):
    """The samples of a dataset at these indices. Unlike Paddle's, it also takes a list of positions."""

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]


class ConcatDataset(paddle.io.ConcatDataset):
    """Several datasets, one after another."""

    def __add__(self, other: Any) -> Any:
        return ConcatDataset([self, other])


def random_split(dataset: Any, lengths: Any, generator: Any = None) -> Any:
    """Deal a dataset out into parts. The lengths may be fractions, and a generator makes the split repeat."""
    if math.isclose(sum(lengths), 1) and sum(lengths) <= 1:
        lengths = [math.floor(len(dataset) * fraction) for fraction in lengths]
        for extra in range(len(dataset) - sum(lengths)):
            lengths[extra % len(lengths)] += 1
    if sum(lengths) != len(dataset):
        raise ValueError("Sum of input lengths does not equal the length of the input dataset!")
    order = randperm(len(dataset), generator=generator).tolist()
    return [Subset(dataset, order[a:b]) for a, b in itertools.pairwise([0, *itertools.accumulate(lengths)])]


class Sampler:
    """The base of all that gives a data loader its indices."""

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __class_getitem__(cls, item: Any) -> Any:
        return cls


class SequentialSampler(paddle.io.SequenceSampler, Sampler):
    """Each index in turn."""


class RandomSampler(Sampler):
    """The indices shuffled, or drawn with replacement."""

    def __init__(
        self, data_source: Any, replacement: bool = False, num_samples: Any = None, generator: Any = None
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self.num_samples, self.generator = num_samples or len(data_source), generator

    def __iter__(self) -> Any:
        size, count = len(self.data_source), self.num_samples
        if self.replacement:
            return iter(randint(size, [count], generator=self.generator).tolist())
        rounds = (randperm(size, generator=self.generator).tolist() for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(rounds), count)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(RandomSampler):
    """The given indices, shuffled."""

    def __init__(self, indices: Any, generator: Any = None) -> None:
        super().__init__(indices, generator=generator)
        self.indices = indices

    def __iter__(self) -> Any:
        return (self.indices[position] for position in super().__iter__())


class WeightedRandomSampler(Sampler):
    """Indices drawn in proportion to their weights."""

    def __init__(self, weights: Any, num_samples: Any, replacement: bool = True, generator: Any = None) -> None:
        self.weights, self.num_samples = as_tensor(weights, "float64"), num_samples
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Any:
        stream = np.random.default_rng(int(randint(2**31, [], generator=self.generator)))
        chances = (self.weights / self.weights.sum()).numpy()
        return iter(stream.choice(len(chances), self.num_samples, self.replacement, chances).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(paddle.io.BatchSampler, Sampler):
    """Another sampler's indices, in lists. It comes first; Paddle's first argument is a dataset."""

    _acc_steps = 1  # Paddle multiplies the size of a batch by it

    def __init__(self, sampler: Any, batch_size: Any, drop_last: Any) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last


class DistributedSampler(Sampler):
    """This process's share of the indices, one at a time; Paddle's gives whole batches."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: Any = None,
        rank: Any = None,
        shuffle: bool = True,
        seed: Any = 0,
        drop_last: bool = False,
    ) -> None:
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_replicas = paddle.distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = paddle.distributed.get_rank() if rank is None else rank
        self.num_samples = (math.floor if drop_last else math.ceil)(len(dataset) / self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: Any) -> None:
        self.epoch = epoch

    def __iter__(self) -> Any:
        size = len(self.dataset)
        order = np.random.default_rng(self.seed + self.epoch).permutation(size) if self.shuffle else np.arange(size)
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        return self.num_samples


def default_collate(batch: Any) -> Any:
    """Stack samples part by part. Python floats become float64, and strings stay as they are."""
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if paddle.is_tensor(first):
        return paddle.concat([sample.unsqueeze(0) for sample in batch])
    if isinstance(first, (np.ndarray, np.generic, int, float)):
        return paddle.to_tensor(np.stack(batch))
    if isinstance(first, collections.abc.Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    parts = [default_collate(part) for part in zip(*batch, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else parts


def default_convert(data: Any) -> Any:
    """NumPy's arrays become tensors, and nothing is stacked."""
    if isinstance(data, (np.ndarray, np.generic)) and data.dtype.kind not in "SUO":
        return paddle.to_tensor(np.array(data))
    if isinstance(data, collections.abc.Mapping):
        return {key: default_convert(value) for key, value in data.items()}
    return [default_convert(item) for item in data] if isinstance(data, (tuple, list)) else data


def get_worker_info() -> None:
    """Nothing, as in torch's main process: one thread reads all the data, so none may be left to others."""


class DataLoader:
    """Batches of a dataset.

    Takes a `sampler` and collates as torch does, unlike Paddle's. For workers, one thread reads ahead.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: Any = 1,
        shuffle: Any = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: Any = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: Any = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: Any = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if shuffle and sampler is not None:
            raise ValueError("sampler option is mutually exclusive with shuffle")
        self.dataset, self.batch_size, self.drop_last = dataset, None if batch_sampler else batch_size, drop_last
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor, self.pin_memory = prefetch_factor, pin_memory
        self._streams = isinstance(dataset, paddle.io.IterableDataset)
        if self._streams:
            sampler = dataset
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)

    def __class_getitem__(cls, item: Any) -> Any:
        return cls

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def _fetch(self, key: Any) -> Any:
        if self._streams:
            return self.collate_fn(key)
        return self.collate_fn(self.dataset[key] if self.batch_sampler is None else [self.dataset[i] for i in key])

    def __iter__(self) -> Any:
        keys = self.sampler if self.batch_sampler is None else self.batch_sampler
        if not self.num_workers:
            yield from map(self._fetch, keys)
            return
        # One thread works ahead. More would share the dataset's open files, which processes do not.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            if self.worker_init_fn:
                pool.submit(self.worker_init_fn, 0).result()
            ahead: collections.deque[Any] = collections.deque()
            for key in keys:
                ahead.append(pool.submit(self._fetch, key))
                if len(ahead) > self.num_workers * (self.prefetch_factor or 2):
                    yield ahead.popleft().result(self.timeout or None)
            yield from (batch.result(self.timeout or None) for batch in ahead)
