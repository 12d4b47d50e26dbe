"""The calls that a program may hold, by name. Stored programs use these names, so one that is here stays.

| Name | Is |
| --- | --- |
| `matmul`, `nn.functional.conv2d` | A public function that is marked `@op`, by its path |
| `core.linear`, `core.add` | A function of the core, for code that calls it without one of those around it |
| `tensor.getitem`, `size.add` | What Python does to a tensor, or to numbers that come from sizes |

No other function can be reached through a name, so a stored program can only compute.
"""

import functools
import math
import operator
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from paddle_dist import _core
from paddle_dist.tensor import Tensor

_NAMESPACES = (
    "",
    "nn.functional",
    "linalg",
    "fft",
    "geometric",
    "signal",
    "text",
    "vision.ops",
    "incubate.nn.functional",
)
# They are marked `@op`, but hand memory to other libraries or take it from them.
_EXCHANGES = {"from_dlpack", "from_numpy", "to_dlpack", "tolist"}

_FUNCTIONS = """alignment_losses argsort as_strided assign attend attention attention_weights batch_moments batch_norm
batch_norm_by broadcast_to cast channels_to_first channels_to_last class_losses concat contiguous convolve cross_entropy
cut cut_evenly decay diagonal dropout empty expand eye filled filled_like flatten from_host from_plain full fused_swiglu
gamma_logs gather gather_add gather_dot gather_reduce generate group_norm head_losses linear log_softmax_at
masked_select matmul meshgrid nll_loss nonzero norm overwrite pad permute poisson_counts pool_boxes put ramp recur
reduce regroup reinterpret repeat_each reshape reshape_in_place reshape_loosely reversed rotary sample scan
scan_extremes scatter search set_items softmax sort split squeeze stack sum_squares sum_squares_each suppress swap_axes
take tile transfer transpose triangle unbind unfold unsqueeze unstack"""
CORE = frozenset((*_core.ROWS, *(f"{row}_" for row in _core.ROWS), *_FUNCTIONS.split()))

# Where these take the device among their arguments.
DEVICE_AT = {
    "empty": 2,
    "eye": 2,
    "filled": 4,
    "from_host": 2,
    "from_plain": 3,
    "full": 3,
    "generate": 3,
    "ramp": 5,
    "transfer": 1,
}


def draws(name: str, args: tuple[Any, ...]) -> bool:
    """Whether this call of the core is given a random seed, which a program would repeat on every run."""
    if name == "generate":
        return bool(args[0] != "position")
    return name in ("attend", "attention_weights") and any(isinstance(argument, tuple) for argument in args)


def _set_stop_gradient(x: Tensor, stop: bool) -> None:
    x.stop_gradient = stop


def _without_gradient(name: str, inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    """The results of a PyLayer's forward, whose backward a program does not hold."""

    def refuse(grads: object) -> NoReturn:
        raise RuntimeError(
            f"backward: the gradient of {name} is Python code, which a program does not hold. Stop gradients before "
            "it, or write it in ops, as `x + (y - x).detach()` passes a gradient straight through."
        )

    if not _core.is_grad_enabled() or all(x.stop_gradient for x in inputs):
        return outputs
    return _core.attach_function(name, refuse, inputs, [x.detach() for x in outputs], [])


class OtherPath(ValueError):
    """A comparison of sizes does not come out as it did when the program was traced."""


def _check(actual: object, traced: object, site: str) -> None:
    if actual != traced:
        raise OtherPath(
            f"this input takes another path through the model than the one that was traced: a test at {site} was "
            f"{traced} then, and is {actual} now. Save the model with these sizes fixed, or without that test."
        )


ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc")},
    "pow": lambda base, power: (base * 1.0) ** power,  # An integer's power could have any number of digits.
    "round": round,
}

_OTHERS: dict[str, Callable[..., Any]] = {
    "tensor.detach": _core.TensorBase.detach,
    "tensor.getitem": _core.TensorBase.__getitem__,
    "tensor.setitem": _core.TensorBase.__setitem__,
    "tensor.matmul": operator.matmul,
    "tensor.shape": operator.attrgetter("shape"),
    "tensor.set_stop_gradient": _set_stop_gradient,
    "tensor.tolist": _core.tolist,
    "tensor.item": _core.item,
    "tensor.without_gradient": _without_gradient,
    "size.check": _check,
    **{f"size.{name}": function for name, function in ARITHMETIC.items()},
}


def _public(path: str) -> Any:
    namespace, _, name = path.rpartition(".")
    if namespace not in _NAMESPACES or name.startswith("_") or name in _EXCHANGES:
        return None
    found = getattr(import_module(f"paddle_dist.{namespace}".rstrip(".")), name, None)
    inner = getattr(found, "__wrapped__", None)  # median settles a default, and then calls the function that is marked.
    return inner if isinstance(inner, _core.Forms) and getattr(inner, "__name__", "") == name else found


@functools.cache
def path_of(function: Any) -> str | None:
    """The name of a function that is marked `@op`, if it is public."""
    paths = (f"{namespace}.{function.__name__}".lstrip(".") for namespace in _NAMESPACES)
    return next((path for path in paths if _public(path) is function), None)


def function_named(name: str) -> Callable[..., Any]:
    if name in _OTHERS:
        return _OTHERS[name]
    if name.startswith("core.") and name[5:] in CORE:
        return getattr(_core, name[5:])  # type: ignore[no-any-return]
    if isinstance(function := _public(name), _core.Forms):
        return function
    raise ValueError(f"there is no operator named {name!r:.80}; a later release of paddle_dist may have it")
