"""Makes of a function programs that hold for all sizes of its dynamic dimensions, or refuses it."""

import builtins
import contextlib
import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle_dist import _core
from paddle_dist.autograd import enable_grad, no_grad
from paddle_dist.program import chance, trials
from paddle_dist.program.graph import Program, leaves, rebuilt
from paddle_dist.program.matching import matched
from paddle_dist.program.operators import OtherPath
from paddle_dist.program.sizes import ComputedInt
from paddle_dist.program.tracing import TraceError, Tracer, intercepting
from paddle_dist.program.trials import Groups, Scale, Sizes
from paddle_dist.tensor import Tensor, philox, to_tensor
from paddle_dist.tensor.creation import empty, shape_only
from paddle_dist.tensor.dtypes import dtype as DType

Block = Callable[[], contextlib.AbstractContextManager[None]]

_FAR = 2048
_AFFORDABLE = 256  # Up to this size, a function that needs its inputs' values is given some.
_MOST_ELEMENTS = 1 << 20  # Of inputs that have values, at sizes that few functions need.


@dataclass(frozen=True, eq=False)
class Input:
    """What a program is given. A size of -1 is dynamic. `example` serves if made-up values would not."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    example: Tensor | None = None


def capture(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    whole: Callable[[str], bool] = lambda name: True,
    aside: Block = contextlib.nullcontext,
    held: Iterable[object] = (),
) -> list[Program]:
    """The programs of `function(*arguments)`, one for each path that it was seen to take as sizes change.

    Their inputs are the Inputs among the arguments, in order. Each checks that it is the one for its inputs. The
    function is called several times; tensors that it writes to, and the random state, are put back after each.
    `whole` is the Tracer's. `aside` makes a block after which the function's caches are as before it. `held` has
    objects that it reaches, other than by its globals and its closure, among which may be random generators.
    """
    job = _Job(function, arguments, whole, aside)
    generators = chance.Generators([*held, *job.named()])
    for groups, scale in job.sizes_that_run():
        runs = [trials.sizes(groups, run, scale) for run in range(3)]
        # Two calls in a row show what Python carries from one to the next.
        states = generators.states()
        with aside():
            alike = [job.trace(runs[0]), job.trace(runs[0])]
        if drawn := generators.moved_since(states):
            job.rule_out_chance(alike, runs[0], drawn)
        programs = job.programs(alike)
        if not groups:
            return programs
        if len(tracers := alike[:1] + job.those_that_run(runs[1:])) > 1:
            break
    examples = {
        (at, axis): example.shape[axis] for at, axis in groups if (example := job.inputs[at].example) is not None
    }
    tracers += job.those_that_run([runs[0] | examples] if examples else [])
    if not (tracers[0].escaped or any(node.operator == "size.check" for node in tracers[0].program.nodes)):
        return job.programs(tracers)
    # A threshold on a size shows only far from these. The large inputs have no values, and so cost nothing.
    ones = [{group} for group in set(groups.values())] + [set(groups.values())]
    for hint in (1, *trials.hints(tracers)):
        tried = [{at: hint if groups[at] in one else run[at] for at in run} for one in ones for run in runs[:2]]
        found = job.those_that_run(tried, blank=hint > 1)
        tracers += found or job.those_that_run(tried if 1 < hint <= _AFFORDABLE else [])
    tracers += job.those_that_run(({each: size + _FAR for each, size in run.items()} for run in runs[:2]), True)
    for sizes in _distinct(each for each in trials.corners(groups, scale, tracers) if each not in runs):
        affordable = [sizes] if job.is_small(sizes) and max(sizes.values()) <= _AFFORDABLE else []
        with contextlib.suppress(TraceError):  # The other paths serve without this one, and their checks keep it out.
            tracers += job.those_that_run([sizes], True) or job.those_that_run(affordable)
    return job.programs(tracers)


def _distinct(runs: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.values()): sizes for sizes in runs}.values())


class _Job:
    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], whole: Callable[[str], bool], aside: Block
    ) -> None:
        self.function, self.arguments, self.whole, self.aside = function, list(arguments), whole, aside
        self.inputs = [leaf for leaf in leaves(self.arguments) if isinstance(leaf, Input)]
        self.body = inspect.unwrap(getattr(function, "forward", function))
        code = getattr(self.body, "__code__", None)
        self.site = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)

    def named(self) -> Iterator[object]:
        """What the function's body can reach by a name."""
        yield from list(getattr(self.body, "__globals__", {}).values())
        for cell in getattr(self.body, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # It has not been assigned.
                yield cell.cell_contents

    def rule_out_chance(self, tracers: list[Tracer], sizes: Sizes, generators: list[Any]) -> None:
        """Draws are allowed if nothing follows from them, as in a model that drops layers only while it trains."""
        draws = "draws from Python's or NumPy's random numbers"
        way_out = "draw with paddle.rand(), and choose with where()"
        extremes = []
        for word in chance.EXTREMES:
            with chance.giving(word, generators):
                extremes += self.those_that_run([sizes])
        try:
            self.programs(tracers + extremes)
        except TraceError as error:
            site = str(error).partition(": ")[0]
            raise TraceError(f"{site}: what happens here changes, and the model {draws}; {way_out}.") from None
        message = f"{self.site}: this {draws}, and its program will not. They changed no trial; if they can, {way_out}."
        warnings.warn(message, stacklevel=2)

    def sizes_that_run(self) -> Iterator[tuple[Groups, Scale]]:
        """Which dimensions get the same size, and the scale. Trying them also fills a model's caches."""
        dynamic = [
            (at, axis) for at, each in enumerate(self.inputs) for axis, size in enumerate(each.shape) if size < 0
        ]
        errors: dict[tuple[int, ...], Exception | None] = {}
        for scale in (*trials.SCALES, *trials.RARE_SCALES):
            for groups in trials.groupings(dynamic):
                sizes = trials.sizes(groups, 0, scale)
                if (key := tuple(sizes.values())) in errors:
                    continue
                if scale in trials.RARE_SCALES and not (self.is_small(sizes) and self.those_that_run([sizes], True)):
                    continue
                try:
                    self.trace(sizes)
                except TraceError:
                    raise
                except Exception as error:
                    errors[key] = error
                else:
                    errors[key] = None
                    yield groups, scale
        if all(errors.values()) and (first := next(iter(errors.values()))):
            if dynamic:
                first.add_note(f"The dynamic dimensions were given these sizes, and none ran: {list(errors)}.")
            raise first
        raise TraceError(f"{self.site}: it runs at only one of the sizes tried; give its inputs fixed sizes.")

    def shapes(self, sizes: Sizes) -> list[list[int]]:
        return [[sizes.get((at, axis), size) for axis, size in enumerate(x.shape)] for at, x in enumerate(self.inputs)]

    def is_small(self, sizes: Sizes) -> bool:
        return sum(map(math.prod, self.shapes(sizes))) <= _MOST_ELEMENTS

    def those_that_run(self, runs: Iterable[Sizes], blank: bool = False) -> list[Tracer]:
        tracers = []
        for sizes in _distinct(runs):
            try:
                with self.aside():
                    tracers.append(self.trace(sizes, blank))
            except TraceError:
                raise
            except Exception:  # The function does not take every size.
                continue
        return tracers

    def programs(self, tracers: Sequence[Tracer]) -> list[Program]:
        paths: list[list[Tracer]] = []
        for tracer in tracers:
            for path in paths:
                try:
                    matched([path[0], tracer], self.site)
                except OtherPath as parting:
                    if _shapes(tracer) == _shapes(path[0]):
                        raise TraceError(f"{parting}: the path taken here changes from call to call.") from None
                else:
                    path.append(tracer)
                    break
            else:
                paths.append([tracer])
        programs = [(program := matched(path, self.site)).pruned(program.outputs) for path in paths]
        for program in programs:
            _refuse_writes_to_shared_state(program)
        return programs

    def trace(self, sizes: Sizes, blank: bool = False) -> Tracer:
        tracer, given = Tracer(self.whole), {}
        for each, shape in zip(self.inputs, self.shapes(sizes), strict=True):
            given[each] = _made_up(each, shape, blank)
            tracer.add_input(given[each], [axis for axis, size in enumerate(each.shape) if size < 0])
        arguments = rebuilt(self.arguments, lambda leaf: given[leaf] if isinstance(leaf, Input) else leaf)
        try:
            with _undone(tracer), enable_grad(), _sizes_kept(), intercepting(tracer):
                tracer.watch_seed()
                tracer.program.outputs = self.outputs(tracer, self.function(*arguments))
        finally:
            tracer.live = False
            if tracer.refusal:  # If the function has caught it, it has gone on in a way that it otherwise would not.
                raise tracer.refusal
        return tracer

    def outputs(self, tracer: Tracer, returned: Any) -> Any:
        try:
            return tracer.encode(returned)
        except TraceError as error:  # It names the caller's line, since the function's frame is gone.
            reason = str(error).rpartition(": ")[2].removesuffix(".")
            tracer.refusal = TraceError(f"{self.site}: {reason}; return tensors in lists, tuples or dicts.")
            raise tracer.refusal from None


def _shapes(tracer: Tracer) -> list[tuple[int, ...]]:
    return [value.shape for value in tracer.program.inputs]


def _refuse_writes_to_shared_state(program: Program) -> None:
    """Each tensor of the state is stored by itself, so another would no longer see the write."""
    owners = {value.memory: x for value, x in program.state.items()}
    for node in program.nodes:
        for x in (owners[value.memory] for value in node.writes if value.memory in owners):
            if any(other is not x and _core.same_storage(x, other) for other in owners.values()):
                raise TraceError(
                    f"{node.site}: this changes a tensor in place whose memory the model also keeps under another "
                    "name; keep one of the two, and take the view inside forward."
                )


def _made_up(wanted: Input, shape: list[int], blank: bool) -> Tensor:
    if blank:
        with shape_only():
            return empty(shape, wanted.dtype)
    if wanted.example is not None and wanted.example.shape == shape:
        return wanted.example.detach().clone()
    # Ones are valid as indices, lengths, masks and divisors.
    values = np.random.default_rng(0).uniform(0.1, 1, shape) if wanted.dtype.is_floating_point else np.ones(shape)
    return to_tensor(values).astype(wanted.dtype)


@contextlib.contextmanager
def _undone(tracer: Tracer) -> Iterator[None]:
    """Puts back the state that the block writes to, and the random state."""
    kept: dict[int, tuple[Tensor, int, Tensor]] = {}

    def keep(state: Sequence[Tensor]) -> None:
        for key in [key for key, (x, version, _) in kept.items() if x.inplace_version == version]:
            del kept[key]
        for x in state:
            if id(x) not in kept:
                kept[id(x)] = x, x.inplace_version, x.detach().clone()

    tracer.before_call, random = keep, (philox.tensors.state, philox.masks.state)
    philox.tensors.draws += 1  # So that setting the seed shows, even if it is the present one.
    try:
        yield
    finally:
        tracer.before_call, (philox.tensors.state, philox.masks.state) = None, random
        keep([])
        with no_grad():
            for x, _, before in reversed(kept.values()):
                _core.assign(x, before)


@contextlib.contextmanager
def _sizes_kept() -> Iterator[None]:
    """Makes len() and operator.index() hand on traced sizes. Python's own make any answer a plain int, unseen."""
    length, index = builtins.len, operator.index

    def noted_length(thing: Any, /) -> int:
        count = length(thing)
        return thing.shape[0] if isinstance(thing, Tensor) else count

    def noted_index(thing: Any, /) -> Any:
        if isinstance(thing, Tensor) and thing.dtype.is_integer and thing.size == 1:
            return _core.item(thing)
        return thing if isinstance(thing, ComputedInt) else index(thing)

    builtins.len, operator.index = noted_length, noted_index
    try:
        yield
    finally:
        builtins.len, operator.index = length, index
