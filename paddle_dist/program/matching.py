"""Compares programs that one function gave at several sizes, to find what Python took from a size unseen.

NumPy hands on a plain number, and `range(n)` repeats calls. A number that follows a size is tied to that size
again. Any other difference is refused, with the line at which the programs part.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from paddle_dist.program.graph import Memory, Node, Program, Value, Varies, leaves, rebuilt
from paddle_dist.program.operators import OtherPath
from paddle_dist.program.tracing import TraceError, Tracer


def _refuse(site: str, reason: str) -> NoReturn:
    raise TraceError(f"{site}: {reason}.")


def _outline(tree: Any) -> Any:
    return rebuilt(tree, lambda leaf: None)


def _same(first: Any, other: Any) -> bool:
    if type(first) is not type(other):
        return False
    if isinstance(first, np.ndarray):
        return first.dtype == other.dtype and np.array_equal(first, other, equal_nan=True)
    return bool(first == other or (first != first and other != other))


class _Matcher:
    def __init__(self, tracers: Sequence[Tracer], site: str) -> None:
        self.first, self.programs, self.site = tracers[0].program, [tracer.program for tracer in tracers], site
        self.traced = {number.value: number.plain for tracer in tracers for number in tracer.numbers}
        self.escaped, self.loops, self.dynamic = tracers[0].escaped, tracers[0].loops, tracers[0].dynamic
        self.twins = {values[0]: values for values in zip(*(each.inputs for each in self.programs), strict=True)}
        self.sizes: dict[str, list[Value]] = {}  # The numbers that have escaped, by what they were in each trace.
        self.nodes: list[Node] = []

    def program(self) -> Program:
        self._pin()
        longest = max(self.programs, key=lambda program: len(program.nodes))
        for at, model in enumerate(longest.nodes):
            nodes = [node for program in self.programs for node in program.nodes[at : at + 1]]
            calls = [(node.operator, node.site, _outline(node.results)) for node in nodes]
            if calls != calls[:1] * len(self.programs):
                _refuse(
                    model.site,
                    "the calls here are not the same for every size of input, as in a Python loop over a dynamic "
                    "dimension; give that dimension a fixed size, or use whole tensors",
                )
            if model.operator == "size.check" and len({repr(node.args[1]) for node in nodes}) > 1:
                raise OtherPath(model.site)
            args, keywords = self._merged([(node.args, node.keywords) for node in nodes], model.site)
            self.nodes.append(replace(nodes[0], args=args, keywords=keywords))
            for values in zip(*(node.outputs for node in nodes), strict=True):
                self.twins[values[0]] = values
                if values[0] in self.escaped:
                    self.sizes.setdefault(repr([self.traced[value] for value in values]), []).append(values[0])
                # A loop that was as long in all traces may be longer at other sizes.
                if values[0] in self.loops and len(counts := {self.traced[value] for value in values}) == 1:
                    self.nodes.append(Node("size.check", (values[0], *counts, model.site), site=model.site))
        outputs = self._merged([program.outputs for program in self.programs], self.site)
        return Program(self.first.inputs, self.first.state, self.nodes, outputs)

    def _merged(self, trees: Sequence[Any], site: str) -> Any:
        if (outlines := [*map(_outline, trees)]) != outlines[:1] * len(trees):
            _refuse(site, "a list here is longer for some sizes of input than for others; use a tensor instead")
        columns = zip(*map(leaves, trees), strict=True)
        return rebuilt(trees[0], lambda _: self._leaf(next(columns), site))

    def _leaf(self, column: tuple[Any, ...], site: str) -> Any:
        first = column[0]
        if isinstance(first, Value):
            held = [
                each.state.get(leaf) for each, leaf in zip(self.programs, column, strict=True) if type(leaf) is Value
            ]
            if self.twins.get(first) == column or sum(x is not None and x is held[0] for x in held) == len(column):
                return first
            _refuse(site, "a tensor here is replaced from call to call; update it in place, or make it an input")
        if all(_same(first, leaf) for leaf in column):
            return first
        if all(type(leaf) in (int, float) for leaf in column) and (sizes := self.sizes.get(repr(list(column)))):
            return self._follow(sizes, site)
        _refuse(
            site,
            "an argument here changes from call to call, or with a dynamic size, in a way that a program cannot "
            "follow; compute it from `shape` with Python's operators, and not with NumPy or math",
        )

    def _follow(self, sizes: list[Value], site: str) -> Value:
        """The size that a number follows. Where several would do, the program checks that they stay equal."""
        while len(sizes) > 1:
            self.nodes.append(Node("size.check", (sizes.pop(0), sizes[-1], site), site=site))
        return sizes[0]

    def _pin(self) -> None:
        """Checks each dynamic dimension that had one size in all traces, since nothing shows what follows it."""
        for values in self.twins.values():
            if dynamic := self.dynamic.get(values[0]):
                sizes = [Value(memory=Memory(Varies.SIZES)) for _ in values[0].shape]
                self.nodes.append(Node("tensor.shape", (values[0],), results=sizes, site=self.site))
                for axis in dynamic:
                    if len({value.shape[axis] for value in values}) == 1:
                        self.nodes.append(Node("size.check", (sizes[axis], values[0].shape[axis], self.site)))


def matched(tracers: Sequence[Tracer], site: str) -> Program:
    """The first tracer's program, made to stand for all of them. `site` is where the function was defined.

    Raises OtherPath if they part at a comparison of sizes.
    """
    return _Matcher(tracers, site).program()
