"""Records a program from the calls that Python makes on tensors, while it makes them.

The outermost call that has a name (operators.py) and plain arguments becomes a node. Any other function is opened, and
the calls inside it are recorded instead. What a program could not repeat is refused, with the line that does it.
"""

import contextlib
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import EllipsisType, FrameType
from typing import Any, NoReturn

import numpy as np

from paddle_dist import _core
from paddle_dist.device.places import Place
from paddle_dist.program import operators
from paddle_dist.program.graph import Marker, Memory, Node, Program, Value, Varies, leaves, most, rebuilt
from paddle_dist.program.sizes import Computed, ComputedCount, as_kind, computed, integers_in, plain, watch_conversions
from paddle_dist.tensor import Tensor, philox
from paddle_dist.tensor.creation import shape_only
from paddle_dist.tensor.dtypes import dtype, to_dtype
from paddle_dist.tensor.tensor import ElementCount

_PACKAGE = str(Path(__file__).parents[1])
_HERE = str(Path(__file__).parent)
_PLAIN = (type(None), bool, int, float, complex, str, EllipsisType, dtype, Place, Marker)
_SYNTAX = {"getitem": "getitem", "setitem": "setitem", "detach": "detach", "matmul_operator": "matmul"}
# They read no values, so what they give varies no more than their argument's shape.
_OF_SHAPE = {"shape", "numel", "rank", "is_empty", "zeros_like", "ones_like", "empty_like"}
# What an error calls the functions whose own names would tell a user nothing.
_KNOWN_AS = {
    **dict.fromkeys(
        ("compress_keys", "find_keys", "group_keys", "split_keys", "window_keys"),
        "finding the places of a sparse tensor",
    ),
    "set_refiller": "making a sparse or sharded tensor",
}
# Their first argument is the name of the user's call.
_NAMED_FIRST = ("factorize", "host_call", "library_call", "short_fourier")
# They are given tensors, and change none of the values that a program computes.
_HARMLESS = {"same_storage", "segment_of", "node_of", "leaf_id", "has_refiller", "add_grad_hook", "retain_grads"}


class TraceError(ValueError):
    """The traced code does something that a program cannot repeat."""


class _NotPlain(Exception):
    pass


@contextlib.contextmanager
def intercepting(interceptor: Any) -> Iterator[None]:
    """With None, a block whose calls are not recorded."""
    outer = _core.set_interceptor(interceptor)
    try:
        yield
    finally:
        _core.set_interceptor(outer)


def users_line() -> str:
    """The innermost line that is not the package's, or the innermost of a model that the package brings."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (name := frame.f_code.co_filename).startswith((_PACKAGE, contextlib.__file__)):
        if frame.f_code.co_name == "forward" and "/nn/" not in name[len(_PACKAGE) :]:
            break
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"


def users_frame(depth: int = 1) -> FrameType | None:
    """The frame that has called on the tracer, unless it is the package's."""
    frame = sys._getframe(depth)
    while frame.f_back and frame.f_code.co_filename.startswith(_HERE):
        frame = frame.f_back
    return None if frame.f_code.co_filename.startswith(_PACKAGE) else frame


def _autocast() -> Any:
    _core.set_autocast(present := _core.set_autocast(None))
    return present


def _random_state() -> tuple[philox.State, philox.State]:
    return philox.tensors.state, philox.masks.state


