"""Ops whose forward and backward a user writes."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, ClassVar

from paddle_dist import _core
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.layouts import Wrapping
from paddle_dist.tensor.nesting import map_tensors, tensors_in

# As in Paddle, a tensor inside a dict is a constant, for which backward returns nothing.
_NESTS = (list, tuple)


class PyLayerContext:
    """What a PyLayer's forward leaves for backward: tensors by save_for_backward, and all else as attributes."""

    _saved: Sequence[tuple[Wrapping | None, Any]] = ()  # A tensor's wrapping and its Saved, or None and any value.
    _held: Sequence[_core.Saved] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True
    _any_dtype = False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the PyLayer's forward set no attribute {name!r} on its context")

    def save_for_backward(self, *tensors: Any) -> None:
        """Keeps tensors for backward, which fails if one has been overwritten in between."""
        saved: list[tuple[Wrapping | None, Any]] = []
        held: list[_core.Saved] = []
        for x in tensors:
            if isinstance(x, Tensor):
                held.append(_core.Saved(x._carrier))
                saved.append((x._wrapping, held[-1]))
            else:
                saved.append((None, x))
        self._saved, self._held = saved, held

    def saved_tensor(self) -> tuple[Any, ...]:
        """What save_for_backward() was given."""
        return tuple([wrapping.around(x.get()) if wrapping else x for wrapping, x in self._saved])

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """saved_tensor(), under PyTorch's name."""
        return self.saved_tensor()

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Names outputs that get stop_gradient=True."""
        self._constant = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Names inputs that are returned unchanged. That is seen without being told, so it has no effect."""

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an output that was not used gives backward zeros, as by default, or None."""
        self._materialize = value

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """Whether backward gets gradients in the outputs' dtypes, as by default, or as later layers computed them."""
        self._any_dtype = not flag


def _flat_grads(returned: Any) -> list[Tensor | None]:
    if not isinstance(returned, _NESTS):
        return [returned]
    flat: list[Tensor | None] = []
    for item in returned:
        flat += _flat_grads(item) if isinstance(item, _NESTS) else (item,)
    return flat


def _replaced(result: Any, carriers: list[Tensor]) -> Any:
    """Forward's result, with these as the carriers of its tensors."""
    if isinstance(result, Tensor):
        return result._wrapping.around(carriers[0])
    return map_tensors(result, lambda x: x._wrapping.around(carriers.pop(0)), nests=_NESTS)


class _Backward:
    """Takes and gives flat lists of the carriers' gradients, as the tape has them. It holds no input or output."""

    __slots__ = "_context", "_counts", "_inputs", "_layer", "_outputs"

    def __init__(
        self, layer: "type[PyLayer]", context: PyLayerContext, inputs: list[Tensor], outputs: list[Tensor], result: Any
    ) -> None:
        self._layer, self._context = layer, context
        self._inputs = [x._wrapping for x in inputs]
        self._outputs = [(x._wrapping, x._carrier.shape, x.dtype, x._device) for x in outputs]
        # How many tensors each of backward's arguments holds; None for a single one.
        self._counts: list[int | None] = [None]
        if isinstance(result, _NESTS):
            counts = ((part, len(tensors_in(part, _NESTS))) for part in result)
            self._counts = [None if isinstance(part, Tensor) else count for part, count in counts if count]

    def __call__(self, grads: list[Tensor | None]) -> list[Tensor | None]:
        for at, (wrapping, shape, dtype, device) in enumerate(self._outputs):
            if (grad := grads[at]) is not None or self._context._materialize:
                grads[at] = wrapping.around(_core.full(shape, 0, dtype, device) if grad is None else grad)
        flat = iter(grads)
        arguments = [next(flat) if count is None else list(islice(flat, count)) for count in self._counts]
        returned = _flat_grads(self._layer.backward(self._context, *arguments))
        for at, wrapping in enumerate(self._inputs[: len(returned)]):
            if (grad := returned[at]) is not None:
                returned[at] = wrapping.carried(grad)
        return returned


class PyLayer:
    """Subclass it with two static methods, and call `apply`.

    `forward(ctx, *args)` runs with the tape off. `backward(ctx, *grads)` gets a gradient for each tensor that forward
    returned, and returns one, or None, for each tensor that forward was given. A list of tensors counts as one of them.
    """

    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs forward, and gives its results a history that ends in backward."""
        context, name = PyLayerContext(), cls.__name__
        given = tensors_in((*args, *kwargs.values()) if kwargs else args, _NESTS)
        inputs, versions, wanted = [], [], False
        for x in given:
            inputs.append(x := x._carrier)
            versions.append(x.inplace_version)
            wanted = wanted or not x.stop_gradient
        taping = _core.set_grad_enabled(False)
        try:
            result = cls.forward(context, *args, **kwargs)
        finally:
            _core.set_grad_enabled(taping)
        _core.set_interceptor(tracer := _core.set_interceptor(None))
        traced = tracer is not None and hasattr(tracer, "without_gradient") and not isinstance(result, dict)
        if not (traced or (taping and wanted)):
            return result
        if isinstance(result, dict):
            raise TypeError(f"{name}.forward: gradients cannot pass through a dict; return a tuple of tensors")
        returned = tensors_in(result, _NESTS)
        outputs = [x._carrier for x in returned]
        if traced:
            return _replaced(result, tracer.without_gradient(name, inputs, outputs))  # type: ignore[union-attr]

        overwritten = [x for x in inputs if x.inplace_version != versions.pop(0)]
        backward = _Backward(cls, context, given, returned, result)
        attached = _core.attach_function(
            name, backward, inputs, outputs, context._held, overwritten, context._any_dtype
        )
        if context._constant:
            constant, context._constant = set(map(id, context._constant)), ()
            attached = [y.detach() if id(x) in constant else y for x, y in zip(returned, attached, strict=True)]
        return _replaced(result, attached)
