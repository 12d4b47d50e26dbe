"""Tensors that store only some of their elements."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, cast

from paddle_dist import _core
from paddle_dist.device.places import PlaceLike
from paddle_dist.tensor.arguments import checked
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.dtypes import DTypeLike, dtype
from paddle_dist.tensor.keys import grouped, keys_of, places_among, summed, where_true, with_zero_row
from paddle_dist.tensor.layouts import Wrapping
from paddle_dist.tensor.patterns import Pattern, of_keys
from paddle_dist.tensor.tensor import Tensor

_new, _initialise = _core.TensorBase.__new__, _core.TensorBase.__init__


def _refuse_dense_op(tags: object) -> NoReturn:
    raise TypeError(
        "this op needs a dense tensor, and was given a sparse one; use paddle.sparse, or its to_dense() or values()"
    )


def _blank(shape: Sequence[int], like: Tensor) -> Tensor:
    blank = _core.broadcast_to(_core.empty([], like.dtype, like._device), shape)
    _core.set_refiller([blank], 0, _refuse_dense_op)
    _core.release_storage(blank)
    return blank


def on(pattern: Pattern, values: Tensor) -> SparseTensor:
    """The tensor that has a row of `values` at each of the pattern's places."""
    x: SparseTensor = _new(CsrTensor if pattern.compressed else CooTensor)
    x._hold(pattern, values)
    return x


def gathered(like: Pattern, keys: Tensor, sizes: Sequence[int], values: Tensor) -> SparseTensor:
    """The tensor, in like's layout, that has the sum of the values of each key."""
    keys, slots = grouped(keys, math.prod(sizes))
    return on(like.alike(keys, sizes), summed(values, slots, len(keys)))


def alias(values: Tensor) -> Tensor:
    """The same memory for another sparse tensor, whose `stop_gradient` and `grad` must be its own."""
    return values.detach() if values.stop_gradient else values[:]


class _Places(Wrapping):
    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern

    def around(self, carrier: Tensor) -> SparseTensor:
        pattern = self._pattern
        if carrier._device != pattern.places[0]._device:
            pattern = pattern.twin([_core.transfer(x, carrier._device) for x in pattern.places])
        return on(pattern, carrier)

    def carried(self, given: Tensor) -> Tensor:
        return values_for(self._pattern, given)


