"""What every exporter does before it captures a model: finds its inputs, and puts it in the right mode."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from paddle_dist import _core
from paddle_dist.jit.function import Seen, StaticFunction
from paddle_dist.jit.input_spec import InputSpec
from paddle_dist.nn import Layer
from paddle_dist.nn.layer.members import Members
from paddle_dist.nn.layer.wrapper import unwrapped
from paddle_dist.program.capture import Input, capture
from paddle_dist.program.graph import Program, leaves
from paddle_dist.tensor import Tensor, to_tensor


def owner_of(function: Any) -> Layer | None:
    """The Layer that `function` is, or is a method of."""
    if isinstance(function, StaticFunction):
        return owner_of(function.dygraph_function) if function.class_instance is None else function.class_instance
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, Layer) else None


def known_specs(function: Any) -> Sequence[Any] | None:
    """What to_static was told of a function's inputs, or else has seen in its latest call."""
    function = function.forward if isinstance(function, Layer) else function
    static = getattr(function, "__func__", function)
    if not isinstance(static, StaticFunction):
        return None
    if static.input_spec is not None:
        return static.input_spec  # type: ignore[no-any-return]
    if (call := static.latest_call(static is not function)) is None:
        return None
    bound = inspect.signature(function).bind(*call[0], **call[1])
    bound.apply_defaults()
    if any(name in call[1] for name in bound.kwargs) or any(leaf is ... for leaf in leaves(call)):
        return None
    return bound.args


def _parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function.forward if isinstance(function, Layer) else function).parameters
    except ValueError:
        return []
    return [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]


def prepared(call: str, layer: Any, input_spec: Sequence[Any] | None) -> tuple[Callable[..., Any], list[Any]]:
    """What to capture, and its arguments, with an Input for each InputSpec, tensor or array of `input_spec`."""
    if not callable(layer) or isinstance(layer, type):
        raise TypeError(f"{call}: it takes a Layer or a function, not a {type(layer).__name__}.")
    function = unwrapped(layer) if isinstance(layer, Layer) else layer
    if (owner := owner_of(function)) is not None:
        for each in owner.sublayers(include_self=True):
            if type(each).state_dict is not Layer.state_dict and any(x._shape_only for x in each.parameters()):
                each.state_dict()  # A pretrained model reads its weights at this.
    if input_spec is None and (input_spec := known_specs(function)) is None:
        try:
            inspect.signature(function.forward if isinstance(function, Layer) else function).bind()
        except TypeError:
            raise ValueError(
                f"{call}: nothing tells what the inputs are; pass input_spec=[InputSpec([None, 784], 'float32'), ...]."
            ) from None
    if not isinstance(specs := input_spec if input_spec is not None else [], list | tuple):
        raise TypeError(f"{call}: input_spec must be a list with an entry for each argument, not {input_spec!r}.")
    given = [spec.name for spec in leaves(specs) if isinstance(spec, InputSpec) and spec.name]
    if len(taken := set(given)) < len(given):
        raise ValueError(f"{call}: two inputs have the same name, among {given}.")
    names = _parameter_names(function)
    return function, [_described(spec, names[at] if at < len(names) else "x", taken) for at, spec in enumerate(specs)]


def _described(spec: Any, name: str, taken: set[str]) -> Any:
    if isinstance(spec, dict):
        return {key: _described(item, str(key), taken) for key, item in spec.items()}
    if isinstance(spec, list | tuple):
        return getattr(spec, "_make", type(spec))([_described(item, name, taken) for item in spec])
    if not isinstance(spec, InputSpec | Tensor | np.ndarray | Seen):
        return spec
    if isinstance(spec, InputSpec) and spec.name:
        return Input(spec.name, spec.shape, spec.dtype)
    choices = (name, *(f"{name}_{number}" for number in range(1, len(taken) + 1)))
    taken.add(name := next(each for each in choices if each not in taken))
    if isinstance(spec, InputSpec | Seen):
        return Input(name, tuple(spec.shape), spec.dtype)
    example = spec if isinstance(spec, Tensor) else to_tensor(spec)
    return Input(name, tuple(example.shape), example.dtype, example)


@contextlib.contextmanager
def in_mode(function: Any, training: bool = False) -> Iterator[None]:
    """A block in which the Layer behind `function` is in that mode, and after which all its attributes are as before.

    A Layer that is in that mode already keeps the modes of its sublayers.
    """
    with attributes_kept(function):
        if (owner := owner_of(function)) is not None and owner.training != training:
            owner.train() if training else owner.eval()
        yield


@contextlib.contextmanager
def attributes_kept(function: Any) -> Iterator[None]:
    """A block after which the Layer behind `function`, and its sublayers, have the attributes that they had before."""
    before = [
        (vars(layer), {name: (each, _contents(each)) for name, each in vars(layer).items()})
        for layer in _layers_of(function)
    ]
    try:
        yield
    finally:
        for attributes, kept in before:
            for each, contents in kept.values():
                if contents is not None and _identities(each) != _identities(contents):
                    each.clear()
                    each.extend(contents) if isinstance(each, list) else each.update(contents)
            attributes.clear()
            attributes.update({name: each for name, (each, _) in kept.items()})
        _core.count_rearrangement()


def captured(
    function: Any, arguments: Sequence[Any], whole: Callable[[str], bool] = lambda name: True, training: bool = False
) -> list[Program]:
    """The programs of a Layer, one of its methods, or a function, in that mode. The Layer is left as it was."""
    held = [each for layer in _layers_of(function) for each in vars(layer).values()]
    with in_mode(function, training):
        return capture(function, arguments, whole, lambda: attributes_kept(function), held)


def _layers_of(function: Any) -> list[Layer]:
    return [] if (owner := owner_of(function)) is None else owner.sublayers(include_self=True)


def _contents(attribute: Any) -> Any:
    if isinstance(attribute, Members):
        return attribute.copy()
    return copy.copy(attribute) if type(attribute) in (list, dict, set) else None


def _identities(container: Any) -> list[int]:
    return [*map(id, container), *map(id, container.values() if hasattr(container, "values") else ())]
