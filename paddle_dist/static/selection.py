"""Picks from a static program the nodes that one run needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from paddle_dist.program.graph import Memory, Node, Program, Value, Varies, most


@dataclass(eq=False)
class Selected(Program):
    fed: list[Value] = field(default_factory=list)  # The inputs, as the whole program knows them.


def _needed(
    program: Program, outputs: Sequence[Value], wanted: Callable[[Node], bool], updated: Collection[Memory]
) -> list[Node]:
    needed, read, kept = set(outputs), {value.memory for value in outputs}, []
    lasting = {value.memory for value, x in program.state.items() if x.persistable}
    for node in reversed(program.nodes):
        if node.operator == "tensor.set_stop_gradient":
            writes = node.args[0] in needed
        else:
            writes = any(value.memory in (updated if value.memory in lasting else read) for value in node.writes)
        if writes or wanted(node) or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(inputs := node.inputs)
            read.update(value.memory for value in inputs)
    return kept[::-1]


def selected(
    program: Program, outputs: Sequence[Value], wanted: Callable[[Node], bool], updates: bool = True
) -> Selected:
    """The program of `outputs`, of the nodes that are `wanted`, and with `updates` of the writes to persistables.

    It has only the inputs that it needs.
    """
    updated = {value.memory for value in program.state} if updates else set()
    nodes = _needed(program, outputs, wanted, updated)
    # A check of sizes stays if it needs no tensor that would not be computed anyway.
    at_hand = {*outputs, *(value for node in nodes for value in (*node.inputs, *node.outputs))}
    kept = set(nodes)
    for node in program.nodes:
        of_sizes = most(value.memory.varies for value in node.outputs) is Varies.SIZES  # As shape(x)[0] is.
        if (of_sizes or str(node.operator).startswith(("size.", "tensor.shape"))) and at_hand.issuperset(node.inputs):
            at_hand.update(node.outputs)
            if node.operator == "size.check":
                kept.add(node)
    nodes = _needed(program, outputs, kept.__contains__, updated)
    used = {*outputs, *(value for node in nodes for value in node.inputs)}
    inputs = [value for value in program.inputs if value in used]
    return _unshared(Program(inputs, {v: x for v, x in program.state.items() if v in used}, nodes, list(outputs)))


def _unshared(program: Program) -> Selected:
    """Has each run copy the inputs and constants that it writes to, so that the next starts afresh."""
    written = {value.memory for node in program.nodes for value in node.writes}
    fresh = [*program.inputs, *(value for value, x in program.state.items() if not x.persistable)]
    sources = {value: replace(value, memory=replace(value.memory)) for value in fresh if value.memory in written}
    copies = [Node("clone", (source,), results=value) for value, source in sources.items()]
    state = {sources.get(value, value): x for value, x in program.state.items()}
    return Selected(
        [sources.get(value, value) for value in program.inputs],
        state,
        copies + program.nodes,
        program.outputs,
        program.inputs,
    )
