"""The methods about sparse layouts, as a dense tensor answers them. sparse.py has the sparse tensors' answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn, cast

from paddle_dist import _core

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor


class Wrapping:
    """How a tensor is made of its `_carrier`. It keeps none of the values alive. A dense tensor is its own carrier."""

    def around(self, carrier: Tensor) -> Tensor:
        """The tensor of this layout that has that carrier."""
        return carrier

    def carried(self, given: Tensor) -> Tensor:
        """The elements of a tensor of the whole shape, such as a gradient, that go with the carrier's."""
        return given


DENSE = Wrapping()


class LayoutMethods(_core.TensorBase):
    __slots__ = ()
    _wrapping = DENSE

    @property
    def _carrier(self) -> Tensor:
        """The dense tensor that carries this one's values and history."""
        return self  # type: ignore[return-value]

    def _refuse(self, call: str, layouts: str) -> NoReturn:
        raise TypeError(f"{call}: it is for {layouts} tensors; make one with to_sparse_coo() or to_sparse_csr()")

    def is_sparse(self) -> bool:
        """Whether only some elements are stored, and the others are zero."""
        return False

    def is_dense(self) -> bool:
        """Whether every element is stored."""
        return not self.is_sparse()

    def is_sparse_coo(self) -> bool:
        """Whether it is stored as values with their indices."""
        return False

    def is_sparse_csr(self) -> bool:
        """Whether it is stored as compressed rows."""
        return False

    def sparse_dim(self) -> int:
        """How many axes the indices cover."""
        return 0

    def dense_dim(self) -> int:
        """How many axes each stored value has."""
        return self.ndim

    def nnz(self) -> int:
        """How many values a sparse tensor stores."""
        return len(self.values())

    def values(self) -> Tensor:
        """The values that a sparse tensor stores."""
        self._refuse("values", "sparse")

    def indices(self) -> Tensor:
        """Where a COO tensor's values are, as [sparse_dim, nnz]."""
        self._refuse("indices", "sparse COO")

    def is_coalesced(self) -> bool:
        """Whether a COO tensor's indices are known to be in order, with none repeated."""
        self._refuse("is_coalesced", "sparse COO")

    def coalesce(self, name: str | None = None) -> Tensor:
        """A COO tensor with its indices in order, and the values of repeated ones added up."""
        self._refuse("coalesce", "sparse COO")

    def crows(self) -> Tensor:
        """Where each row of a CSR tensor starts among its matrix's values, and where the last ends."""
        self._refuse("crows", "sparse CSR")

    def cols(self) -> Tensor:
        """The column of each of a CSR tensor's values."""
        self._refuse("cols", "sparse CSR")

    def to_dense(self) -> Tensor:
        """The same elements, all stored."""
        return cast("Tensor", self)

    def to_sparse_coo(self, sparse_dim: int) -> Tensor:
        """What is not zero, with its indices along the first `sparse_dim` axes."""
        # Paddle's API forces this cycle, here and below: a method of Tensor makes a sparse one, which is a subclass.
        from paddle_dist.tensor.sparse import CooTensor

        return CooTensor.of(self.to_dense(), sparse_dim)

    def to_sparse_csr(self) -> Tensor:
        """What is not zero in a matrix, or in a batch of them, as compressed rows."""
        from paddle_dist.tensor.sparse import CsrTensor

        return CsrTensor.of(cast("Tensor", self))
