"""The compiled core. Nothing here is public: the packages above give it Paddle's names and defaults.

A device is an integer: -1 is the CPU, and 0 and up are GPUs. Every function on tensors takes the single op path, so it
follows autocast, is differentiable, can be recorded and accepts shape-only tensors, unless it says otherwise.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeAlias, TypedDict, overload

# The guard makes type checkers read this file before those, as Python does.
if TYPE_CHECKING:
    from paddle_dist.tensor.dtypes import DTypeLike
    from paddle_dist.tensor.dtypes import dtype as DType
    from paddle_dist.tensor.tensor import ElementCount, Tensor

_Operand: TypeAlias = Tensor | complex
_Loose: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
_Receiver: TypeAlias = TensorBase | complex

def _unary(x: _Receiver, name: str | None = None, *, out: Tensor | None = None) -> Tensor: ...
def _binary(x: _Receiver, y: _Operand, name: str | None = None, *, out: Tensor | None = None) -> Tensor: ...
def _with_alpha(
    x: _Receiver, y: _Operand, name: str | None = None, *, alpha: complex = 1, out: Tensor | None = None
) -> Tensor: ...
def _with_rounding(
    x: _Receiver, y: _Operand, name: str | None = None, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor: ...
def _ternary(
    x: _Operand, y: _Operand, z: _Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor: ...
def _operator(x: Any, y: _Operand, /) -> Tensor: ...

ROWS: tuple[str, ...]  # The names of the rows, public or not.

# The rows of csrc/math/elementwise.def, and their in-place forms. Those in __all__ are public, and methods too.
# Written by scripts/stub_rows.
absolute_error = absolute_error_ = atan2 = atan2_ = bce = bce_ = bitwise_and = bitwise_and_ = _binary
bitwise_or = bitwise_or_ = bitwise_xor = bitwise_xor_ = copysign = copysign_ = equal = equal_ = _binary
floor_divide = floor_divide_ = fmax = fmax_ = fmin = fmin_ = gcd = gcd_ = glu = glu_ = _binary
greater_equal = greater_equal_ = greater_than = greater_than_ = heaviside = heaviside_ = hypot = _binary
hypot_ = indicator = indicator_ = lcm = lcm_ = leaky_relu = leaky_relu_ = less_equal = less_equal_ = _binary
less_than = less_than_ = logaddexp = logaddexp_ = logical_and = logical_and_ = logical_or = _binary
logical_or_ = logical_xor = logical_xor_ = maximum = maximum_ = minimum = minimum_ = multiply = _binary
multiply_ = not_equal = not_equal_ = polygamma = polygamma_ = pow = pow_ = prelu = prelu_ = _binary
remainder = remainder_ = shift_left = shift_left_ = shift_right = shift_right_ = softshrink = _binary
softshrink_ = squared_error = squared_error_ = swiglu = swiglu_ = trunc_divide = trunc_divide_ = _binary
bce_with_logits = bce_with_logits_ = clip = clip_ = elu = elu_ = hardsigmoid = hardsigmoid_ = _ternary
hardtanh = hardtanh_ = huber = huber_ = lerp = lerp_ = muladd = muladd_ = nan_to_num = nan_to_num_ = _ternary
softplus = softplus_ = where = where_ = _ternary
abs = abs_ = acos = acos_ = acosh = acosh_ = asin = asin_ = asinh = asinh_ = atan = atan_ = atanh = _unary
atanh_ = bitwise_not = bitwise_not_ = ceil = ceil_ = conj = conj_ = cos = cos_ = cosh = cosh_ = _unary
digamma = digamma_ = erf = erf_ = erfinv = erfinv_ = exp = exp_ = expm1 = expm1_ = floor = floor_ = _unary
frac = frac_ = gelu = gelu_ = gelu_tanh = gelu_tanh_ = hardswish = hardswish_ = i0 = i0_ = i0e = _unary
i0e_ = i1 = i1_ = i1e = i1e_ = isfinite = isfinite_ = isinf = isinf_ = isnan = isnan_ = lgamma = _unary
lgamma_ = log = log10 = log10_ = log1p = log1p_ = log2 = log2_ = log_ = log_sigmoid = log_sigmoid_ = _unary
logical_not = logical_not_ = logit = logit_ = mish = mish_ = nan_to_zero = nan_to_zero_ = neg = _unary
neg_ = reciprocal = reciprocal_ = relu = relu6 = relu6_ = relu_ = rint = rint_ = rsqrt = rsqrt_ = _unary
sigmoid = sigmoid_ = sign = sign_ = signbit = signbit_ = silu = silu_ = sin = sin_ = sinc = sinc_ = _unary
sinh = sinh_ = sqrt = sqrt_ = square = square_ = tan = tan_ = tanh = tanh_ = trigamma = trigamma_ = _unary
trunc = trunc_ = _unary
add = add_ = subtract = subtract_ = _with_alpha
divide = divide_ = _with_rounding
__all__ = [  # noqa: RUF022
    "acos", "acos_", "acosh", "acosh_", "add", "add_", "asin", "asin_", "asinh", "asinh_", "atan", "atan_", "atanh",
    "atanh_", "bitwise_and", "bitwise_and_", "bitwise_not", "bitwise_not_", "bitwise_or", "bitwise_or_", "bitwise_xor",
    "bitwise_xor_", "ceil", "ceil_", "conj", "copysign", "copysign_", "cos", "cos_", "cosh", "cosh_", "divide",
    "divide_", "equal", "erf", "erf_", "exp", "exp_", "expm1", "expm1_", "floor", "floor_", "floor_divide",
    "floor_divide_", "fmax", "fmin", "frac", "frac_", "gcd", "gcd_", "greater_equal", "greater_than", "heaviside",
    "hypot", "hypot_", "isfinite", "isinf", "isnan", "lcm", "lcm_", "less_equal", "less_than", "log", "log10", "log10_",
    "log1p", "log1p_", "log2", "log2_", "log_", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "maximum", "minimum", "multiply", "multiply_", "neg", "neg_", "not_equal", "pow", "pow_", "reciprocal",
    "reciprocal_", "remainder", "remainder_", "rsqrt", "rsqrt_", "sigmoid", "sigmoid_", "signbit", "sin", "sin_",
    "sinh", "sinh_", "sqrt", "sqrt_", "square", "square_", "subtract", "subtract_", "tan", "tan_", "tanh", "tanh_",
    "trunc", "trunc_",
]  # fmt: skip
# End of the rows.

class Size(list[int]):
    def numel(self) -> int: ...

class TensorBase:
    """The part of Tensor that is written in C++. The constructor shares `data`'s memory, and none of its history."""

    def __init__(self, data: Tensor) -> None: ...
    stop_gradient: bool
    grad: Tensor | None
    @property
    def shape(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> ElementCount: ...
    @property
    def offset(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def is_leaf(self) -> bool: ...
    @property
    def inplace_version(self) -> int: ...
    @property
    def _device(self) -> int: ...
    @property
    def _shape_only(self) -> bool: ...
    @property
    def _reordered(self) -> bool:
        """Whether its channels lie last in memory. Taking a view, or showing the memory, makes it row-major."""
    @property
    def _has_grad(self) -> bool:
        """Whether a gradient is held. After clear_grad() none is, although `grad` would read as zeros."""
    @property
    def _grad_is_cleared(self) -> bool:
        """Whether clear_grad() has left a gradient that reads as zeros."""

    @property
    def _precise_grad(self) -> Tensor | None:
        """As `grad`, but a 16-bit leaf's sum of several gradients is given as it is kept: in float32."""

    def detach(self) -> Tensor: ...
    def is_contiguous(self) -> bool: ...
    def clear_grad(self, set_to_zero: bool = True) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Tensor: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...
    def __neg__(self) -> Tensor: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
    def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
    __lt__ = __le__ = __gt__ = __ge__ = __matmul__ = __rmatmul__ = _operator
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _operator
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _operator
    __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = _operator
    def __invert__(self) -> Tensor: ...
    # Written by scripts/stub_rows.
    bitwise_and = bitwise_and_ = bitwise_or = bitwise_or_ = bitwise_xor = bitwise_xor_ = copysign = _binary
    copysign_ = equal = floor_divide = floor_divide_ = fmax = fmin = gcd = gcd_ = greater_equal = _binary
    greater_than = heaviside = hypot = hypot_ = lcm = lcm_ = less_equal = less_than = logaddexp = _binary
    logical_and = logical_or = logical_xor = maximum = minimum = multiply = multiply_ = not_equal = _binary
    pow = pow_ = remainder = remainder_ = _binary
    acos = acos_ = acosh = acosh_ = asin = asin_ = asinh = asinh_ = atan = atan_ = atanh = atanh_ = _unary
    bitwise_not = bitwise_not_ = ceil = ceil_ = conj = cos = cos_ = cosh = cosh_ = erf = erf_ = exp = _unary
    exp_ = expm1 = expm1_ = floor = floor_ = frac = frac_ = isfinite = isinf = isnan = log = log10 = _unary
    log10_ = log1p = log1p_ = log2 = log2_ = log_ = logical_not = neg = neg_ = reciprocal = _unary
    reciprocal_ = rsqrt = rsqrt_ = sigmoid = sigmoid_ = signbit = sin = sin_ = sinh = sinh_ = sqrt = _unary
    sqrt_ = square = square_ = tan = tan_ = tanh = tanh_ = trunc = trunc_ = _unary
    add = add_ = subtract = subtract_ = _with_alpha
    divide = divide_ = _with_rounding
    # End of the rows.

def number(value: Any, /) -> Any:
    """A one-element tensor or NumPy scalar as a Python number; anything else as it is."""

def integers(value: SupportsIndex | Iterable[SupportsIndex], /) -> list[int]:
    """One integer or several, any of which may be a tensor, as a new list."""

def axes_of(axis: SupportsIndex | Iterable[SupportsIndex] | None, /) -> list[int] | None:
    """As integers(). None, for all axes, is also what an empty list means."""

def axis_in(call: str, axis: SupportsIndex, ndim: int, /) -> int:
    """The axis, counted from the front."""

_Interceptor: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

class Forms:
    """Calls `function`, with keywords renamed by `aliases` and integers from position `spread`, if any, packed.

    If it is `fused`, a call with a large CPU tensor puts off its elementwise ops and reductions, and compiles them.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        aliases: dict[str, str],
        spread: int,
        variant: object = None,
        fused: bool = False,
        /,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _opened(self, *args: Any, **kwargs: Any) -> Any:
        """The call without the interceptor, which then sees the calls inside it."""

def register(
    tensor: type[Tensor],
    dtypes: Sequence[DType],
    to_dtype: Callable[[Any], DType],
    to_operand: Callable[[Any, Tensor | None], _Operand | None],
) -> None: ...

# Making tensors.
def empty(shape: Sequence[int], dtype: DTypeLike, device: int) -> Tensor: ...
def full(shape: Sequence[int], value: _Operand, dtype: DTypeLike, device: int) -> Tensor: ...
def filled(call: str, shape: _Loose, value: _Operand | None, dtype: DTypeLike, device: int) -> Tensor:
    """As full, or as empty without a value."""

def eye(shape: Sequence[SupportsIndex], dtype: DTypeLike, device: int) -> Tensor: ...
def filled_like(call: str, x: Tensor, value: _Operand | None) -> Tensor: ...
def ramp(count: int, start: float, step: float, last: float | None, dtype: DTypeLike, device: int) -> Tensor:
    """start + i * step, computed in float64 and rounded once. `last`, if given, is the last element."""

def generate(
    sequence: Literal["position", "uniform", "normal"],
    shape: Sequence[int],
    dtype: DTypeLike,
    device: int,
    seed: int = 0,
    stream: int = 0,
    scale: float = 1.0,
    shift: float = 0.0,
    first: int = 0,
    steps: Sequence[int] | None = None,
) -> Tensor:
    """Element i stands at position first + dot(i, steps) of the sequence, so a shard can be drawn without the whole."""

# Copies.
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Always a new, contiguous tensor."""

def contiguous(x: Tensor) -> Tensor: ...
def transfer(x: Tensor, device: int) -> Tensor:
    """`x` itself if it is there already."""

def assign(target: Tensor, value: _Operand) -> None:
    """Writes `value`, broadcast, cast and moved as needed, over the target's elements."""

def overwrite(target: Tensor, value: _Operand) -> None:
    """As assign, but a parameter, or a view of one, is written off the tape and not refused."""

def concat(parts: Sequence[Tensor], axis: int) -> Tensor: ...
def stack(parts: Sequence[Tensor], axis: int) -> Tensor: ...
def triangle(x: Tensor, diagonal: int, upper: bool) -> Tensor: ...
def take(x: Tensor, index: Tensor, axis: int, wrap: bool = True) -> Tensor:
    """`axis` is replaced by the index's axes. Without `wrap`, a negative index is out of range."""

def put(x: Tensor, index: Tensor, axis: int, values: Tensor, add: bool) -> Tensor:
    """A copy of `x` in which what take() would give is replaced by `values`, or has them added."""

# How an index picks. "vector": a 0-d or 1-d index replaces the axis. "rows": its last axis holds coordinates, from the
# axis on. The others pick along the axis from each index's own place: elsewhere the index may be shorter ("along"),
# or it broadcasts ("broadcast"), or both are matrices with the same rows and no index is negative ("samples").
# "updates" is "vector" on axis 0, with values that are not broadcast and may have spare rows.
_Form: TypeAlias = Literal["vector", "updates", "rows", "along", "broadcast", "samples"]
_Combine: TypeAlias = Literal["assign", "add", "multiply", "amax", "amin"]

def gather(call: str, form: _Form, x: Tensor, index: Tensor, axis: int | Tensor | None, /) -> Tensor: ...
def scatter(
    call: str, form: _Form, x: Tensor, index: Tensor, axis: int, values: _Operand, combine: _Combine, in_place: bool, /
) -> Tensor:
    """`x`, or a copy, in which what gather() would give is combined with `values`, which are broadcast and cast."""

def gather_reduce(
    call: str,
    x: Tensor,
    sources: Tensor | None,
    targets: Tensor,
    count: int,
    weights: Tensor | None,
    pooling: Literal["sum", "mean", "max", "min"],
    /,
) -> Tensor:
    """Pools x[sources[e]] * weights[e] into row targets[e] of `count`. Rows that no edge reaches are zero.

    Without `sources`, edge e reads row e. The shape of `weights` is [edges] and then some first axes of a row.
    """

def gather_dot(call: str, a: Tensor, a_rows: Tensor, b: Tensor, b_rows: Tensor, kept: int, /) -> Tensor:
    """a[a_rows] * b[b_rows], summed over all but the first `kept` axes of a row. The rows have one shape."""

def gather_add(call: str, a: Tensor, a_rows: Tensor, b: Tensor, b_rows: Tensor, /) -> Tensor: ...
def choose_edges(
    call: str, colptr: Tensor, edges: int, nodes: Tensor, size: int, weights: Tensor | None, seed: int, stream: int, /
) -> tuple[Tensor, Tensor]:
    """Up to `size` of each node's edges, or all for -1, and how many each has. This and the next two need the CPU."""

def renumber(call: str, nodes: Tensor, others: Tensor, /) -> tuple[Tensor, Tensor]:
    """`nodes` and then the new ones among `others`, in the order met; and the first place there of each of `others`."""

def run_owners(call: str, lengths: Tensor, total: int, period: int, dtype: DTypeLike, /) -> Tensor:
    """For each of `total` elements that lie in runs of these lengths, the number of its run modulo `period`."""

def masked_select(x: Tensor, mask: Tensor, /) -> Tensor: ...
def pick_ranked(
    call: str, x: Tensor, axis: object, kind: str, rank: int, count: int, /
) -> tuple[Tensor, Tensor] | None:
    """The values and indices that a Ranking of csrc/core/counting.h names: "given", "middle" or "middle_of_rest".

    The axis gets size `count`, or for 0 is dropped; a count of 2 is for the last axis. It gives None where the caller
    is to sort: on a GPU, in a trace, for a low rank, for an `x` that is empty or complex, and unless `axis` is an int.
    """

def tally(x: Tensor, count: int, bins: tuple[float, float, DTypeLike] | None, /) -> Tensor:
    """How often each number from 0 to below `count` occurs, on the CPU; or each bin of csrc/core/counting.h."""

def set_items(call: str, x: Tensor, key: object, values: _Operand, add: bool, /) -> None:
    """x[key] = values. With `add`, they are added, once for each time that an element is named."""

# Views.
def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """One size may be -1. It copies where the strides allow no view."""

def transpose(x: Tensor, axes: Sequence[int]) -> Tensor: ...
def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor: ...
def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]: ...
def unbind(x: Tensor, axis: int) -> list[Tensor]: ...
def same_storage(x: Tensor, y: Tensor) -> bool: ...
def cut(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    """As split, but the pieces are copies."""

def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """As unbind, but the pieces are copies."""

class AxisMap:
    """How `count` results follow from `size` elements along an axis. csrc/ops/axis_map.h describes the kinds."""

    def __init__(
        self,
        kind: str,
        size: int,
        count: int,
        span: int = 1,
        stride: int = 1,
        before: int = 0,
        dilation: int = 1,
        step: float = 1.0,
        shift: float = 0.0,
        gain: float = 1.0,
    ) -> None: ...

def resample(x: Tensor, channels_last: bool, maps: tuple[AxisMap, ...], transposed: bool) -> Tensor:
    """Applies a map, or its transpose, along each of an image's one to three axes of positions."""

def max_pool(x: Tensor, channels_last: bool, maps: tuple[AxisMap, ...], with_mask: bool) -> Any:
    """The largest value of each window; `with_mask`, paired with its int32 position in the image."""

def pool_boxes(
    call: str, x: Tensor, boxes: Tensor, counts: Tensor, bins: Sequence[int], scale: float, samples: int, aligned: bool
) -> Tensor:
    """`call` is "roi_align", "roi_pool" or "psroi_pool". Only the first reads `samples` and `aligned`."""

def suppress(boxes: Tensor, groups: Tensor, threshold: float, extra: float, shrink: float, limit: int) -> Tensor:
    """Which of the boxes [n, 4] greedy NMS keeps, taking them in their order, and at most `limit` of each group.

    `groups` is sorted. `extra` is added to lengths. Each box that is kept multiplies a threshold above 0.5 by `shrink`.
    """

def decay(boxes: Tensor, groups: Tensor, sigma: float, extra: float, gaussian: bool) -> Tensor:
    """The factors by which Matrix NMS lowers the scores of boxes that are given as for suppress()."""

def sample(x: Tensor, points: Tensor, coordinates: str, outside: str, nearest: bool) -> Tensor:
    """Interpolates [batch, channels, positions...] at [batch, places..., 2 or 3], giving [batch, channels, places...].

    A point's first coordinate is along the last axis. `coordinates` is "pixels", or says whether -1 and 1 are the
    outermost pixels' "centres" or "edges". `outside` is "zeros", "border" or "reflection".
    """

def pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: Tensor | complex) -> Tensor:
    """A copy with margins on each axis. A negative margin cuts elements off. A reordered `x` stays so."""

def regroup(x: Tensor, split: Sequence[int], axes: Sequence[int], shape: Sequence[int]) -> Tensor:
    """A copy of x.reshape(split).transpose(axes).reshape(shape), which first only splits axes, and then joins them."""

def channels_to_last(x: Tensor) -> Tensor:
    """A copy of [batch, channels, positions...] as [batch, positions..., channels]. A reordered `x` stays so."""

def channels_to_first(x: Tensor) -> Tensor:
    """The reverse copy, which is reordered."""

def diagonal(x: Tensor, offset: int, first_axis: int, second_axis: int) -> Tensor: ...
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor: ...
def reversed(call: str, x: Tensor, axes: Sequence[int]) -> Tensor: ...
def as_strided(call: str, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """`offset` is in bytes, from the start of the storage."""

# Paddle's calls of these names, or the common cases of them. `call` opens the errors.
def reshape_loosely(call: str, x: Tensor, shape: _Loose) -> Tensor: ...
def reshape_in_place(x: Tensor, shape: _Loose) -> None: ...
def permute(x: Tensor, axes: _Loose) -> Tensor: ...
def swap_axes(x: Tensor, a: int, b: int) -> Tensor: ...
def flatten(x: Tensor, first: int, last: int) -> Tensor: ...
def squeeze(x: Tensor, axes: _Loose | None) -> Tensor: ...
def unsqueeze(x: Tensor, axes: _Loose) -> Tensor: ...
def expand(call: str, x: Tensor, shape: _Loose) -> Tensor: ...
def tile(call: str, x: Tensor, counts: _Loose) -> Tensor: ...
def repeat_each(x: Tensor, count: int, axis: int) -> Tensor: ...
def meshgrid(vectors: Sequence[Tensor]) -> list[Tensor]: ...
def cut_evenly(call: str, x: Tensor, count: int, axis: int) -> list[Tensor]: ...
def become(call: str, x: Tensor, make: Callable[[], Tensor]) -> None:
    """Gives the object `x` the memory, shape, dtype and history of the new tensor that `make` returns."""

def reinterpret(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The same bytes as another dtype; the last axis grows or shrinks. Differentiable between real and complex."""

# Reductions and products.
def reduce(
    kind: Literal["sum", "mean", "prod", "max", "min", "argmax", "argmin", "norm"],
    x: Tensor,
    axes: Sequence[int] | None,
    keepdim: bool,
    dtype: DTypeLike | None = None,
) -> Tensor: ...
def scan(kind: Literal["sum", "prod", "logsumexp"], x: Tensor, axis: int | None, /) -> Tensor:
    """Running results along an axis, or over the flattened tensor. A sum of integers or bool is int64."""

def scan_extremes(x: Tensor, axis: int | None, largest: bool, /) -> list[Tensor]: ...
def sort(call: str, x: Tensor, axis: int, count: int | None, descending: bool, /) -> list[Tensor]:
    """The first `count` values in order, or all, and their indices. Ties keep their order, and NaN is the largest."""

def argsort(call: str, x: Tensor, axis: int, descending: bool, /) -> Tensor: ...
def search(sorted: Tensor, values: Tensor, right: bool, /) -> Tensor: ...
def nonzero(x: Tensor, /) -> Tensor:
    """It reads the values at once, so it cannot be recorded, and refuses a shape-only tensor."""

# Keys are int64 on the CPU, and count through a grid row by row. These read them at once, as nonzero() does.
def group_keys(keys: Tensor, total: int, /) -> tuple[Tensor, Tensor]:
    """The distinct keys in rising order, and each given key's place among them. It takes `total / 4` bytes."""

def find_keys(keys: Tensor, wanted: Tensor, total: int, /) -> Tensor:
    """Where each of `wanted`, which may be any integers, stands among `keys`, or -1. It takes `total / 4` bytes."""

def split_keys(keys: Tensor, sizes: Sequence[int], /) -> Tensor:
    """The coordinates, as [axes, keys]."""

def window_keys(coordinates: Sequence[Tensor], axes: Sequence[tuple[int, int, int, int, int]], /) -> Tensor:
    """See the function of this name in tensor/keys.py."""

def compress_keys(keys: Tensor, sizes: Sequence[int], /) -> tuple[Tensor, Tensor]:
    """CSR's crows and cols, from keys whose rows are in order."""

def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor: ...
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...
def convolve(
    transposed: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    groups: int,
    channels_first: bool,
    sizes: Sequence[int],
) -> Tensor:
    """`before` is the padding at the start of each axis of positions, and `sizes` are the result's along them."""

class Settled:
    """While this lives, and until the weight is written to, the CPU's convolutions lay it out only once."""

    def __init__(self, weight: Tensor, /) -> None: ...

# Fused layers.
def softmax(x: Tensor, axis: int, log: bool) -> Tensor: ...
def norm(x: Tensor, axes: int, weight: Tensor | None, bias: Tensor | None, epsilon: float, centre: bool) -> Tensor:
    """Layer norm over the last `axes` axes, or RMS norm without `centre`."""

def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    spans: Tensor | None,
    scale: float | None,
    causal: bool,
    dropout: tuple[float, int, int] | None,
    with_lse: bool,
) -> tuple[Tensor, Tensor]:
    """As attention(), and if asked the log of each query's sum of exponentials.

    `dropout` is a rate, a seed and a stream.
    `spans` are int32 [batch, key head, key, 4]: two ranges of queries that do not see that key.
    """

def attention_weights(
    q: Tensor,
    k: Tensor,
    mask: Tensor | None,
    spans: Tensor | None,
    scale: float | None,
    causal: bool,
    dropout: tuple[float, int, int] | None,
) -> Tensor:
    """The weights that attend() gives the values: [batch, head, query, key], in float32 or float64."""

def recur(
    cell: str,
    reverse: bool,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    state: Tensor | None,
    cell_state: Tensor | None,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """A recurrent layer's loop over time; see csrc/ops/sequence.h."""

_Activation: TypeAlias = Literal["relu", "relu6", "hardswish", "silu"]

def batch_moments(x: Tensor, first: bool, /) -> list[Tensor]:
    """Each channel's mean and biased variance. The channels are on axis 1 if `first`, and otherwise last."""

def batch_norm_by(
    x: Tensor,
    first: bool,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    residual: Tensor | None,
    activation: _Activation | None,
    /,
) -> Tensor:
    """Normalises by these statistics, adds `residual` and activates. Only relu or relu6 can follow a residual."""

def batch_norm(
    x: Tensor,
    first: bool,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    residual: Tensor | None,
    activation: _Activation | None,
    /,
) -> Tensor:
    """The same by the batch's statistics, which the running ones follow."""

def group_norm(
    x: Tensor,
    first: bool,
    groups: int | None,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    residual: Tensor | None,
    activation: _Activation | None,
    /,
) -> Tensor:
    """The same by the statistics of each sample's groups of channels. No `groups` gives instance norm."""

def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None, causal: bool) -> Tensor:
    """Operands are [batch, position, head, depth]. The mask is added to the scores, or is True where a key is seen."""

def cross_entropy(logits: Tensor, labels: Tensor, ignore: int, reduction: Literal["none", "sum", "mean"]) -> Tensor:
    """Classes are on the last axis, which the integer labels lack. The mean is over labels that are not ignored."""

def rotary(x: Tensor, sin: Tensor, cos: Tensor, neighbours: bool) -> Tensor:
    """Turns pairs along the last of four axes: two neighbours, or one element from each half."""

def fused_swiglu(gate: Tensor, up: Tensor | None) -> Tensor:
    """swiglu(), with one pass backward. Without `up`, the two are the halves of gate's last axis."""

def head_losses(x: Tensor, weight: Tensor, labels: Tensor, ignore: int) -> list[Tensor]:
    """Each row's cross-entropy of the logits `x @ weight.T`, and their log-sum-exp, in float32 or float64."""

def class_losses(logits: Tensor, labels: Tensor, axis: int, ignore: int) -> Tensor:
    """Each sample's cross-entropy, in float32 or float64, for classes along `axis`, which the labels lack."""

def nll_loss(logs: Tensor, labels: Tensor, ignore: int, reduction: str) -> Tensor:
    """As cross_entropy(), for log-probabilities whose classes lie along axis 1."""

def log_softmax_at(logits: Tensor, classes: Tensor, live: Tensor) -> Tensor:
    """The log-softmax of some classes of each row, in float32 or float64. Rows that are not `live` give zeros."""

def alignment_losses(
    kind: Literal["ctc", "rnnt"], scores: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, label_weight: float
) -> Tensor:
    """Each sample's negative log-likelihood over all alignments; see csrc/math/lattices.h."""

def viterbi(potentials: Tensor, moves: Tensor, lengths: Tensor, width: int, has_ends: bool) -> list[Tensor]:
    """Each sample's best score, and its tags as [samples, width]; see csrc/math/viterbi.h."""

def poisson_counts(mean: Tensor, key: Tensor) -> Tensor:
    """Poisson draws, in float64 and without a gradient. A mean that is not from 0 up to 2^62 gives NaN."""

def gamma_logs(concentration: Tensor, key: Tensor, fine: bool) -> Tensor:
    """The logarithms of gamma draws, in float64 and without a gradient. `key` is two uniform float64 numbers.

    With `fine`, the random numbers have float64's digits.
    """

def dropout(x: Tensor, key: Tensor, p: float, scale: float) -> Tensor:
    """x * scale, or 0 with probability p. `key` is two uniform float64 numbers, which settle the mask."""

# Optimizers. These are not differentiable, and take lists of mixed dtypes.
def update(
    rule: str,
    weights: Sequence[Tensor],
    grads: Sequence[Tensor],
    states: Sequence[Sequence[Tensor]],
    mirrors: Sequence[Tensor] | None,
    grad_scale: Tensor | None,
    numbers: Sequence[float],
) -> None:
    """One step of a rule of csrc/math/update.h, in place. `numbers` is an `optimizer.fused.Numbers`.

    `states` has a list for each state of the rule, in float32, or float64 for float64 weights. `mirrors` are 16-bit
    copies of float32 weights, which are written too. Gradients are first multiplied by `grad_scale`, which has one
    element, or one for each of them.
    """

def renewable_update(
    rule: str,
    weights: Sequence[Tensor],
    grads: Sequence[Tensor],
    states: Sequence[Sequence[Tensor]],
    mirrors: Sequence[Tensor] | None,
    grad_scale: Tensor | None,
    numbers: Sequence[float],
) -> Callable[[Sequence[float]], None]:
    """update(), which returns what gives it other numbers for the next run of its recording."""

def updates_asked() -> int:
    """How many update ops this thread has run or recorded."""

def updates_made() -> int:
    """How many it has run, each repeat included."""

def sum_squares_each(tensors: Sequence[Tensor]) -> Tensor:
    """A float64 element for each tensor. They are on one device."""

def sum_squares(tensors: Sequence[Tensor]) -> Tensor: ...

# The op path's modes, which belong to the calling thread. Each setter returns what it replaced.
def is_grad_enabled() -> bool: ...
def set_grad_enabled(enabled: bool) -> bool: ...
def set_shape_only(enabled: bool) -> bool:
    """While set, ops compute nothing and their results have no memory."""

class Autocast:
    """Ops named in `low` run in `dtype` and those in `high` in float32. With `rest_low`, all others are low too."""

    def __init__(self, dtype: DTypeLike, low: Sequence[str], high: Sequence[str], rest_low: bool) -> None: ...

def set_autocast(autocast: Autocast | None) -> Autocast | None: ...
def autocast_names() -> list[str]:
    """The ops that an Autocast can name: every elementwise row, reductions, matmul, linear and the fused layers."""

# Pipelines. csrc/ops/segment.h explains these.
class Segment:
    def __init__(self, index: int, runs: bool, held: bool, cross: Callable[[Tensor], object], /) -> None: ...

def set_segment(segment: Segment | None) -> Segment | None: ...
def segment_of(x: Tensor) -> int: ...
def place(x: Tensor, segment: int) -> None: ...
def rebind(x: Tensor, source: Tensor) -> None: ...

# Autograd.
def backward(outputs: Sequence[Tensor], grads: Sequence[Tensor | None], retain_graph: bool) -> None: ...

class Backward:
    """A backward pass in two parts: as far as `inputs` needs, and then, if wanted, to all other leaves."""

    def __init__(
        self,
        outputs: Sequence[Tensor],
        grads: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        blocked: Sequence[Tensor],
        retain_graph: bool,
        create_graph: bool,
        will_finish: bool,
    ) -> None: ...
    def input_grads(self) -> list[Tensor | None]: ...
    def finish(self) -> None: ...

def backward_id() -> int:
    """Tells apart this thread's outermost backward passes; 0 outside one. A pass that raises runs no callbacks."""

def after_backward(callback: Callable[[], object]) -> None:
    """Called from a hook: runs `callback` once, when the outermost backward pass has ended."""

class HookHandle:
    def remove(self) -> bool: ...

def add_grad_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle: ...
def add_accumulated_hook(leaf: Tensor, hook: Callable[[], object]) -> HookHandle:
    """Runs each time that a backward pass has added its whole gradient to the leaf's."""

def set_grad_buffer(leaf: Tensor, buffer: Tensor | None) -> None:
    """From now on the leaf's gradient lives in `buffer`, which has its shape, and its dtype or (if 16-bit) float32.

    The first gradient after clear_grad() overwrites the buffer, and later ones are added to it. Assigning to `grad`
    copies into it; assigning the buffer itself just declares its contents to be the gradient.
    """

def retain_grads(x: Tensor) -> None: ...

class GradNode:
    def name(self) -> str: ...
    def node_ptr(self) -> int: ...
    @property
    def next_functions(self) -> list[GradNode | None]: ...

def node_of(x: Tensor) -> GradNode | None: ...
def leaf_id(x: Tensor) -> int: ...
def leaves_behind(x: Tensor, through_functions: bool) -> tuple[list[int], list[str]]:
    """The leaf_id of each leaf that x's gradient reaches, and the attached functions at which the search stopped."""

class Saved:
    """A tensor kept for backward. Reading it fails if it has been overwritten since."""

    def __init__(self, x: Tensor) -> None: ...
    def get(self) -> Tensor: ...

def attach_function(
    name: str,
    backward: Callable[[list[Tensor | None]], Sequence[Tensor | None]],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    saved: Sequence[Saved],
    overwritten: Sequence[Tensor] = (),
    any_dtype: bool = False,
) -> list[Tensor]:
    """The outputs, with `backward` as their history. `overwritten` are the inputs that forward changed in place.

    With `any_dtype`, gradients reach `backward` as they were computed, and are not cast to the outputs' dtypes.
    """

class SavedHooks:
    def __init__(self, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None: ...

def set_saved_hooks(hooks: SavedHooks | None) -> SavedHooks | None: ...

# Graphs.
class Graph:
    """Within `with`, this thread's ops are only recorded. They run as one plan when a value is needed, or at run()."""

    def __init__(self, repeated: bool = False) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...
    def pending(self) -> list[str]:
        """The names of the ops that have not run."""

    def planned(self) -> list[str]:
        """The names of the steps that they would run as now."""

    def repeater(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Repeater | str:
        """For a `repeated` graph that has ended and not run: a way to run it again, or why there is none."""

    def run(self) -> None: ...

class Repeater:
    def fits(self) -> bool:
        """Whether the tensors and gradients that it was recorded on are still there."""

    def run(self, shifts: Sequence[int]) -> list[Tensor]:
        """New results. Each of the three series of random draws is that many draws further on."""

SPAN_KINDS: list[str]

def open_ledger() -> None: ...
def close_ledger() -> tuple[list[str], bytes, bytes, bytes]:
    """The forms, entries, accounts and reads of csrc/ops/ledger.h."""

def ledger_time() -> int: ...
def ledger_account(x: Tensor, learnt: bool, /) -> int: ...
def start_trace(gpu: bool, shapes: bool, memory: bool, max_bytes: int, /) -> None: ...
def stop_trace() -> tuple[bytes, list[bytes], int, int, bool]:
    """The events and texts of csrc/core/trace.h, the trace's start and end, and whether it ended for lack of room."""

def traces_gpu() -> bool: ...
def begin_span(kind: str, name: str, detail: str = "", track: str = "") -> int:
    """What end_span() takes, which is 0 unless a profiler is recording. The track is by default the thread's."""

def begin_gpu_span(gpu: int, stream: int, kind: str, name: str, detail: str, track: str, nbytes: int, /) -> int:
    """The same for the work that is queued on a CUstream."""

def end_span(span: int, /) -> None: ...
def watch_conversions(kind: type, hook: Callable[[type, tuple[Any, ...]], Any], /) -> None:
    """From now on `hook(int, args)` answers for int(), float() and range(), unless it gives NotImplemented.

    It is asked if an argument is a `kind`, or a tensor on a thread that is intercepted. Later calls change nothing.
    """

def set_interceptor(interceptor: _Interceptor | None, /) -> _Interceptor | None:
    """Hands this thread's calls on tensors to `interceptor(what, args, keywords)`, and gives the one before.

    `what` is a Forms, the name of a function of this module, or one of program/operators.py's names for an operator or
    an attribute. Nothing is intercepted while the interceptor runs. An op that comes another way is told as "escaped".
    """

def is_recording() -> bool: ...
def run_recorded() -> None:
    """Runs the ops that this thread has put off."""

def set_least_compiled(elements: int, /) -> int:
    """Sets how many elements a CPU recording's ops must use on average to be compiled, and returns the old number."""

def plan_counts() -> dict[str, int]:
    """How many plans are "cached", and how often one was "compiled" or "reused"."""

def graph_counts(device: int) -> dict[str, int]:
    """How many CUDA graphs were "captured", "refused" and "launched", and how many of their kernels "updated"."""

def repeatable_modes() -> tuple[bool, Autocast | None, bool, bool] | None:
    """This thread's grad mode and autocast and the flags that plans depend on, or None under any other mode."""

def tape_is_spent(x: Tensor, /) -> bool:
    """Whether an earlier backward pass has freed something that one from `x` would need."""

def rearrangements() -> int:
    """Counts the changes to models that are not ops. What was recorded before one cannot be repeated after it."""

def count_rearrangement() -> None: ...
def host_call(name: str, call: Callable[[], object], reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
    """Runs `call` now, or appends it to the recording. It is skipped if a tensor is shape-only.

    When it runs, the tensors have memory, ops run at once, and neither the tape nor autocast is on.
    """

lane_rows: int

def factorize(
    call: str, kind: str, inputs: Sequence[Tensor], blanks: Sequence[tuple[Sequence[int], DTypeLike]], reason: str, /
) -> list[Tensor]:
    """A kernel of csrc/core/factors.h, on the CPU and off the tape. If it fails, the error gives `reason`."""

def short_fourier(call: str, kind: str, x: Tensor, axis: int, n: int, scale: float, /) -> Tensor:
    """SciPy's "fftn", "ifftn", "rfftn" or "irfftn" along one axis, as a matrix product on the CPU, times `scale`."""

def library_call(
    call: str,
    run: Callable[[list[Any], list[Any]], object],
    inputs: Sequence[Tensor],
    blanks: Sequence[tuple[Sequence[int], DTypeLike]],
    history: Callable[[list[Tensor], list[Tensor]], list[Tensor]] | None,
    /,
) -> list[Tensor]:
    """New tensors of these shapes and dtypes, which the host call `run(inputs, results)` fills unless all are empty.

    It gets NumPy's views of their memory on the CPU, and contiguous tensors on a GPU; 16-bit floats are float32 there.
    If an input needs a gradient, `history(inputs, results)` gives the results theirs, before they are rounded.
    """

# Memory.
def data_ptr(x: Tensor) -> int:
    """The address of the first element. On a GPU, its values are ordered on stream(device)."""

def exposed_data_ptr(x: Tensor) -> int:
    """data_ptr(), for a caller who may write there at any later time."""

def set_data(x: Tensor, data: Tensor) -> None:
    """Makes the leaf `x` show `data`'s memory, shape, dtype and device. It keeps its hooks."""

def release_storage(x: Tensor) -> None: ...
def fill_storage(x: Tensor) -> None: ...
def set_refiller(tensors: Sequence[Tensor], tag: int, call: Callable[[list[int]], object]) -> None:
    """From now on, an op that finds one of these storages released has `call` fill it, and goes on.

    `call` runs as a host call does. It gets the tags of all the op's storages, and must release none of those.
    """

def drop_refiller(x: Tensor) -> None: ...
def has_refiller(x: Tensor) -> bool: ...
def refill(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Fills each target's storage if need be, and copies its source into it, at once. This counts as no write."""

def count_write(x: Tensor) -> None:
    """Marks `x` as overwritten, whether or not it has memory just now."""

def prefetch(x: Tensor, device: int) -> Tensor:
    """A copy of a CPU tensor, made beside the kernels queued after it. Use or drop it only after await_prefetch."""

def await_prefetch(device: int) -> None:
    """Makes later kernels wait for the prefetches so far. The host does not wait."""

def from_host(array: Any, dtype: DTypeLike | None, device: int) -> Tensor:
    """A copy of a DLPack exporter's values."""

def read(x: Tensor, address: int) -> None:
    """Copies the values, contiguously, to host memory."""

def read_into(x: Tensor, array: Any) -> None:
    """The same, to a contiguous array of as many bytes."""

def from_plain(data: Any, dtype: DTypeLike | None, float_dtype: DType, device: int) -> Tensor | None:
    """A copy of a Python number, of nested lists of those, or of a plain NumPy array. None for all else."""

def item(x: Tensor) -> Any: ...
def tolist(x: Tensor) -> Any: ...
def register_count(type: Callable[[list[int]], int]) -> None: ...
def to_dlpack(x: Tensor, versioned: bool, stream: int | None) -> Any: ...
def from_dlpack(capsule: Any) -> Tensor: ...

# Devices.
class _CudaInfo(TypedDict):
    cuda: str | None
    cudnn: str | None
    archs: list[int]

class GpuEvent:
    def __init__(self, device: int, stream: int, timed: bool) -> None: ...
    def reached(self) -> bool: ...
    def wait(self) -> None: ...
    def hold_back(self, stream: int) -> None: ...
    def milliseconds_until(self, end: GpuEvent) -> float: ...

def gpu_properties(index: int) -> tuple[str, int, int, int, int]: ...
def set_check_finite(enabled: bool) -> None: ...
def gpu_count() -> int: ...
def cuda_info() -> _CudaInfo: ...
def cpu_instruction_set() -> str: ...
def cpu_threads() -> int: ...
def set_cpu_threads(count: int) -> None: ...
def set_deterministic(enabled: bool) -> bool: ...
def stream(device: int) -> int: ...
def synchronize(device: int) -> None: ...
def memory_stats(device: int) -> dict[str, int]: ...
def reset_peak_memory(device: int) -> None: ...
def empty_cache(device: int) -> None: ...

_Span: TypeAlias = tuple[int, int]

class comm:
    """The submodule behind paddle_dist.collectives. csrc/comm/engine.h explains it."""

    BYSTANDER_STATUS: int

    class CollectiveError(RuntimeError): ...
    class MismatchError(CollectiveError): ...
    class DeadlockError(CollectiveError): ...
    class CollectiveTimeoutError(CollectiveError): ...
    class RankLostError(CollectiveError): ...

    @staticmethod
    def set_package_folder(folder: str) -> None:
        """Errors give a call's innermost source line outside this folder."""

    @staticmethod
    def abort_job_on_failure(pmi: int, greeted: bool) -> None: ...
    @staticmethod
    def abort_job(status: int) -> None: ...
    @staticmethod
    def end_process(message: str, status: int) -> None: ...

    class Alarm:
        def __init__(self, seconds: float, message: str, status: int, /) -> None: ...

    class Mailbox:
        @overload
        def __init__(self, slots: int, chunk: int, token: int, /) -> None: ...
        @overload
        def __init__(self, path: str, slots: int, chunk: int, token: int, /) -> None: ...
        def path(self) -> str: ...

    class MpiHandles:
        def __init__(self, module: str, handle_size: int, communicator: int, byte: int, any_source: int, /) -> None: ...

    class Route:
        def __init__(
            self,
            group: int,
            source: int,
            to: int,
            members: Sequence[int],
            name: str,
            absence: str,
            timeout: float,
            aside: bool,
            /,
        ) -> None: ...

    class Work:
        def wait(self) -> bool: ...
        def is_completed(self) -> bool: ...
        def follow(self) -> bool:
            """Waits with no deadline, and tells whether the call succeeded."""

        def describe(self) -> str: ...
        def guard(self) -> None: ...
        def release(self) -> None: ...

    class Engine:
        @overload
        def __init__(self) -> None: ...
        @overload
        def __init__(
            self,
            rank: int,
            size: int,
            chunk: int,
            crowded: bool,
            first_on_node: int,
            mailbox: comm.Mailbox,
            neighbours: dict[int, comm.Mailbox],
            mpi: comm.MpiHandles,
            /,
        ) -> None: ...
        def start(
            self,
            route: comm.Route,
            signature: str,
            sends: Sequence[_Span],
            receives: Sequence[_Span],
            reduction: tuple[_Span, str, int, Sequence[bool], Sequence[bool]] | None,
            offers: Sequence[str],
            expectations: Sequence[str],
            owners: object,
            wait: bool,
            /,
        ) -> comm.Work: ...
        def close(self, group: int, reason: str, /) -> None: ...
        def read(self, ranks: Sequence[int], topic: int, patience: float, /) -> dict[int, comm.Reading]: ...

    @staticmethod
    def put_up(topic: int, bulletin: bytes, /) -> None: ...

    class Reading:
        bulletin: bytes
        stuck_on: list[int]
        asked: int
        received: int
        clock: int

    class Departure:
        """Leaves the job when the process exits, or when it is called with an exit status."""

        def __init__(self, engine: comm.Engine, mpi: comm.MpiHandles | None, /) -> None: ...
        bystander: bool
        def __call__(self, status: int, /) -> None: ...
