"""The tracer behind a static program. It records calls without making them, and gives variables for their results.

A call on nothing but constants is made at once, and gives a constant. So a Layer's constructor works as it always does.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from paddle_dist import _core
from paddle_dist.autograd import no_grad
from paddle_dist.device import places, runtime
from paddle_dist.nn import Parameter
from paddle_dist.nn.parameter import Statistic
from paddle_dist.program import operators
from paddle_dist.program.graph import Memory, Node, Value, Varies, leaves, most, rebuilt
from paddle_dist.program.running import Runner
from paddle_dist.program.sizes import Computed, as_kind, watch_conversions
from paddle_dist.program.tracing import Tracer, intercepting, users_frame, users_line
from paddle_dist.static import steps
from paddle_dist.static.samples import Outcome, Samples, blank
from paddle_dist.static.selection import selected
from paddle_dist.static.variable import (
    Dynamic,
    DynamicFloat,
    DynamicInt,
    DynamicShape,
    Symbol,
    refuse,
    set_flag,
    unknown,
)
from paddle_dist.tensor import Tensor, philox
from paddle_dist.utils import unique_name

_serial = itertools.count()
_UNKNOWN = (
    "Python reads the values of a variable, which has none until the program runs; fetch it with Executor.run(), "
    "and choose between values with where()"
)


class Builder(Tracer):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Value, tuple[Tensor, tuple[int, ...]]] = {}  # Each one's variable, and its shape with -1.
        self.names: dict[str, Value] = {}
        self.named_state: dict[str, Value] = {}  # Persistable tensors of one name are one variable.
        self.twins: list[Tensor] = []  # Those that came after the first of their name.
        self.constants: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.flagged: dict[Value, Symbol] = {}  # The variables whose stop_gradient has been set, either way.
        self.samples = Samples(self.program, self.inputs)
        self.version = 0  # It moves on when a run that fetches the same would do something else.
        self._values: set[Value] = set()
        self._counted = 0
        self._snapshots: dict[int, tuple[weakref.ref[Tensor], int, Value]] = {}
        self._written: set[Memory] = set()

    def copy(self, nodes: list[Node]) -> "Builder":
        """Another program on the same values, so that this one's variables serve for both."""
        twin = Builder()
        twin.program.inputs, twin.program.state = list(self.program.inputs), dict(self.program.state)
        twin.program.nodes = list(nodes)
        twin.inputs.update(self.inputs)
        twin.names, twin.constants, twin.flagged = self.names, self.constants, self.flagged
        twin.named_state, twin.twins = dict(self.named_state), list(self.twins)
        twin._stops, twin._snapshots, twin._written = dict(self._stops), dict(self._snapshots), set(self._written)
        return twin

    def rewrite(self, nodes: list[Node]) -> None:
        self.program.nodes, self._values, self._counted, self._shapes = nodes, set(), 0, {}
        self.version += 1
        self.samples.forget()

    # Variables.

    def symbol(self, value: Value, stop_gradient: bool, made: Tensor | None = None) -> Symbol:
        assert value.dtype
        with runtime.dynamic_mode():
            x: Any = Symbol.__new__(Symbol) if made is None else made
            _core.set_data(x, blank(_core.empty([0], value.dtype, places.current()), value.shape))
            x.__class__ = Symbol
            set_flag(x, stop_gradient)
        x._builder, x._value, self._stops[value] = self, value, stop_gradient
        return x  # type: ignore[no-any-return]

    def new_input(self, name: str, value: Value, shape: tuple[int, ...]) -> Symbol:
        watch_conversions()
        x = self.symbol(value, True)
        x.name, self.inputs[value] = name, (x, shape)
        self.program.inputs.append(value)
        return x

    def new_name(self) -> str:
        return f"tmp_{next(_serial)}"

    def holds(self, value: Value) -> bool:
        for node in self.program.nodes[self._counted :]:
            self._values.update(node.outputs)
        self._counted = len(self.program.nodes)
        return value in self._values or value in self.inputs or value in self.program.state

    def shape_of(self, value: Value) -> list[int]:
        """With -1 for each dynamic size."""
        with runtime.dynamic_mode():
            first, second = (x.shape for x in self.samples.both(value))
        if value in self.inputs and value.memory not in self._written:
            return list(self.inputs[value][1])
        return [size if size == other else -1 for size, other in zip(first, second, strict=True)]

    def sizes_of(self, x: Symbol) -> Any:
        value = x._value
        if not value.shape_varies:
            return _core.Size(self.shape_of(value))
        if value not in self._shapes:
            shape, site = self.shape_of(value), users_line()
            numbers = [self._number(0, value.shape_varies) for _ in shape]
            self.program.nodes.append(Node("tensor.shape", (value,), results=[n.value for n in numbers], site=site))
            self._shapes[value] = [number if size < 0 else size for number, size in zip(numbers, shape, strict=True)]
            # Two samples cannot prove that a size is fixed.
            for number, size in zip(numbers, shape, strict=True):
                if size >= 0 and value not in self.inputs:
                    self._check(number.value, size)
        return DynamicShape.of(self._shapes[value])

    def is_fed(self, x: Any) -> bool:
        return isinstance(x, Symbol) and bool(self._alone(x).inputs)

    def computed_now(self, x: Tensor) -> Tensor:
        """The present values of a variable that follows from no input, such as a parameter's transpose."""
        if not isinstance(x, Symbol):
            return x
        if (program := self._alone(x)).inputs:
            self.refuse(_UNKNOWN)
        with runtime.dynamic_mode(), no_grad():
            return Runner(program)([], places.current())[0]  # type: ignore[no-any-return]

    def _alone(self, x: Symbol) -> Any:
        return selected(x._builder.program, [x._value], lambda node: False, updates=False)

    def constant_value(self, x: Tensor) -> Value | None:
        """The Value of a constant that the program has used, unless it has been changed from outside since."""
        reference, version, value = self._snapshots.get(id(x), (None, 0, None))
        return value if reference and reference() is x and version == x.inplace_version else None

    def _is_symbolic(self, leaf: Any) -> bool:
        if not isinstance(leaf, Tensor):
            return isinstance(leaf, Computed)
        return isinstance(leaf, Symbol) or leaf.persistable or not leaf.stop_gradient or self._is_written(leaf)

    def _encoded(self, leaf: Any) -> Any:
        if isinstance(leaf, Symbol | Computed):
            value = leaf._value if isinstance(leaf, Symbol) else leaf.value
            if not self.holds(value):
                self.refuse("a variable of another program is used here; use it under that program's program_guard()")
        elif isinstance(leaf, Tensor):
            value = self._persistable(leaf) if leaf.persistable else self._constant(leaf)
        else:
            return super()._encoded(leaf)
        if value in self._stops and self._stops[value] != leaf.stop_gradient:
            self._stops[value] = stop = leaf.stop_gradient
            self.version += 1
            if value in self.inputs:
                self.samples.forget()
            else:
                self.program.nodes.append(Node("tensor.set_stop_gradient", (value, stop), writes=(value,)))
        return value

    def _persistable(self, x: Tensor) -> Value:
        if "name" not in vars(x):
            x.name = unique_name.generate("buffer")
        if (value := self.named_state.get(x.name)) is None:
            value = self.named_state[x.name] = Value(x.dtype, tuple(x.shape), Memory(Varies.STATE))
            self.program.state[value] = x
            if runtime.thread.static and (isinstance(x, Statistic) or not isinstance(x, Parameter)):
                runtime.thread.static.starts_as_it_is(x)
        elif (first := self.program.state[value]) is not x and not any(x is twin for twin in self.twins):
            if (first.shape, first.dtype) != (x.shape, x.dtype):
                self.refuse(f"two variables of different shapes or dtypes are named {x.name!r}; rename one")
            self.twins.append(x)
        return value

    def _constant(self, x: Tensor) -> Value:
        if (value := self.constant_value(x)) is None:
            value = Value(x.dtype, tuple(x.shape))
            self._snapshots[id(x)], self._stops[value] = (weakref.ref(x), x.inplace_version, value), True
            self.program.state[value] = x.detach().clone()
        return value

    # Calls.

    def __call__(self, what: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = leaves((args, keywords))
        if isinstance(what, str) and what in steps.ATTENTIONS and operators.draws(what, args):
            philox.masks.draws -= 1  # Each run makes the draw, and building makes none.
            rate, rest = args[steps.DRAW_AT][0], args[steps.DRAW_AT + 1 :]
            return self.call(steps.Attention(what, rate), *args[: steps.DRAW_AT], None, *rest)
        if not any(map(self._is_symbolic, given)) and (function := self._plain_function(what, args)):
            random = philox.tensors.state, philox.masks.state
            with runtime.dynamic_mode():
                result = function(*args, **keywords)
            if random == (philox.tensors.state, philox.masks.state):
                self.constants.update((id(x), x) for x in leaves(result) if isinstance(x, Tensor))
                return result
            philox.tensors.state, philox.masks.state = random
        return super().__call__(what, args, keywords)

    def _plain_function(self, what: Any, args: tuple[Any, ...]) -> Any:
        """What makes the call, if it reaches no tensors but its arguments."""
        if not isinstance(what, str):
            return what if operators.path_of(what) else None
        if what in ("getitem", "setitem", "detach", "matmul_operator"):
            return operators.function_named(f"tensor.{what.removesuffix('_operator')}")
        return None if hasattr(self, f"_on_{what}") or operators.draws(what, args) else getattr(_core, what)

    def _record(self, operator: Any, args: tuple[Any, ...], keywords: dict[str, Any], encoded: Any) -> Any:
        _core.set_autocast(autocast := _core.set_autocast(None))
        node = Node(operator, encoded[0], encoded[1], None, (), _core.is_grad_enabled(), autocast, users_line())
        outcomes = self.samples.outcomes(node)
        first, second = outcomes
        if not (first.written or callable(operator) or any(isinstance(x, Tensor) for x in leaves(first.result))):
            return first.result
        if len(leaves(first.result)) != len(leaves(second.result)):
            self.refuse("the number of results here follows a dynamic size; give that dimension a fixed size")
        tensors = [x for x in leaves((args, keywords)) if isinstance(x, Tensor)]
        given = dict(zip((value for value in node.inputs if value.dtype), tensors, strict=True))
        node.writes = (*first.written, *steps.statistics(node))
        result = self._bound(node, first, {id(x): given.get(value) for value, x in first.written.items()})
        self.program.nodes.append(node)
        self.samples.keep(node, outcomes)
        self.version += bool(node.writes) or steps.is_effect(node)
        for value, sample in first.written.items():
            if isinstance(x := given.get(value), Symbol):
                self.symbol(Value(sample.dtype, tuple(sample.shape)), sample.stop_gradient, x)
                x._value, self._stops[value] = value, sample.stop_gradient
        return result

    def _bound(self, node: Node, outcome: Outcome, written: dict[int, Any]) -> Any:
        """Gives the node its results, and returns their variables. `written` has the arguments that stand for some."""
        with runtime.dynamic_mode():
            sources = {value: self.samples.first(value) for value in node.inputs}
        tensors = {value: x for value, x in sources.items() if isinstance(x, Tensor)}
        # Values of which the samples know anything come from sizes or constants, and may say what shape comes out.
        sizes = most(
            max(value.shape_varies, value.memory.varies if not getattr(x, "_shape_only", False) else Varies.NEVER)
            for value, x in sources.items()
        )
        varies = Varies.DATA if outcome.drew else max(sizes, most(value.memory.varies for value in sources))
        for value in node.writes:
            value.memory.varies = max(value.memory.varies, varies)
            self._written.add(value.memory)
            self._shapes.pop(value, None)
        shape_varies = max(sizes, varies if outcome.read else Varies.NEVER)
        variables = []

        def value_of(x: Any) -> Value | None:
            if not isinstance(x, Tensor) or id(x) in written:
                variables.append(written.get(id(x), x))
                return None
            shared = (value.memory for value, source in tensors.items() if _core.same_storage(x, source))
            memory = next(shared, None) or Memory(varies if x._shape_only else sizes)
            value = Value(x.dtype, tuple(x.shape), memory, shape_varies)
            variables.append(self.symbol(value, x.stop_gradient))
            return value

        node.results = rebuilt(outcome.result, value_of)
        return rebuilt(outcome.result, lambda _: variables.pop(0))

    # Numbers.

    def _number(self, number: Any, varies: Varies) -> Any:
        return unknown(DynamicFloat if isinstance(number, float) else DynamicInt, Value(memory=Memory(varies)), self)

    def compute(self, name: str, *operands: Any) -> Any:
        made = super().compute(name, *operands)
        sizes = (each.is_size if isinstance(each, Dynamic) else type(each) is int and each > 0 for each in operands)
        made.is_size = name == "mul" and all(sizes)
        return made

    def converted(self, kind: type, *arguments: Any) -> Any:
        if kind is range:
            reason = "range() is given a dynamic size; give that dimension a fixed size, or use whole tensors"
            return range(*(self.fixed(each, reason) if isinstance(each, Computed) else each for each in arguments))
        # float() is left to refuse, since `math` would read its result as NaN without asking.
        return as_kind(int, arguments[0]) if kind is int and users_frame(2) else NotImplemented

    def fixed(self, number: Computed, reason: str) -> Any:
        """The value of a number that is the same at all sizes, which each run checks. Any other is refused."""
        first, second = self.samples.both(number.value)
        if first != second:
            refuse(reason)
        self._check(number.value, first)
        return first

    def _check(self, value: Value, traced: Any) -> None:
        self.program.nodes.append(Node("size.check", (value, traced, site := users_line()), site=site))

    # Calls that are not nodes.

    def _on_shape(self, x: Tensor) -> Any:
        return _core.TensorBase.shape.__get__(x)

    def _on_size(self, x: Tensor) -> Any:
        return _core.TensorBase.size.__get__(x)

    def _on_len(self, x: Tensor) -> None:
        pass

    def _read(self, how: str, x: Tensor, as_numbers: bool = True) -> Any:
        if not (isinstance(x, Symbol) or self._is_written(x)):
            return getattr(_core, how)(x)
        value = self._encoded(x)
        if (sample := self.samples.first(value))._shape_only or not x.dtype.is_integer:
            self.refuse(_UNKNOWN)
        # It holds sizes, as shape(x) does.
        numbers = rebuilt(getattr(_core, how)(sample), lambda number: self._number(number, Varies.SIZES))
        results = rebuilt(numbers, lambda number: number.value)
        self.program.nodes.append(Node(f"tensor.{how}", (value,), results=results, site=users_line()))
        return numbers

    def _on_read_into(self, x: Tensor, array: Any) -> None:
        if self._is_written(x):
            self.refuse(_UNKNOWN)
        _core.read_into(self.computed_now(x), array)

    def _is_written(self, x: Tensor) -> bool:
        return (value := self.constant_value(x)) is not None and value.memory in self._written

    def _on_initialise(self, x: Tensor, data: Any) -> None:
        if isinstance(data, Symbol) and type(x) is Tensor:
            self._stand_for(x, self.call("tensor.detach", data))
        else:
            _core.TensorBase.__init__(x, self.computed_now(data))

    def _on_set_data(self, x: Tensor, data: Tensor) -> None:
        if isinstance(x, Symbol):
            self._stand_for(x, self.call("tensor.detach", data))
        else:
            _core.set_data(x, self.computed_now(data))

    def _on_become(self, call: str, x: Tensor, make: Callable[[], Tensor]) -> None:
        with intercepting(self):
            made = make()
        if not isinstance(made, Symbol):
            _core.become(call, x, lambda: made)
        elif x.persistable:
            self.refuse(f"{call} gives a parameter or buffer other memory, which a program cannot do; use copy_()")
        else:
            self._stand_for(x, made)

    def _stand_for(self, x: Tensor, other: Symbol) -> None:
        self.symbol(other._value, other.stop_gradient, x)
        self.version += 1
        if "name" in vars(x) and self.names.get(x.name) not in self.inputs:
            self.names[x.name] = other._value

    def _on_escaped(self, what: str) -> NoReturn:
        self.refuse(f"{what} cannot be part of a static program; call it after disable_static()")
