"""Translations of the rows of csrc/math/elementwise.def, and of arithmetic on sizes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from paddle_dist import _core
from paddle_dist.device.places import CPU
from paddle_dist.onnx import special
from paddle_dist.onnx.graph import BOOL, FLOAT32, FLOAT64, INT32, INT64, Edge, Graph
from paddle_dist.onnx.shapes import broadcast_to
from paddle_dist.onnx.sizes import Size, compare, negated
from paddle_dist.onnx.table import TRANSLATIONS, fixed, sizes_in, translates
from paddle_dist.program.graph import Value
from paddle_dist.program.operators import ARITHMETIC
from paddle_dist.tensor.dtypes import dtype as DType


def each(kind: str, x: Edge, *others: Any, **options: Any) -> Edge:
    return x.graph.each(kind, x, *others, **options)


def where(condition: Edge, x: Any, y: Any) -> Edge:
    return condition.graph.where(condition, x, y)


def _number(x: Edge) -> Any:
    """The value of a constant with no axes, and otherwise None."""
    return x.value.item() if x.value is not None and not x.ndim else None


def _isnan(x: Edge) -> Edge:
    return ~x.equals(x)


def _isinf(x: Edge) -> Edge:
    return each("Abs", x).equals(math.inf) if x.dtype.is_floating_point else _isnan(x)


def _signbit(x: Edge) -> Edge:
    return (x < 0) | (x.graph.each("Div", 1, x) < 0) if x.dtype.is_floating_point else x < 0


def _rounding(kind: str) -> Callable[[Edge], Edge]:
    return lambda x: each(kind, x) if x.dtype.is_floating_point else x


def _trunc(x: Edge) -> Edge:
    return where(x < 0, each("Ceil", x), each("Floor", x)) if x.dtype.is_floating_point else x


def _log1p(x: Edge) -> Edge:
    # The quotient undoes the rounding of 1 + x.
    whole = x + 1
    return where(whole.equals(1) | whole.equals(math.inf), x, each("Log", whole) * (x / (whole - 1)))


def _expm1(x: Edge) -> Edge:
    half = each("Tanh", x * 0.5)
    return where(each("Abs", x) < 0.5, half * 2 / (1 - half), each("Exp", x) - 1)


def _remainder(x: Edge, y: Edge) -> Edge:
    if not x.dtype.is_floating_point:
        return each("Mod", x, y)
    rest = each("Mod", x, y, fmod=1)
    return where(~rest.equals(0) & each("Xor", rest < 0, y < 0), rest + y, rest)


def _floor_divide(x: Edge, y: Edge) -> Edge:
    if not x.dtype.is_floating_point:
        return (x - _remainder(x, y)) / y
    quotient = x / y
    return where(_isinf(quotient), quotient, each("Round", (x - _remainder(x, y)) / y))


def _pow(x: Edge, y: Edge) -> Edge:
    return x * x if _number(y) == 2 and not x.dtype.is_floating_point else each("Pow", x, y)


def _hypot(x: Edge, y: Edge) -> Edge:
    a, b = each("Abs", x), each("Abs", y)
    large = each("Max", a, b)
    ratio = where(a.equals(b), 1, each("Min", a, b) / large)
    return large * each("Sqrt", ratio * ratio + 1)


def _copysign(x: Edge, y: Edge) -> Edge:
    return each("Abs", x) * where(_signbit(y), -1, x.graph.edge(1, x.dtype))


def _atan2(y: Edge, x: Edge) -> Edge:
    angle = each("Atan", where(y.equals(0) & x.equals(0), y, y / x))
    return where(_signbit(x), angle + _copysign(x.graph.edge(math.pi, x.dtype), y), angle)


def _tail(x: Edge) -> Edge:
    return each("Softplus", -each("Abs", x))


def _softplus(x: Edge, beta: Edge, threshold: Edge) -> Edge:
    # From 20 on, softplus(x) is x in float32.
    if _number(beta) == 1 and (_number(threshold) or 0) >= 20 and x.dtype is not FLOAT64:
        return each("Softplus", x)
    return where(x * beta > threshold, x, each("Softplus", x * beta) / beta)


def _clip(x: Edge, low: Any, high: Any) -> Edge:
    low, high = x.graph.edge(low, x.dtype), x.graph.edge(high, x.dtype)
    if (
        None not in (ends := [_number(low), _number(high)])
        and ends[0] <= ends[1]
        and (x.dtype is FLOAT32 or x.graph.opset >= 13)
    ):
        return each("Clip", x, low, high)
    return each("Min", each("Max", x, low), high)


def _hardsigmoid(x: Edge, slope: Edge, offset: Edge) -> Edge:
    if None in (_number(slope), _number(offset)) or x.dtype is FLOAT64:
        return _clip(x * slope + offset, 0, 1)
    return each("HardSigmoid", x, alpha=_number(slope), beta=_number(offset))


def _hardswish(x: Edge) -> Edge:
    if x.graph.opset >= 14 and x.dtype is not FLOAT64:
        return each("HardSwish", x)
    return x * _hardsigmoid(x, x.graph.edge(1 / 6, x.dtype), x.graph.edge(0.5, x.dtype))


def _leaky_relu(x: Edge, slope: Edge) -> Edge:
    if x.dtype is FLOAT64 or slope.ndim > x.ndim:
        return where(x < 0, x * slope, x)
    return each("PRelu", x, slope) if _number(slope) is None else each("LeakyRelu", x, alpha=_number(slope))


def _elu(x: Edge, alpha: Edge, scale: Edge) -> Edge:
    if _number(alpha) is None or not (gamma := _number(scale)) or x.dtype is FLOAT64:
        return where(x > 0, x * scale, _expm1(x) * alpha)
    return (
        each("Elu", x, alpha=_number(alpha))
        if gamma == 1
        else each("Selu", x, alpha=_number(alpha) / gamma, gamma=gamma)
    )


# The two are spelt as ONNX Runtime looks for them, to fuse them.
def _gelu(x: Edge) -> Edge:
    return each("Gelu", x) if x.graph.opset >= 20 else x * (each("Erf", x / math.sqrt(2)) + 1) * 0.5


def _gelu_tanh(x: Edge) -> Edge:
    if x.graph.opset >= 20:
        return each("Gelu", x, approximate="tanh")
    return x * 0.5 * (each("Tanh", (x + each("Pow", x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def _huber(x: Edge, y: Edge, delta: Edge) -> Edge:
    distance = each("Abs", x - y)
    near = each("Min", distance, delta)
    return near * (distance - near * 0.5)


def _bce_with_logits(x: Edge, y: Edge, weight: Edge) -> Edge:
    slope = where(x > 0, 1 - y, -weight * y)
    return where(slope.equals(0), 0, slope * x) + (1 - y + weight * y) * _tail(x)


def _bitwise(kind: str) -> Callable[..., Edge]:
    return lambda x, *others: each(kind if x.dtype is BOOL else f"Bitwise{kind}", x, *others)


def _shift(left: bool) -> Callable[[Edge, Edge], Edge]:
    def shifted(x: Edge, y: Edge) -> Edge:
        # In two halves, since 2 ** 63 is no int64.
        bits, result = where(y < 0, 64, each("Min", y.to(INT64), 64)), x.to(INT64)
        for half in bits / 2, bits - bits / 2:
            power = x.graph.each("Pow", 2, half.to(FLOAT64)).to(INT64)
            result = result * power if left else _floor_divide(result, power)
        return result

    return shifted


_PLAIN = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Neg Reciprocal Relu Sigmoid Sin Sinh Sqrt Tan Tanh"
# Their operands have the result's dtype.
ROWS: dict[str, Callable[..., Edge]] = {
    **{kind.lower(): functools.partial(each, kind) for kind in _PLAIN.split()},
    **{f"bitwise_{kind.lower()}": _bitwise(kind) for kind in ("And", "Or", "Xor", "Not")},
    "conj": lambda x: x,
    "square": lambda x: x * x,
    "sign": lambda x: each("Sign", x),
    "floor": _rounding("Floor"),
    "ceil": _rounding("Ceil"),
    "rint": _rounding("Round"),
    "trunc": _trunc,
    "frac": lambda x: x - _trunc(x),
    "rsqrt": lambda x: each("Reciprocal", each("Sqrt", x)),
    "expm1": _expm1,
    "log2": lambda x: each("Log", x) / math.log(2),
    "log10": lambda x: each("Log", x) / math.log(10),
    "log1p": _log1p,
    "logit": lambda x: each("Log", x / (1 - x)),
    "sinc": special.sinc,
    "lgamma": special.lgamma,
    "digamma": special.digamma,
    "silu": lambda x: x * each("Sigmoid", x),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "relu6": lambda x: _clip(x, 0, 6),
    "hardtanh": _clip,
    "hardswish": _hardswish,
    "hardsigmoid": _hardsigmoid,
    "leaky_relu": _leaky_relu,
    "prelu": _leaky_relu,
    "elu": _elu,
    "softplus": _softplus,
    "log_sigmoid": lambda x: -each("Softplus", -x),
    "mish": lambda x: x * each("Tanh", each("Softplus", x)),
    "softshrink": lambda x, y: x - each("Min", each("Max", x, -y), y),
    "glu": lambda x, y: x * each("Sigmoid", y),
    "swiglu": lambda x, y: x * each("Sigmoid", x) * y,
    "squared_error": lambda x, y: (x - y) * (x - y),
    "absolute_error": lambda x, y: each("Abs", x - y),
    "huber": _huber,
    "bce": lambda x, y: (y - 1) * each("Max", _log1p(-x), -100) - y * each("Max", each("Log", x), -100),
    "bce_with_logits": _bce_with_logits,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "trunc_divide": lambda x, y: _trunc(x / y),
    "remainder": _remainder,
    "pow": _pow,
    "hypot": _hypot,
    "maximum": lambda x, y: each("Max", x, y),
    "minimum": lambda x, y: each("Min", x, y),
    "fmax": lambda x, y: where((x < y) | _isnan(x), y, x),
    "fmin": lambda x, y: where((x > y) | _isnan(x), y, x),
    "copysign": _copysign,
    "heaviside": lambda x, y: where(x.equals(0), y, (x > 0).to(x.dtype)),
    "atan2": _atan2,
    "logaddexp": lambda x, y: each("Max", x, y) + _tail(where(x.equals(y), 0, x - y)),
    "muladd": lambda x, y, z: (x if _number(y) == 1 else x * y) if _number(z) == 0 else x * y + z,
    "clip": _clip,
    "lerp": lambda x, y, z: where(z < 0.5, x + z * (y - x), y - (1 - z) * (y - x)),
    "nan_to_num": lambda x, y, z: where(_isnan(x), y, where(_isinf(x), where(x > 0, z, -z), x)),
    "nan_to_zero": lambda x: where(_isnan(x), 0, x),
    "indicator": lambda x, y: x.equals(y).to(x.dtype),
    "shift_left": _shift(True),
    "shift_right": _shift(False),
}


def _or_equal(kind: str) -> Callable[[Edge, Edge], Edge]:
    def test(x: Edge, y: Edge) -> Edge:
        if x.graph.opset >= 12:
            return each(f"{kind}OrEqual", x, y, dtype=BOOL)
        return each(kind, x, y, dtype=BOOL) | x.equals(y)

    return test


# Their operands have a common dtype, and they give bool.
_TESTS: dict[str, Callable[..., Edge]] = {
    "isnan": _isnan,
    "isinf": _isinf,
    "isfinite": lambda x: ~(_isnan(x) | _isinf(x)),
    "signbit": _signbit,
    "equal": Edge.equals,
    "not_equal": lambda x, y: ~x.equals(y),
    "less_than": operator.lt,
    "less_equal": _or_equal("Less"),
    "greater_than": operator.gt,
    "greater_equal": _or_equal("Greater"),
}
_LOGIC = {f"logical_{kind.lower()}": _bitwise(kind) for kind in ("And", "Or", "Xor", "Not")}


def _promoted(g: Graph, operands: Any) -> DType:
    """The dtype in which the core compares these."""
    examples: list[Any] = []
    for x, given in zip(operands, (*g.node.args, *g.node.keywords.values()), strict=False):
        if isinstance(given, Value) and given.dtype:
            examples.append(_core.full([1] * x.ndim, 0, x.dtype, CPU))
        else:
            examples.append(0.0 if isinstance(x, Edge) else 0 if isinstance(x, Size) else x)
    dtype: DType = functools.reduce(_core.maximum, examples).dtype
    if all(isinstance(x, Edge) for x in operands) or dtype is FLOAT64:
        return dtype
    return FLOAT32 if dtype.is_floating_point else INT64  # A narrower dtype may not hold the number.


def _row(name: str, g: Graph, *operands: Any, out: Edge | None = None, **options: Any) -> Edge:
    alpha, rounding = options.pop("alpha", 1), options.pop("rounding_mode", None)
    options.pop("name", None)
    operands = (*operands, *(options[key] for key in sorted(options, key=lambda key: key not in ("x", "input"))))
    operands = tuple(x for x in operands if not (x is None or isinstance(x, str)))
    operands = tuple(g.constant(_core.from_host(x, None, CPU)) if hasattr(x, "__dlpack__") else x for x in operands)
    name = f"{rounding}_divide" if rounding else name
    if name in _LOGIC:
        return _LOGIC[name](*(g.edge(x, BOOL) for x in operands))
    if name in _TESTS:
        dtype = _promoted(g, operands)
        return _TESTS[name](*(g.edge(x, dtype) for x in operands))
    # As in the core, 16-bit floats meet numbers in float32. Single operators need no more than their own dtype.
    plain = all(isinstance(x, Edge) for x in operands) and name in _SINGLE
    dtype = g.dtype if plain or g.dtype.itemsize > 2 else FLOAT32 if g.dtype.is_floating_point else INT32
    dtype = INT64 if dtype is INT32 and any(isinstance(x, int) and abs(x) >= 2**31 for x in operands) else dtype
    dtype = BOOL if g.dtype is BOOL and name.startswith("bitwise") else dtype
    if name == "where":
        result = g.where(g.edge(operands[0], BOOL), g.edge(operands[1], g.dtype), g.edge(operands[2], g.dtype))
    else:
        edges = [g.edge(x, dtype) for x in operands]
        result = ROWS[name](*edges) if alpha == 1 else ROWS[name](edges[0], edges[1] * g.edge(alpha, dtype))
    return broadcast_to(g, result, out.shape) if out else result


_SINGLE = {*_PLAIN.lower().split(), "add", "subtract", "multiply", "divide", "maximum", "minimum"}
for _name in (*ROWS, *_TESTS, *_LOGIC, "where"):
    translates(f"core.{_name}", f"core.{_name}_")(functools.partial(_row, _name))

# Numbers. One that is dynamic is a Size if it is an integer, and otherwise an edge of float64 or bool.
_OF_FLOATS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "round": "rint", "eq": "equal", "ne": "not_equal", "lt": "less_than", "le": "less_equal",
    "gt": "greater_than", "ge": "greater_equal",
}  # fmt: skip


def _arithmetic(name: str, g: Graph, *operands: Any) -> Any:
    if not any(isinstance(x, Edge | Size) for x in operands):
        return ARITHMETIC[name](*operands)
    whole, row = all(isinstance(x, int | Size) for x in operands), _OF_FLOATS.get(name, name)
    if whole and row in _TESTS:
        return compare(name, *operands)
    if whole and name in ("add", "sub", "mul", "floordiv", "mod", "neg"):
        return ARITHMETIC[name](*operands)
    rounds = name in ("ceil", "floor", "trunc", "round")
    if whole and rounds:
        return operands[0]
    g.require(not rounds or len(operands) == 1, "round() with digits is taken of a dynamic number")
    result = (ROWS | _TESTS)[row](*(g.edge(x, FLOAT64) for x in operands))
    return sizes_in(result)[0] if rounds or (whole and name == "abs") else result


for _name in ARITHMETIC:
    TRANSLATIONS[f"size.{_name}"] = functools.partial(_arithmetic, _name)


@translates("size.check")
def _check(g: Graph, actual: Any, traced: Any, site: str) -> None:
    g.site, reason = site, "the sizes of these inputs take a path through the model that was not exported"
    if isinstance(actual, list):
        for pair in zip(actual, traced, strict=True):
            _check(g, *pair, site)
    elif isinstance(actual, Edge) and actual.dtype is BOOL:
        g.require(actual if traced else negated(actual), reason)
    elif actual == actual:  # A NaN in the state stays one.
        g.require(_arithmetic("eq", g, actual, traced), reason)


@translates("tensor.shape")
def _shape(g: Graph, x: Edge) -> list[Any]:
    return list(x.shape)


@translates("tensor.item", "tensor.tolist")
def _read(g: Graph, x: Edge) -> Any:
    single = not x.ndim or g.node.operator == "tensor.item"
    if x.value is not None:
        return x.value.item() if single else fixed(x)
    if single and not x.dtype.is_integer:
        return g.op("Reshape", x.to(BOOL if x.dtype is BOOL else FLOAT64), g.vector([]), shape=())
    g.require(x.dtype.is_integer and x.ndim < 2, "Python reads values here that follow a dynamic size")
    return sizes_in(x)[0] if single else sizes_in(x)
