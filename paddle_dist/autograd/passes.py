"""Starting a backward pass."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from paddle_dist import _core
from paddle_dist.device import runtime, watching
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.arguments import checked
from paddle_dist.tensor.drawing import draw_tape

Item = TypeVar("Item", bound=Tensor | None)


def _listed(value: Tensor | Iterable[Item]) -> list[Item]:
    return [value] if isinstance(value, Tensor) else list(value)  # type: ignore[list-item]


def _roots(
    outputs: list[Tensor], given: Tensor | Sequence[Tensor | None] | None
) -> tuple[list[Tensor], list[Tensor | None]]:
    """The outputs that do not stop gradients, and their weights."""
    weights: list[Tensor | None] = [None] * len(outputs) if given is None else _listed(given)
    if len(weights) != len(outputs):
        raise ValueError(f"backward: {len(outputs)} outputs were given {len(weights)} gradients")
    roots, kept = [], []
    for y, weight in zip(outputs, weights, strict=True):
        if not y.stop_gradient:
            roots.append(y._carrier)
            kept.append(None if weight is None else y._wrapping.carried(weight))
    return roots, kept


def _carriers(tensors: list[Tensor]) -> list[Tensor]:
    return [checked("grad", x)._carrier for x in tensors]


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Tensor.backward() for several tensors, in one pass. Some of them may stop gradients, but not all."""
    outputs: list[Tensor] = _listed(tensors)
    roots, weights = _roots(outputs, grad_tensors)
    if outputs and not roots:
        raise RuntimeError("backward: every output has stop_gradient=True, so no gradient would be computed")
    if dump_backward_graph_path is not None:
        draw_tape(roots, dump_backward_graph_path)
    if watching.watcher:
        watching.watcher.backward(roots, weights)
    _core.backward(roots, weights, retain_graph)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Iterable[Tensor] | None = None,
    *,
    dump_backward_graph_path: str | None = None,
) -> list[Tensor | None]:
    """The gradient of the outputs' sum for each input. No tensor's `grad` changes.

    With `create_graph`, the results can be differentiated again. An input that the outputs do not depend on is an
    error, or gives None with `allow_unused`. No gradient flows through `no_grad_vars`.
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; use backward()")
    if runtime.thread.static:
        return runtime.thread.static.gradients(outputs, inputs, grad_outputs, no_grad_vars)  # type: ignore[no-any-return]
    roots, weights = _roots(_listed(outputs), grad_outputs)
    if dump_backward_graph_path is not None:
        draw_tape(roots, dump_backward_graph_path)
    blocked: list[Tensor] = [] if no_grad_vars is None else _carriers(_listed(no_grad_vars))
    retain = create_graph if retain_graph is None else retain_graph
    sources: list[Tensor] = _listed(inputs)
    grads = _core.Backward(roots, weights, _carriers(sources), blocked, retain, create_graph, False).input_grads()
    for index, result in enumerate(grads):
        if result is None and not allow_unused:
            raise ValueError(
                f"grad: input {index} has stop_gradient=True, or the outputs do not depend on it; "
                "pass allow_unused=True to get None"
            )
        if result is not None:
            grads[index] = sources[index]._wrapping.around(result)
    return grads