class SparseTensor(Tensor):
    """Its values carry its history. To the core it is a shape with no memory, on which every dense op raises."""

    __slots__ = "_pattern", "_values"

    def __init__(self, places: Sequence[Tensor], values: Tensor, shape: Sequence[int]) -> None:
        self._hold(Pattern(places, shape[: len(shape) + 1 - values.ndim]), values)

    def _hold(self, pattern: Pattern, values: Tensor) -> None:
        block = values.shape[1:] if values.ndim > 1 else ()
        if (blank := pattern.blanks.get(name := (values.dtype, *block))) is None:
            blank = pattern.blanks[name] = _blank([*pattern.sizes, *block], values)
        self._pattern, self._values = pattern, values
        _initialise(self, blank)

    @property
    def _carrier(self) -> Tensor:
        return self._values

    @property
    def _wrapping(self) -> _Places:  # type: ignore[override]
        return _Places(self._pattern)

    def _with(self, values: Tensor) -> SparseTensor:
        return self._wrapping.around(values)

    def _ordered(self) -> SparseTensor:
        """The same tensor, with its places in order and none repeated."""
        pattern = self._pattern
        return self if pattern.is_ordered() else gathered(pattern, pattern.keys(), pattern.sizes, self._values)

    def _distinct(self) -> SparseTensor:
        """The same tensor, with no place repeated. If none was, its values keep their order."""
        return self if self._pattern.is_distinct() else self._ordered()

    def _in_layout(self, compressed: bool) -> SparseTensor:
        if compressed == self._pattern.compressed:
            return self
        x = self._ordered() if compressed else self
        pattern = x._pattern
        ordered = pattern.notes.get("ordered", False)
        return on(pattern.alike(pattern.keys(), pattern.sizes, ordered, compressed), alias(x._values))

    def _indexed(self, axes: int) -> SparseTensor:
        """The same tensor, with places along its first `axes` axes. No stored value is dropped."""
        pattern, values, shape = self._pattern, self._values, self.shape
        before = len(pattern.sizes)
        if axes == before:
            return self
        if axes > before:
            block = math.prod(shape[before:axes])
            keys = _core.flatten(pattern.keys()[:, None] * block + positions(block, self._device), 0, 1)
            wider = pattern.alike(keys, shape[:axes], pattern.notes.get("ordered", False))
            return on(wider, _core.reshape(values, [len(keys), *shape[axes:]]))
        keys, slots = grouped(pattern.keys(range(axes)), math.prod(shape[:axes]))
        sizes = [len(keys), *shape[axes:before]]
        blocks = summed(values, keys_of([slots, *pattern.coordinates[axes:]], sizes), math.prod(sizes))
        return on(pattern.alike(keys, shape[:axes], True, False), _core.reshape(blocks, [len(keys), *shape[axes:]]))

    def is_sparse(self) -> bool:
        return True

    def values(self) -> Tensor:
        return self._values

    @property
    def stop_gradient(self) -> bool:
        return self._values.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._values.stop_gradient = stop

    @property
    def is_leaf(self) -> bool:
        return self._values.is_leaf

    @property
    def grad(self) -> Tensor | None:
        grad = self._values.grad
        return None if grad is None else self._with(grad)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._values.grad = None if grad is None else values_for(self._pattern, grad)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        self._values.clear_grad(set_to_zero)

    clear_gradient = clear_grad

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False, **options: Any) -> None:
        weights = None if grad_tensor is None else values_for(self._pattern, grad_tensor)
        self._values.backward(weights, retain_graph, **options)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> _core.HookHandle:
        pattern = self._pattern

        def on_values(grad: Tensor) -> Tensor | None:
            other = hook(on(pattern, grad))
            return None if other is None else values_for(pattern, other)

        return self._values.register_hook(on_values)

    def retain_grads(self) -> None:
        self._values.retain_grads()

    def clone(self, name: str | None = None) -> Tensor:
        return self._with(self._values.clone())

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self.to(dtype=dtype)

    def detach(self) -> Tensor:
        return self._with(self._values.detach())

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        values = self._values.to(*args, **kwargs)
        if values is self._values:
            return self
        if keeps_sums(self.dtype, values.dtype) or self._pattern.is_distinct():
            return self._with(values)
        return self._ordered().to(*args, **kwargs)

    cast = astype
    _to = to

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(dtype=checked("type_as", other).dtype)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device_id: PlaceLike = None, blocking: bool = True) -> Tensor:
        return self.to("gpu" if device_id is None else device_id)

    def pin_memory(self, blocking: bool = True) -> Tensor:
        return self.cpu()

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        self._become("data", value)

    def _become(self, call: str, value: Tensor) -> None:
        """Takes over another tensor's places and memory. A gradient that was held was for the old places, and goes."""
        if type(value) is not type(self):
            raise TypeError(f"{call}: the tensor is sparse, so the value must be too, and in the same layout")
        stopped = self.stop_gradient
        self._hold(value._pattern, value._values.detach())
        _core.count_rearrangement()
        self.stop_gradient = stopped

    def set_tensor(self, value: Tensor) -> None:
        self._become("set_tensor", value)

    def set_value(self, value: Any) -> None:
        if not isinstance(value, SparseTensor):
            raise TypeError("set_value: the tensor is sparse, so the value must be too; or set its values()")
        if value.shape != self.shape:
            raise ValueError(f"set_value: a value of shape {value.shape} does not fit a tensor of shape {self.shape}")
        value = cast(SparseTensor, value.detach().to(self))
        value = value._in_layout(False)._indexed(len(self._pattern.sizes))._in_layout(self._pattern.compressed)
        if same_places(self, value):
            self._values.set_value(value._values)
        else:
            self._become("set_value", value.clone())

    def detach_(self) -> Self:
        self._values = self._values.detach()
        return self

    @property
    def grad_fn(self) -> _core.GradNode | None:
        return self._values.grad_fn

    def gradient(self) -> Any:
        return self._values.gradient()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._with(copy.deepcopy(self._values, memo))  # type: ignore[return-value]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._pattern.places, self._values, self.shape)

    def __repr__(self) -> str:
        names = ["indices"] if self.is_sparse_coo() else ["crows", "cols"]
        parts = [f"{name}={getattr(self, name)().numpy()}" for name in (*names, "values")]
        facts = f"shape={list(self.shape)}, dtype={self.dtype.label}, place={self.place}"
        return ",\n       ".join([f"Tensor({facts}, stop_gradient={self.stop_gradient}", *parts]) + ")"

    __str__ = __repr__

    def to_dense(self) -> Tensor:
        pattern = self._pattern
        return _core.reshape(summed(self._values, pattern.keys(), pattern.total), self.shape)

    def to_sparse_coo(self, sparse_dim: int) -> Tensor:
        _check_sparse_dim(sparse_dim, self.ndim)
        x = self._in_layout(False)
        if sparse_dim == x.sparse_dim():
            return x
        x = x._ordered()._indexed(sparse_dim)
        pattern, kept = x._pattern, where_true(_present(x._values, 1))
        return on(pattern.alike(_core.take(pattern.keys(), kept, 0), pattern.sizes), _core.take(x._values, kept, 0))


