"""The other ways in which Paddle lets a function be called: other keywords, spread lists, and in place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from paddle_dist import _core
from paddle_dist.tensor.arguments import is_tensor, written_over

if TYPE_CHECKING:
    from paddle_dist.tensor.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# PyTorch's names for Paddle's parameters, which Paddle takes too.
_USUAL = {"x": "input", "y": "other", "axis": "dim", "axes": "dim", "shape": "size"}


@overload
def op(function: Function, /) -> Function: ...
@overload
def op(
    *, spread: str | None = None, variant: object = None, fused: bool = False, **aliases: str
) -> Callable[[Function], Function]: ...
def op(
    function: Any = None, /, *, spread: str | None = None, variant: object = None, fused: bool = False, **aliases: str
) -> Any:
    """Marks a public function on tensors, which then takes `input`, `other`, `dim` and `size` as keywords too.

    `aliases` adds more, as in `exponent="y"`. The parameter named by `spread`, a list of integers, may be given as
    several arguments, as in `zeros(2, 3)`. A call with an axis for its second argument goes to `variant`, if any.
    If it is `fused` and given a large CPU tensor, its elementwise steps and sums are compiled into few passes.
    """
    if function is None:
        return functools.partial(op, spread=spread, variant=variant, fused=fused, **aliases)
    code = getattr(function, "__wrapped__", function).__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    aliases = {_USUAL[name]: name for name in names if name in _USUAL and _USUAL[name] not in names} | aliases
    forms = _core.Forms(function, aliases, names.index(spread) if spread else -1, variant, fused)
    return functools.update_wrapper(forms, function)


def in_place(function: Function) -> Function:
    """The form of `function` that writes the result over its first argument, which keeps its shape and dtype."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        given = (*args, *kwargs.values())
        x = args[0] if args else next((kwargs[key] for key in ("input", "arr", "x") if key in kwargs), None)
        if not is_tensor(x) or kwargs.get("out") is not None:
            raise TypeError(f"{name}: it writes over its first argument, which must be a Tensor, and takes no `out`")
        if _core.is_grad_enabled() and any(is_tensor(each) and not each.stop_gradient for each in given):
            # Backward may need the old values.
            old = _core.cast(x, x.dtype)
            args = tuple(old if each is x else each for each in args)
            kwargs = {key: old if each is x else each for key, each in kwargs.items()}
        return written_over(name, function(*args, **kwargs), x)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"As {function.__name__}(), but the result is written over the first argument, which is returned."
    return cast(Function, call)