class Tracer:
    """Appends to `program` inside `with intercepting(tracer)`.

    `whole(name)` says whether a public function may be one node. One that is opened and turns out to need a library,
    a random seed or a tensor's values is kept whole all the same.
    """

    def __init__(self, whole: Callable[[str], bool] = lambda name: True) -> None:
        self.program = Program()
        self.whole = whole
        self.numbers: list[Computed] = []  # Every size that was read, and every number that was computed from one.
        self.escaped: set[Value] = set()  # Those of them that int() or float() has made plain.
        self.loops: set[Value] = set()  # Those that are the length of a range().
        self.dynamic: dict[Value, Sequence[int]] = {}
        self.live = True  # Once the trace is over, numbers that its function has kept are plain ones.
        self.refusal: TraceError | None = None  # The first one.
        self.before_call: Callable[[list[Tensor]], object] | None = None  # Told of the state that a call could change.
        # By line and size at which that line may turn another way: the numbers that it met in this trace.
        self.hints: dict[tuple[str, int], list[float]] = {}
        self._random: object = None
        self._owners: dict[Memory, Tensor] = {}
        self._known: dict[int, tuple[weakref.ref[Tensor], Value]] = {}
        self._stops: dict[Value, bool] = {}
        self._shapes: dict[Value, list[int]] = {}
        self._decided: set[tuple[Any, ...]] = set()

    def add_input(self, x: Tensor, dynamic: Sequence[int] = ()) -> Value:
        """`dynamic` has the axes whose sizes may differ from run to run."""
        with intercepting(None):
            value = self._bind(x, Memory(Varies.DATA), Varies.SIZES if dynamic else Varies.NEVER)
        self.program.inputs.append(value)
        self.dynamic[value] = dynamic
        if dynamic:
            watch_conversions()
        return value

    def watch_seed(self) -> None:
        """From now on, a draw is refused if anything but the program's own draws has moved the random state."""
        self._random = _random_state()

    def find(self, x: Tensor) -> Value | None:
        reference, value = self._known.get(id(x), (None, None))
        return value if reference and reference() is x else None

    def encode(self, tree: Any) -> Any:
        """`tree` with a Value for each tensor and computed number, as a node's arguments or a program's outputs."""
        try:
            with intercepting(None):
                return rebuilt(tree, self._encoded)
        except _NotPlain as error:
            self.refuse(f"a program holds only tensors and plain data, and not {error}")

    def call(self, operator: str | Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Makes a call, and records it as one node."""
        encoded = self.encode((args, keywords))
        with intercepting(None):
            return self._record(operator, args, keywords, encoded)

    def without_gradient(self, name: str, inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
        """Notes that a PyLayer gave `outputs`. Its forward has been recorded, and its backward cannot be."""
        return self.call("tensor.without_gradient", name, inputs, outputs)  # type: ignore[no-any-return]

    def refuse(self, reason: str) -> NoReturn:
        error = TraceError(f"{users_line()}: {reason}.")
        self.refusal = self.refusal or error
        raise error

    def __call__(self, what: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not isinstance(what, str):
            return self._public(what, args, keywords)
        if special := getattr(self, f"_on_{what}", None):
            return special(*args, **keywords)
        if what in _SYNTAX:
            return self.call(f"tensor.{_SYNTAX[what]}", *args)
        if what in operators.CORE:
            return self._of_core(what, args, keywords)
        if what not in _HARMLESS and any(isinstance(leaf, Tensor) for leaf in leaves((args, keywords))):
            self._on_escaped(args[0] if what in _NAMED_FIRST else _KNOWN_AS.get(what, what))
        return getattr(_core, what)(*args, **keywords)

    # Calls.

    def _public(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        name, encoded = operators.path_of(function), None
        with contextlib.suppress(_NotPlain):
            encoded = name and rebuilt((args, keywords), self._encoded)
        if name and encoded and self.whole(name):
            count = len(self.program.nodes)
            result = self._record(name, args, keywords, encoded)
            if len(self.program.nodes) > count:
                return result  # Otherwise it gave plain data, and only opening it shows what that came from.
            encoded = None
        count, decided, shapes = len(self.program.nodes), set(self._decided), dict(self._shapes)
        refusal = self.refusal
        try:
            with intercepting(self):
                return function._opened(*args, **keywords)
        except TraceError:
            if not (name and encoded) or any(node.writes for node in self.program.nodes[count:]):
                raise
        del self.program.nodes[count:]
        self._decided, self._shapes, self.refusal = decided, shapes, refusal
        return self._record(name, args, keywords, encoded)

    def _of_core(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if operators.draws(name, args):
            self.refuse("it draws random numbers in a way that a program cannot repeat")
        taken_apart = self.find(args[0]) if name in ("unbind", "unstack") else None
        if taken_apart and taken_apart.shape_varies is Varies.DATA and not (args[1] and args[0].shape[args[1]]):
            self.refuse("it loops over a tensor whose size depends on the data; use whole tensors")
        try:
            given, named = rebuilt((args, keywords), self._encoded)
        except _NotPlain as error:
            if name == "from_plain":  # It answers None to what is not plain.
                return _core.from_plain(*args)
            self.refuse(f"{name} is given {error}, which a program cannot hold")
        if (at := operators.DEVICE_AT.get(name)) is not None:
            given = (*given[:at], Marker.DEVICE, *given[at + 1 :])
        return self._record(f"core.{name}", args, keywords, (given, named))

    def _record(self, operator: Any, args: tuple[Any, ...], keywords: dict[str, Any], encoded: Any) -> Any:
        function = operator if callable(operator) else operators.function_named(operator)
        args, keywords = rebuilt((args, keywords), plain)
        given = [(x, self._known[id(x)][1], x.inplace_version, x.shape) for x in _tensors((args, keywords))]
        if self.before_call:
            self.before_call([self._owners[value.memory] for _, value, *_ in given if value.memory in self._owners])
        random = _random_state()
        result = function(*args, **keywords)
        if by_chance := _random_state() != random:
            if self._random not in (None, random):
                self.refuse("the random seed or state was set before this draw, and a program would not set it")
            self._random = self._random and _random_state()

        writes = tuple(value for x, value, version, shape in given if (x.inplace_version, x.shape) != (version, shape))
        if not (writes or callable(operator) or _tensors(result)):
            return result
        node = Node(operator, encoded[0], encoded[1], None, writes, _core.is_grad_enabled(), _autocast(), users_line())
        sizes = most(value.shape_varies if value.dtype else value.memory.varies for value in node.inputs)
        varies = most(value.memory.varies for value in node.inputs) if operator not in _OF_SHAPE else Varies.NEVER
        varies = Varies.DATA if by_chance else max(varies, sizes)
        if not writes:
            sizes = max(sizes, self._read_for_sizes(function, args, keywords, given))
        for value in writes:
            value.memory.varies = max(value.memory.varies, varies)
            self._shapes.pop(value, None)

        def bound(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return None
            # An argument that comes back as it is gets a new Value too, since at other sizes a copy might come.
            shared = (value.memory for source, value, *_ in given if _core.same_storage(x, source))
            memory = next(shared, None) or Memory(varies)
            if any(x is source for source, value, *_ in given if value in writes or value in self.program.state):
                return Value(x.dtype, tuple(x.shape), memory, sizes) if not writes else self._renewed(x, sizes)
            return self._bind(x, memory, sizes)

        node.results = rebuilt(result, bound)
        self.program.nodes.append(node)
        return result

    def _renewed(self, x: Tensor, sizes: Varies) -> None:
        """A tensor that was written in place keeps its Value."""
        value = self._known[id(x)][1]
        self._stops[value] = x.stop_gradient
        if value.shape != tuple(x.shape):
            value.shape_varies = max(value.shape_varies, sizes)

    def _read_for_sizes(self, function: Any, args: Any, keywords: Any, given: Sequence[Any]) -> Varies:
        """How much the values vary that the call needs just to give its results' shapes, as nonzero() does."""
        for level in (Varies.DATA, Varies.STATE, Varies.SIZES):
            hidden = {id(x) for x, value, *_ in given if value.memory.varies >= level}
            if not any(value.memory.varies is level for _, value, *_ in given):
                continue

            def blank(x: Any, hidden: set[int] = hidden) -> Any:
                with shape_only():
                    return _core.empty(x.shape, x.dtype, x._device) if id(x) in hidden else x

            states = _random_state()
            try:
                function(*rebuilt(args, blank), **rebuilt(keywords, blank))
            except RuntimeError:
                return level
            finally:
                philox.tensors.state, philox.masks.state = states
        return Varies.NEVER

    def _bind(self, x: Tensor, memory: Memory, shape_varies: Varies) -> Value:
        value, known, key = Value(x.dtype, tuple(x.shape), memory, shape_varies), self._known, id(x)
        known[key] = weakref.ref(x, lambda _: known.pop(key, None)), value
        self._stops[value] = x.stop_gradient
        return value

    def _encoded(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            if (value := self.find(leaf)) is None:
                value = self._bind(leaf, Memory(Varies.STATE), Varies.NEVER)
                self.program.state[value] = self._owners[value.memory] = leaf
            if self._stops[value] != leaf.stop_gradient and value not in self.program.state:
                self._stops[value] = leaf.stop_gradient
                arguments = value, leaf.stop_gradient
                self.program.nodes.append(Node("tensor.set_stop_gradient", arguments, writes=(value,)))
            return value
        if isinstance(leaf, Computed):
            return leaf.value if leaf.notes is self else leaf.plain
        if isinstance(leaf, np.generic):
            return leaf.item() if leaf.dtype.kind in "biu" or leaf.dtype.itemsize >= 8 else np.array(leaf)
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            return leaf.copy()
        if isinstance(leaf, range):
            return list(leaf)
        if isinstance(leaf, np.dtype) or (isinstance(leaf, type) and issubclass(leaf, np.generic | int | float)):
            return to_dtype(leaf)
        if isinstance(leaf, _PLAIN):
            return int(leaf) if isinstance(leaf, ElementCount) else leaf
        raise _NotPlain(f"a {type(leaf).__name__}")

    # Numbers.

    def _number(self, number: Any, varies: Varies) -> Any:
        self.numbers.append(made := computed(number, Value(memory=Memory(varies)), self))
        return made

    def compute(self, name: str, *operands: Any) -> Any:
        result = operators.ARITHMETIC[name](*map(plain, operands))
        node = Node(f"size.{name}", rebuilt(operands, self._encoded), site=users_line())
        made = self._number(result, most(value.memory.varies for value in node.inputs))
        node.results = made.value
        self.program.nodes.append(node)
        return made

    def decide(self, name: str, *operands: Any) -> bool:
        """A comparison of sizes. The program checks on each run that it comes out as it does now."""
        result: bool = operators.ARITHMETIC[name](*map(plain, operands))
        key = (name, *rebuilt(operands, self._encoded))
        if key not in self._decided and key[1] is not key[2]:
            for number, bound in (operands, operands[::-1]):
                if isinstance(number, Computed) and not isinstance(bound, Computed):
                    self._hint(number, bound, name not in ("eq", "ne"))
            self._decided.add(key)
            self._check(self.compute(name, *operands).value, result)
        return result

    def _hint(self, number: Computed, bound: float, ordered: bool) -> None:
        for size in (int(bound), int(bound) + 1)[: 1 + ordered] if 1 < bound < 1 << 20 else ():
            self.hints.setdefault((users_line(), size), []).append(number.plain)

    def escape(self, number: Computed) -> None:
        """Notes a number that Python has made plain. It is likely to meet the constants of the code that did so."""
        if number.value.memory.varies is Varies.DATA:
            self.refuse("Python takes the value of a size that depends on the data, so a program cannot hold it")
        self.escaped.add(number.value)
        if frame := users_frame():
            for bound in integers_in(frame.f_code):
                self._hint(number, bound, True)

    def converted(self, kind: type, *arguments: Any) -> Any:
        """What int(), float() or range() gives for these, or NotImplemented for Python's own answer."""
        if not users_frame():
            return NotImplemented
        if kind is not range:
            self.escape(number := as_kind(kind, arguments[0]))  # `math` reads a float without asking.
            return number
        if all(isinstance(each, int) for each in arguments) and len(arguments) <= 3:
            start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
            count: Any = -((start - stop) // step) if plain(step) else self.refuse("the step of a range is zero")
            self.loops.add(((count + abs(count)) // 2).value)
        return NotImplemented

    def _check(self, value: Value, traced: Any) -> None:
        # A layer's own test of its input's shape is left to each run.
        if value.memory.varies is Varies.DATA and users_frame():
            self.refuse("what happens here depends on a size that depends on the data, so a program cannot hold it")
        site = users_line()
        self.program.nodes.append(Node("size.check", (value, traced, site), site=site))

    # Calls that are not nodes, by the name under which the core hands them over.

    def _on_shape(self, x: Tensor) -> Any:
        if (value := self.find(x)) is None or not value.shape_varies:
            return x.shape
        if value not in self._shapes:
            self._shapes[value] = sizes = [self._number(size, value.shape_varies) for size in x.shape]
            results = [size.value for size in sizes]
            self.program.nodes.append(Node("tensor.shape", (value,), results=results, site=users_line()))
        return _core.Size(self._shapes[value])

    def _on_size(self, x: Tensor) -> Any:
        if not isinstance(count := math.prod(shape := self._on_shape(x)), Computed):
            return x.size
        made = computed(count.plain, count.value, self, ComputedCount)
        made.shape = shape
        return made

    def _on_len(self, x: Tensor) -> None:
        if (value := self.find(x)) and value.shape_varies is Varies.DATA:
            self.refuse("len() is taken of a tensor whose size depends on the data; use its shape[0]")
        self._on_shape(x)

    def _on_item(self, x: Tensor) -> Any:
        return self._read("item", x)

    def _on_tolist(self, x: Tensor) -> Any:
        return self._read("tolist", x)

    def _on_read_into(self, x: Tensor, array: Any) -> None:
        self._read("tolist", x, as_numbers=False)
        _core.read_into(x, array)

    def _read(self, how: str, x: Tensor, as_numbers: bool = True) -> Any:
        value = self._encoded(x)
        if (varies := value.memory.varies) is Varies.DATA:
            self.refuse(
                "Python reads a tensor's values here, so what follows may differ with the data, and a program holds "
                "only one path; keep the values in tensors, and choose with where()"
            )
        result = getattr(_core, how)(x)
        if varies is Varies.NEVER:
            return result
        node = Node(f"tensor.{how}", (value,), site=users_line())
        self.program.nodes.append(node)
        if as_numbers and varies is Varies.SIZES and x.dtype.is_integer:
            result = rebuilt(result, lambda number: self._number(number, varies))
            node.results = rebuilt(result, lambda number: number.value)
        else:
            node.results = Value(memory=Memory(varies))
            self._check(node.results, result)
        return result

    def _on_initialise(self, x: Tensor, data: Any) -> None:
        _core.TensorBase.__init__(x, data)
        if isinstance(data, Tensor) and (source := self.find(data)):
            value = self._bind(x, source.memory, source.shape_varies)
            self.program.nodes.append(Node("tensor.detach", (source,), results=value, site=users_line()))

    def _on_become(self, call: str, x: Tensor, make: Callable[[], Tensor]) -> None:
        self._require_own(x, call)
        with intercepting(self):
            made = make()
        self._take_over(x, self._encoded(made), lambda: _core.become(call, x, lambda: made))

    def _on_set_data(self, x: Tensor, data: Tensor) -> None:
        if self.find(x) is None and (x._shape_only or not x.size):  # A lazy parameter, or a copy that is being made.
            _core.set_data(x, data)
            if self.find(data):
                self._on_initialise(x, data)
            return
        self._require_own(x, "setting `data`")
        self._take_over(x, self._encoded(self.call("tensor.detach", data)), lambda: _core.set_data(x, data))

    def _require_own(self, x: Tensor, call: str) -> None:
        if self._encoded(x) in self.program.state:
            self.refuse(f"{call} gives a parameter or buffer other memory, which a program cannot do; use copy_()")

    def _take_over(self, x: Tensor, value: Value, change: Callable[[], None]) -> None:
        """From now on the object `x` stands for `value`."""
        change()
        self._known[id(x)] = self._known[id(x)][0], value

    def _on_pick_ranked(self, *_: object) -> None:
        """Its callers then sort, which a program can hold and ONNX has."""

    def _on_is_recording(self) -> bool:
        return True  # So to_static calls its function, and does not repeat a recording behind our back.

    def _on_escaped(self, what: str) -> NoReturn:
        self.refuse(f"{what} cannot be part of a program")


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]
