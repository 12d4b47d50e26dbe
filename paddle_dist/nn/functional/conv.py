"""Convolutions, plain and transposed, and the forms that their arguments take."""

from collections.abc import Sequence
from typing import TypeAlias

from paddle_dist import _core
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import Integers, integers, require_tensors
from paddle_dist.tensor.forms import op

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]

Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def require_counts(call: str, **counts: object) -> None:
    for name, value in counts.items():
        if not hasattr(value, "__index__"):
            raise TypeError(f"{call}: {name}={value!r} must be an integer")


def per_axis(call: str, name: str, value: Integers, axes: int) -> list[int]:
    try:
        values = integers(value)
    except TypeError:
        raise TypeError(f"{call}: {name}={value!r} must be an integer, or {axes} of them") from None
    if len(values) not in (1, axes) or min(values) < 1:
        raise ValueError(f"{call}: {name}={value!r} must be a positive integer, or {axes} of them")
    return values * (axes // len(values))


def margins_of(call: str, padding: Padding, axes: int, channels_last: bool) -> list[int]:
    """Before and after the first spatial axis, then the second, and so on."""
    if type(padding) is int and padding >= 0:
        return [padding] * 2 * axes
    if isinstance(padding, str):
        if padding.upper() != "VALID":
            raise ValueError(f"{call}: padding={padding!r} must be 'SAME', 'VALID' or numbers")
        return [0] * 2 * axes
    if isinstance(padding, Sequence) and padding and isinstance(padding[0], Sequence):
        pairs = [integers(pair) for pair in padding]  # type: ignore[arg-type]
        others = [pairs.pop(0), pairs.pop(-1 if channels_last else 0)] if len(pairs) == axes + 2 else []
        fits = others == [[0, 0]] * 2 and all(len(pair) == 2 for pair in pairs)
        margins = [side for pair in pairs for side in pair] if fits else []
    else:
        given = integers(padding)  # type: ignore[arg-type]
        margins = given * 2 * axes if len(given) == 1 else given
        margins = [side for side in given for _ in range(2)] if len(given) == axes else margins
    if len(margins) != 2 * axes or min(margins) < 0:
        raise ValueError(
            f"{call}: padding={padding!r} must be one number, one or two for each of {axes} axes, or a pair for each "
            "axis of the input with zeros for the batch and the channels; none may be negative"
        )
    return margins


def same_margins(sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> list[int]:
    """What padding="SAME" stands for, in the order of `margins_of`."""
    totals = [max(k - (n % s or s), 0) for n, k, s in zip(sizes, kernel, strides, strict=True)]
    return [side for total in totals for side in (total // 2, total - total // 2)]


def channels_come_last(call: str, data_format: str, axes: int) -> bool:
    first, last = FORMATS[axes]
    if data_format not in (first, last):
        raise ValueError(f"{call}: data_format={data_format!r} must be {first!r} or {last!r}")
    return data_format == last


def _transposed_sizes(
    call: str, least: list[int], slack: list[int], output_padding: Integers, output_size: "Integers | None"
) -> list[int]:
    """The sizes that were asked for, which may exceed the `least` by less than the `slack`."""
    extra = integers(output_padding)
    if output_size is None:
        name, given = "output_padding", output_padding
        extra = extra * len(least) if len(extra) == 1 else extra
    elif any(extra):
        raise ValueError(f"{call}: give output_padding={output_padding!r} or output_size={output_size!r}, not both")
    else:
        name, given = "output_size", output_size
        extra = [size - n for size, n in zip(per_axis(call, name, output_size, len(least)), least, strict=True)]
    if len(extra) != len(least) or not all(0 <= more < limit for more, limit in zip(extra, slack, strict=True)):
        most = [n + limit - 1 for n, limit in zip(least, slack, strict=True)]
        raise ValueError(f"{call}: {name}={given!r} must give the result sizes from {least} to {most}")
    sizes = [n + more for n, more in zip(least, extra, strict=True)]
    if min(sizes) < 1:
        raise ValueError(f"{call}: the padding takes away the whole result, and leaves sizes {sizes}")
    return sizes


def _convolve(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Integers,
    padding: Padding,
    dilation: Integers,
    groups: int,
    data_format: str,
    output: "tuple[Integers, Integers | None] | None" = None,
) -> Tensor:
    """`output`, the output_padding and the output_size, makes it transposed."""
    call = f"conv{axes}d_transpose" if output else f"conv{axes}d"
    last = channels_come_last(call, data_format, axes)
    require_tensors(call, x, weight, weight if bias is None else bias)
    if type(groups) is not int:
        require_counts(call, groups=groups)
    if not x.ndim == weight.ndim == axes + 2:
        raise ValueError(f"{call}: x and weight need {axes + 2} axes, and have shapes {x.shape} and {weight.shape}")
    sizes, kernel = [*x.shape][2 - last : 2 - last + axes], [*weight.shape][2:]
    strides, dilations = per_axis(call, "stride", stride, axes), per_axis(call, "dilation", dilation, axes)
    if isinstance(padding, str) and padding.upper() == "SAME":
        # Paddle drops the dilation here, and weights that were trained with it depend on that.
        dilations, margins = [1] * axes, same_margins(sizes, kernel, strides)
    else:
        margins = margins_of(call, padding, axes, last)
    for i, n in enumerate(sizes):
        span, margin = (kernel[i] - 1) * dilations[i] + 1, margins[2 * i] + margins[2 * i + 1]
        if not output and span > n + margin:
            raise ValueError(f"{call}: the kernel spans {span}, which is more than the padded input's {n + margin}")
        sizes[i] = (n - 1) * strides[i] + span - margin if output else (n + margin - span) // strides[i] + 1
    if output:
        sizes = _transposed_sizes(call, sizes, list(map(max, strides, dilations)), *output)
    if bias is not None and bias.ndim != 1 and bias.size in bias.shape:
        bias = _core.reshape(bias, [-1])
    return _core.convolve(bool(output), x, weight, bias, strides, dilations, margins[::2], groups, not last, sizes)


@op
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Slides `weight`, of shape [filters, channels / groups, length], over `x`.

    `padding` is numbers, "VALID" for none, or "SAME" to keep size / stride, which also sets `dilation` to 1.
    """
    return _convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format)


@op
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Slides `weight`, of shape [filters, channels / groups, height, width], over `x`.

    `padding` is numbers, "VALID" for none, or "SAME" to keep size / stride, which also sets `dilation` to 1.
    """
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format)


@op
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Slides `weight`, of shape [filters, channels / groups, depth, height, width], over `x`.

    `padding` is numbers, "VALID" for none, or "SAME" to keep size / stride, which also sets `dilation` to 1.
    """
    return _convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format)


@op
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    groups: int = 1,
    dilation: Integers = 1,
    output_size: "Integers | None" = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv1d`, for a `weight` of shape [channels, filters / groups, length].

    With a stride, several sizes of the result fit: `output_padding` adds to the least, or `output_size` names one.
    """
    return _convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format, (output_padding, output_size))


@op
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    dilation: Integers = 1,
    groups: int = 1,
    output_size: "Integers | None" = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d`, for a `weight` of shape [channels, filters / groups, height, width].

    With a stride, several sizes of the result fit: `output_padding` adds to the least, or `output_size` names one.
    """
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format, (output_padding, output_size))


@op
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    groups: int = 1,
    dilation: Integers = 1,
    output_size: "Integers | None" = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv3d`, for a `weight` of shape [channels, filters / groups, depth, height, width].

    With a stride, several sizes of the result fit: `output_padding` adds to the least, or `output_size` names one.
    """
    return _convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format, (output_padding, output_size))