def _rows_at(dense: Tensor, axes: int, keys: Tensor) -> Tensor:
    return _core.take(_core.flatten(dense, 0, axes - 1), keys, 0)


def values_for(pattern: Pattern, given: Tensor) -> Tensor:
    """The elements of a tensor in any layout, such as a gradient, at the pattern's places."""
    axes = len(pattern.sizes)
    if given.shape[:axes] != pattern.sizes:
        raise ValueError(
            f"a tensor of shape {given.shape} does not fit a sparse one whose shape starts {pattern.sizes}"
        )
    if not isinstance(given, SparseTensor):
        if given.is_contiguous():
            return _rows_at(given, axes, pattern.keys())
        return given[tuple(pattern.coordinates)]
    if given._pattern.places is pattern.places:
        return given._values
    given = given._indexed(axes)._distinct()
    at = places_among(given._pattern.keys(), pattern.keys(), pattern.total)
    return _core.take(with_zero_row(given._values), at, 0)


def same_places(x: SparseTensor, y: SparseTensor) -> bool:
    """Whether two tensors, with the same sparse axes, store the same places in the same order."""
    if x._pattern.places is y._pattern.places:
        return True
    return len(x._values) == len(y._values) and bool((x._pattern.keys() == y._pattern.keys()).all())


def keeps_sums(old: dtype, new: dtype) -> bool:
    """Whether the values of a repeated index may be cast before they are added up."""
    return old is new or all(kind.is_floating_point or kind.is_complex for kind in (old, new))


def _check_sparse_dim(sparse_dim: int, ndim: int) -> None:
    if not 0 < sparse_dim <= ndim:
        raise ValueError(f"to_sparse_coo: sparse_dim={sparse_dim} must be from 1 to {ndim}")


def _present(dense: Tensor, axes: int) -> Tensor:
    """For each place along the first axes, whether anything there is not zero."""
    return dense != 0 if axes == dense.ndim else (dense != 0).flatten(axes).any(-1)


def _thinned(dense: Tensor, axes: int, compressed: bool) -> SparseTensor:
    keys = where_true(_present(dense, axes))
    pattern = of_keys(keys, dense.shape[:axes], True, compressed)
    return on(pattern, _rows_at(dense, axes, keys) if dense.is_contiguous() else values_for(pattern, dense))


class CooTensor(SparseTensor):
    """Values, and the indices of each. The values of a repeated index add up."""

    @staticmethod
    def of(dense: Tensor, sparse_dim: int) -> SparseTensor:
        _check_sparse_dim(sparse_dim, dense.ndim)
        return _thinned(dense, sparse_dim, False)

    def is_sparse_coo(self) -> bool:
        return True

    def sparse_dim(self) -> int:
        return len(self._pattern.sizes)

    def dense_dim(self) -> int:
        return self._values.ndim - 1

    def indices(self) -> Tensor:
        return self._pattern.places[0]

    def is_coalesced(self) -> bool:
        return bool(self._pattern.notes.get("ordered"))

    def coalesce(self, name: str | None = None) -> Tensor:
        return self._ordered()


class CsrTensor(SparseTensor):
    """A matrix, or a batch of them, by rows. Each matrix of a batch counts its row starts from zero."""

    @staticmethod
    def of(x: Tensor) -> SparseTensor:
        if x.ndim not in (2, 3):
            raise ValueError(f"to_sparse_csr: it needs a matrix or a batch of them, and got shape {x.shape}")
        if not isinstance(x, SparseTensor):
            return _thinned(x, x.ndim, True)
        return (cast("SparseTensor", x.to_sparse_coo(x.ndim)) if x._values.ndim > 1 else x)._in_layout(True)

    def is_sparse_csr(self) -> bool:
        return True

    def sparse_dim(self) -> int:
        return 2

    def dense_dim(self) -> int:
        return 0

    def crows(self) -> Tensor:
        return self._pattern.places[0]

    def cols(self) -> Tensor:
        return self._pattern.places[1]

    def to_sparse_csr(self) -> Tensor:
        return self
