"""The kinds of dataset."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from paddle_dist.tensor import Tensor

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples that are fetched by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__().")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__().")


class IterableDataset(Dataset[Sample]):
    """Samples that come as a stream. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__().")

    def __len__(self) -> int:
        # A TypeError, since list() asks for a length and forgives no other error.
        raise TypeError(f"{type(self).__name__} is a stream with no length; define __len__() if it is known.")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        if isinstance(tensors, Tensor):
            raise TypeError("TensorDataset: give the tensors as a list, even if there is only one.")
        if len({len(tensor) for tensor in tensors}) != 1:
            shapes = [list(tensor.shape) for tensor in tensors]
            raise ValueError(f"TensorDataset: the tensors must have the same number of rows, but have shapes {shapes}.")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])
