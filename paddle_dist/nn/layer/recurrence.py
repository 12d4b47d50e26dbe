"""Running one cell over time: fused where it is one of ours, and otherwise a call for each step."""

from collections.abc import Sequence
from typing import Any

from paddle_dist import _core
from paddle_dist.nn.functional.spans import checked_up_to
from paddle_dist.nn.layer.cells import GRUCell, LSTMCell, SimpleRNNCell
from paddle_dist.tensor import Tensor, to_tensor
from paddle_dist.tensor.arguments import named
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.nesting import map_tensors, tensors_in

# By the cell's forward and its activations.
_KERNELS: dict[tuple[object, ...], str] = {
    (SimpleRNNCell.forward, _core.tanh): "tanh",
    (SimpleRNNCell.forward, _core.relu): "relu",
    (LSTMCell.forward, _core.sigmoid, _core.tanh): "lstm",
    (GRUCell.forward, _core.sigmoid, _core.tanh): "gru",
}


def swap_time(nest: Any) -> Any:
    return map_tensors(nest, lambda x: _core.swap_axes(x, 0, 1))


def choose_rows(chosen: Tensor, first: Any, second: Any) -> Any:
    """A nest like `second`, with first's values where `chosen`, which spans the tensors' leading axes, is true."""
    others = iter(tensors_in(first))
    return map_tensors(second, lambda x: _core.where(chosen[(..., *[None] * (x.ndim - chosen.ndim))], next(others), x))


def stack_steps(steps: Sequence[Any], axis: int) -> Any:
    columns = zip(*map(tensors_in, steps), strict=True)
    return map_tensors(steps[0], lambda _: _core.stack(next(columns), axis))


def checked_lengths(
    call: str, lengths: Tensor | Sequence[int] | None, inputs: Tensor, cut: bool = False
) -> Tensor | None:
    """As int64, on the device of the inputs, which have time first. With `cut`, a length may pass the last step."""
    if lengths is None:
        return None
    lengths = _core.transfer(lengths if isinstance(lengths, Tensor) else to_tensor(lengths), inputs._device)
    steps, batch = inputs.shape[:2]
    if lengths.shape not in ([batch], [batch, 1]):
        raise ValueError(f"{call}: sequence_length has shape {lengths.shape}, but [{batch}] is needed.")
    lengths = _core.minimum(lengths, steps) if cut else lengths
    return checked_up_to(call, f"sequence_length must lie from 0 to the {steps} steps", lengths.flatten(), steps)


def running(lengths: Tensor, steps: int) -> Tensor:
    """[time, batch]: whether a step is part of its sequence."""
    return positions(steps, lengths._device)[:, None] < lengths


def kernel_of(cell: Any) -> str | None:
    """The fused kernel that computes what calling the cell would, if there is one."""
    if not isinstance(cell, SimpleRNNCell | LSTMCell | GRUCell) or cell._forward_pre_hooks or "forward" in vars(cell):
        return None
    if isinstance(cell, SimpleRNNCell):
        return _KERNELS.get((type(cell).forward, cell._activation_fn))
    return _KERNELS.get((type(cell).forward, cell._gate_activation, cell._activation))


def run_stepwise(
    cell: Any, inputs: Any, states: Any, lengths: Tensor | None, reverse: bool, axis: int, kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """The outputs, stacked along `axis`, and the last states. The inputs have time first."""
    columns = [_core.unbind(x, 0) for x in tensors_in(inputs)]
    steps = len(columns[0])
    ended = None if lengths is None else _core.unbind(~running(lengths, steps), 0)
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1)
    outputs = []
    for time in reversed(range(steps)) if reverse else range(steps):
        now = iter([column[time] for column in columns])
        output, later = cell(map_tensors(inputs, lambda _, now=now: next(now)), states, **kwargs)  # type: ignore[misc]
        states = later if ended is None else choose_rows(ended[time], states, later)
        outputs.append(output)
    return stack_steps(outputs[::-1] if reverse else outputs, axis), states


def run_fused(
    call: str, kernel: str, cell: Any, inputs: Tensor, states: Any, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, Any]:
    """As run_stepwise, with time first throughout. Past its end, a sequence repeats its last output."""
    weight, dtype = cell.weight_ih, cell.weight_hh.dtype
    if inputs.ndim != 3 or inputs.shape[2] != weight.shape[1]:
        raise ValueError(f"{call}: the input has steps of shape {inputs.shape[1:]}, not [batch, {weight.shape[1]}].")
    if kernel == "gru" or cell.bias_ih is None or cell.bias_hh is None:
        products, bias = named(call, _core.linear, inputs, _core.swap_axes(weight, 0, 1), cell.bias_ih), cell.bias_hh
    else:
        products, bias = named(call, _core.matmul, inputs, weight, False, True), cell.bias_ih + cell.bias_hh
    if states is not None and len(tensors_in(states)) != (2 if kernel == "lstm" else 1):
        raise ValueError(f"{call}: the states must be {'a pair, (h, c)' if kernel == 'lstm' else 'one tensor'}.")
    h, c, *_ = *tensors_in(states), None, None
    projection = cell.weight_ho if kernel == "lstm" and cell.proj_size else None
    operands = products, cell.weight_hh, bias, projection, h, c
    # Rounding the state to 16 bits at every step would add up.
    wide = [x.astype("float32") if x is not None and x.dtype.itemsize == 2 else x for x in operands]
    outputs, c = named(call, _core.recur, kernel, reverse, *wide, lengths)
    if (projection := wide[3]) is not None:
        outputs = _core.matmul(outputs, projection)
    h = _core.cast(outputs[0 if reverse else -1], dtype)
    return outputs.astype(dtype), h if c is None else (h, c.astype(dtype))
