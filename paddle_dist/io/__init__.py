"""Datasets, the samplers that order them, and the loader that makes batches of them."""

from paddle_dist.io.dataloader import DataLoader, default_collate_fn, get_worker_info
from paddle_dist.io.dataset import Dataset, IterableDataset, TensorDataset
from paddle_dist.io.sampler import (
    BatchSampler,
    DistributedBatchSampler,
    RandomSampler,
    Sampler,
    SequenceSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate_fn",
    "get_worker_info",
]
