"""Generating sequences a step at a time, and beam search."""

from collections.abc import Callable
from typing import Any, NamedTuple

from paddle_dist import _core
from paddle_dist.nn.functional.sequence import gather_tree
from paddle_dist.nn.layer.recurrence import choose_rows, stack_steps
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.creation import positions
from paddle_dist.tensor.nesting import map_tensors, tensors_in

__all__ = ["BeamSearchDecoder", "dynamic_decode"]


class Decoder:
    """What dynamic_decode drives. Inputs, states and outputs are tensors, or nests of them."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        """The first inputs, the first states, and which sequences are finished already."""
        raise NotImplementedError(f"{type(self).__name__} defines no initialize().")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Tensor]:
        """One step's outputs, the next states, the next inputs, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} defines no step().")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> tuple[Any, Any]:
        """Optional: the final outputs and states, given the steps' outputs with time first."""
        raise NotImplementedError(f"{type(self).__name__} defines no finalize().")

    @property
    def tracks_own_finished(self) -> bool:
        """Whether step() may reorder sequences, so that one that was finished need not stay so."""
        return False


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences for each sample.

    `cell(inputs, states)` sees the beams as batch * beam rows; tile_beam_merge_with_batch shapes any other tensor that
    it needs. `embedding_fn` makes its inputs from ids, and `output_fn` logits from its outputs.
    """

    class OutputWrapper(NamedTuple):
        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    kinf = 1e9  # What a beam that cannot be loses of its log-probability.

    def __init__(
        self,
        cell: Callable[..., Any],
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Any] | None = None,
        output_fn: Callable[..., Any] | None = None,
    ) -> None:
        if beam_size < 1:
            raise ValueError(f"BeamSearchDecoder: beam_size={beam_size} must be 1 or more.")
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeats each row `beam_size` times."""
        return x.repeat_interleave(beam_size, 0)

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return _core.reshape(x, [len(x) // self.beam_size, self.beam_size, *x.shape[1:]])

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def _expand_to_beam_size(self, x: Tensor) -> Tensor:
        return self._split_batch_beams(self.tile_beam_merge_with_batch(x, self.beam_size))

    def _mask_probs(self, probs: Tensor, finished: Tensor) -> Tensor:
        """A finished beam goes on with the end token alone, at no cost."""
        only_end = (positions(probs.shape[-1], probs._device) != self.end_token).astype(probs.dtype) * -self.kinf
        return _core.where(finished[..., None], only_end, probs)

    def _gather(self, x: Tensor, indices: Tensor, batch_size: object = None) -> Tensor:
        """For each sample, the entries of its second axis that `indices` name."""
        return _core.take(x.flatten(0, 1), positions(len(x), x._device)[:, None] * x.shape[1] + indices, 0)

    def _embedded(self, ids: Tensor) -> Any:
        return ids if self.embedding_fn is None else self.embedding_fn(ids)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, StateWrapper, Tensor]:
        if not (states := tensors_in(initial_cell_states)):
            raise ValueError(
                "BeamSearchDecoder: it needs the cell's first states; pass them to dynamic_decode as inits."
            )
        self.batch_size, device = len(states[0]), states[0]._device
        self.start_token_tensor = _core.full([1], self.start_token, "int64", device)
        self.end_token_tensor = _core.full([1], self.end_token, "int64", device)
        shape = self.batch_size, self.beam_size
        lengths, finished = _core.full(shape, 0, "int64", device), _core.full(shape, False, "bool", device)
        # The beams start out alike, so only the first may count.
        log_probs = _core.cast((positions(self.beam_size, device) + lengths) > 0, "float32") * -self.kinf
        cell_states = map_tensors(initial_cell_states, self._expand_to_beam_size)
        first = self.StateWrapper(cell_states, log_probs, finished, lengths)
        return self._embedded(lengths + self.start_token), first, finished

    def _beam_search_step(
        self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: StateWrapper
    ) -> tuple[OutputWrapper, StateWrapper]:
        self.vocab_size = logits.shape[-1]
        if logits.ndim != 3 or not 0 <= self.end_token < self.vocab_size:
            raise ValueError(
                f"BeamSearchDecoder: the logits have shape {logits.shape}; they must be [batch, beam, words], with "
                f"end_token={self.end_token} among the words. Is output_fn missing?"
            )
        logits = logits.astype("float32") if logits.dtype.itemsize == 2 else logits
        step_log_probs = self._mask_probs(_core.softmax(logits, -1, True), beam_state.finished)
        scores, chosen = (step_log_probs + beam_state.log_probs[..., None]).flatten(1).topk(self.beam_size)
        parents, ids = chosen // self.vocab_size, chosen % self.vocab_size
        cell_states, finished, lengths = map_tensors(
            (next_cell_states, beam_state.finished, beam_state.lengths),
            lambda x: self._gather(x, parents, self.batch_size),
        )
        lengths = lengths + _core.cast(~finished, "int64")
        state = self.StateWrapper(cell_states, scores, finished | (ids == self.end_token), lengths)
        return self.OutputWrapper(scores, ids, parents), state

    def step(
        self, time: Tensor, inputs: Any, states: StateWrapper, **kwargs: Any
    ) -> tuple[OutputWrapper, StateWrapper, Any, Tensor]:
        merged = map_tensors((inputs, states.cell_states), self._merge_batch_beams)
        outputs, cell_states = map_tensors(self.cell(*merged, **kwargs), self._split_batch_beams)
        logits = outputs if self.output_fn is None else self.output_fn(outputs)
        output, state = self._beam_search_step(time, logits, cell_states, states)
        return output, state, self._embedded(output.predicted_ids), state.finished

    def finalize(self, outputs: OutputWrapper, final_states: Any, sequence_lengths: Tensor) -> tuple[Tensor, Any]:
        """The ids of each last beam's whole sequence, as [time, batch, beam]."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    @property
    def tracks_own_finished(self) -> bool:
        return True


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Steps `decoder` until every sequence is finished, or through step number `max_step_num`, counting from 0.

    It gives the stacked outputs, the last states and, with `return_length`, the lengths. With `impute_finished`, a
    finished sequence keeps its states. `kwargs` go to each step. `is_test` changes nothing: use no_grad to save memory.
    """
    inputs, states, finished = decoder.initialize(inits)
    lengths = _core.full(finished.shape, 0, "int64", finished._device)
    steps: list[Any] = []
    while not finished.all() and not (steps and max_step_num is not None and len(steps) > max_step_num):
        time = _core.full([1], len(steps), "int64", finished._device)
        output, next_states, inputs, next_finished = decoder.step(time, inputs, states, **kwargs)
        steps.append(output)
        if decoder.tracks_own_finished:
            states, finished, lengths = next_states, next_finished, getattr(next_states, "lengths", lengths)
        else:
            finished = finished | next_finished
            lengths = lengths + _core.cast(~finished, "int64")
            states = choose_rows(finished, states, next_states) if impute_finished else next_states
    if not steps:
        raise ValueError("dynamic_decode: there is nothing to decode: the batch is empty, or finished from the start.")
    outputs = stack_steps(steps, 0)
    if getattr(type(decoder), "finalize", Decoder.finalize) is not Decoder.finalize:
        outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_tensors(outputs, lambda x: _core.swap_axes(x, 0, 1))
    return (outputs, states, lengths) if return_length else (outputs, states)
