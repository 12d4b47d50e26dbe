"""What the losses share: checks, reductions and their precision."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar, cast

from paddle_dist import _core
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import is_tensor, require_tensors
from paddle_dist.tensor.creation import positions

Reduction: TypeAlias = Literal["mean", "sum", "none"]
Function = TypeVar("Function", bound=Callable[..., Any])


def check_reduction(call: str, reduction: str | None, *others: str) -> None:
    if reduction not in ("mean", "sum", "none", *others):
        raise ValueError(
            f"{call}: reduction={reduction!r} must be {''.join(f'{x!r}, ' for x in others)}'mean', 'sum' or 'none'."
        )


def reduced(call: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return _core.reduce("mean", losses, None, False)
    if reduction == "sum":
        return _core.reduce("sum", losses, None, False)
    check_reduction(call, reduction)
    return losses


def wide_dtype(x: Tensor) -> str:
    return "float64" if x.dtype.label == "float64" else "float32"


def _widened(x: Any) -> Any:
    return _core.cast(x, "float32") if is_tensor(x) and x.dtype.label in ("float16", "bfloat16") else x


def loss(function: Function, widen: bool = True) -> Function:
    """Runs a loss without autocast, on float32 in place of 16-bit floats, whose sums would lose most of their digits.

    Outside autocast, the result is rounded to the 16-bit dtype of the first argument, if it has one.
    """
    first = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get(first)
        if not is_tensor(x) or not x.dtype.is_floating_point:
            what = x.dtype.label if is_tensor(x) else type(x).__name__
            raise TypeError(f"{function.__name__.lstrip('_')}: {first} must be a Tensor of floats, not {what}.")
        narrow = x.dtype.itemsize == 2
        if narrow and widen:
            args, kwargs = tuple(map(_widened, args)), {key: _widened(value) for key, value in kwargs.items()}
        autocast = _core.set_autocast(None)
        try:
            result = function(*args, **kwargs)
        finally:
            _core.set_autocast(autocast)
        if autocast is not None or not narrow:
            return result
        return tuple(each.astype(x.dtype) for each in result) if type(result) is tuple else result.astype(x.dtype)

    return cast(Function, call)


def fused_loss(function: Function) -> Function:
    """As `loss`, for one that widens its input in a kernel."""
    return loss(function, widen=False)


def fitting(call: str, x: Tensor, what: str, other: Tensor) -> Tensor:
    """`other`, which must broadcast to the shape of `x`. A column against a row would give a plausible, wrong loss."""
    require_tensors(call, other)
    shape, own = x.shape, other.shape
    if own != shape and (
        len(own) > len(shape) or any(a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
    ):
        raise ValueError(f"{call}: {what} has shape {own}, which does not broadcast to the input's, {shape}.")
    return other


def constant(x: Tensor) -> Tensor:
    return x if x.stop_gradient else x.detach()


def checked_classes(call: str, labels: Tensor, count: int) -> Tensor:
    """The labels as int64, which must be from 0 up to `count`. The look-up is the check, so no GPU waits."""
    require_tensors(call, labels)
    if labels.dtype.label not in ("int32", "int64"):
        raise TypeError(f"{call}: the labels must be int32 or int64, not {labels.dtype.label}.")
    try:
        return _core.take(positions(count, labels._device), labels, 0, False)
    except IndexError:
        label = int(labels[(labels < 0) | (labels >= count)][0])
        raise IndexError(f"{call}: label {label} is out of range for {count} classes.") from None


def refuse(call: str, wrong: Tensor, rule: str) -> None:
    """Raises if any of `wrong` is true. A GPU is not waited for, and reports an index out of range at the next read."""
    try:
        _core.take(positions(1, wrong._device), _core.cast(wrong.any(), "int64"), 0, False)
    except IndexError:
        raise ValueError(f"{call}: {rule}.") from None
