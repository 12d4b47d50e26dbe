"""Translations of the core's fused layers: softmax, norms, attention and losses."""

import math
from typing import Any

from paddle_dist.onnx import shapes
from paddle_dist.onnx.creation import full
from paddle_dist.onnx.elementwise import ROWS, each
from paddle_dist.onnx.graph import BOOL, FLOAT32, FLOAT64, INT64, Edge, Graph
from paddle_dist.onnx.reductions import matmul, reduce, wide
from paddle_dist.onnx.shapes import channels_to_first, channels_to_last, positions, reshape, transpose, unsqueeze
from paddle_dist.onnx.sizes import Dim
from paddle_dist.onnx.table import axis_of, fixed, translates


@translates("core.softmax")
def softmax(g: Graph, x: Edge, axis: Any, log: bool = False) -> Edge:
    kind, axis = "LogSoftmax" if log else "Softmax", axis_of(axis, x.ndim)
    if not x.ndim:
        return reshape(g, softmax(g, unsqueeze(g, x, 0), 0, log), [])
    if g.opset >= 13:
        return g.op(kind, x, axis=axis)
    # Before opset 13 it works on all axes from this one on.
    return shapes.swap_axes(g, g.op(kind, shapes.swap_axes(g, x, axis, -1), axis=x.ndim - 1), axis, -1)


def _normalised(g: Graph, x: Edge, axes: Any, epsilon: float, centre: bool = True) -> Edge:
    x = x - reduce(g, "Mean", x, axes) if centre else x
    return x / each("Sqrt", reduce(g, "Mean", each("Pow", x, 2), axes) + epsilon)


def _scaled(g: Graph, x: Edge, weight: Edge | None, bias: Edge | None, shape: Any) -> Edge:
    x = x * reshape(g, weight.to(x.dtype), shape) if weight else x
    return x + reshape(g, bias.to(x.dtype), shape) if bias else x


@translates("core.norm")
def _norm(g: Graph, x: Edge, axes: int, weight: Edge | None, bias: Edge | None, epsilon: float, centre: bool) -> Edge:
    shape = x.shape[x.ndim - axes :]
    if not (centre and axes and g.opset >= 17 and x.dtype is not FLOAT64):
        return _scaled(g, _normalised(g, wide(x), range(-axes, 0), epsilon, centre), weight, bias, shape)
    x = x.to(g.dtype)
    scale = reshape(g, weight.to(x.dtype), shape) if weight else full(g, shape, 1, x.dtype)
    shift = bias and reshape(g, bias.to(x.dtype), shape)
    return g.op("LayerNormalization", x, scale, B=shift, axis=-axes, epsilon=float(fixed(epsilon)))


def _finished(g: Graph, x: Edge, first: bool, residual: Edge | None, activation: str | None) -> Edge:
    x = channels_to_last(g, x, not first)
    x = x + residual.to(x.dtype) if residual else x
    return ROWS[activation](x) if activation else x


@translates("core.batch_moments")
def _batch_moments(g: Graph, x: Edge, first: bool) -> list[Edge]:
    x, axes = wide(x), [axis for axis in range(x.ndim) if axis != (1 if first else x.ndim - 1)]
    mean = reduce(g, "Mean", x, axes)
    return [shapes.flatten(g, mean), reduce(g, "Mean", (x - mean) * (x - mean), axes, False)]


@translates("core.batch_norm_by")
def _batch_norm_by(
    g: Graph,
    x: Edge,
    first: bool,
    mean: Edge,
    variance: Edge,
    weight: Edge | None,
    bias: Edge | None,
    epsilon: float,
    residual: Edge | None,
    activation: str | None,
) -> Edge:
    x = channels_to_first(g, x if x.dtype is mean.dtype else wide(x), not first)
    scale, shift = weight or full(g, mean.shape, 1, x.dtype), bias or full(g, mean.shape, 0, x.dtype)
    vectors = [each.to(x.dtype) for each in (scale, shift, mean, variance)]
    return _finished(
        g, g.op("BatchNormalization", x, *vectors, epsilon=float(fixed(epsilon))), first, residual, activation
    )


@translates("core.batch_norm")
def _batch_norm(
    g: Graph, x: Edge, first: bool, mean: Edge | None, variance: Edge | None, momentum: float, *rest: Any
) -> Edge:
    g.require(not (mean or variance), "it updates running statistics, and a model in ONNX keeps no state")
    mean, variance = _batch_moments(g, x, first)
    return _batch_norm_by(g, x, first, mean, variance, *rest)


@translates("core.group_norm")
def _group_norm(
    g: Graph,
    x: Edge,
    first: bool,
    groups: Dim | None,
    weight: Edge | None,
    bias: Edge | None,
    epsilon: float,
    residual: Edge | None,
    activation: str | None,
) -> Edge:
    x = channels_to_first(g, wide(x), not first)
    channels = x.shape[1]
    groups = channels if groups is None else groups
    grouped = (
        x
        if groups == channels and x.ndim > 2
        else reshape(g, x, [x.shape[0], groups, shapes.count_of(x.shape[1:]) // groups])
    )
    if x.dtype is FLOAT32:
        own = [weight, bias] if groups == channels else [None, None]
        weight, bias = (None, None) if groups == channels else (weight, bias)
        vectors = [
            given.to(FLOAT32) if given else full(g, [groups], n, FLOAT32) for given, n in zip(own, (1, 0), strict=True)
        ]
        result = g.op("InstanceNormalization", grouped, *vectors, epsilon=float(fixed(epsilon)))
    else:
        result = _normalised(g, grouped, range(2, grouped.ndim), epsilon)
    result = _scaled(g, reshape(g, result, x.shape), weight, bias, [channels, *[1] * (x.ndim - 2)])
    return _finished(g, result, first, residual, activation)


def _scores(
    g: Graph, q: Edge, k: Edge, mask: Edge | None, spans: Edge | None, scale: Any, causal: bool
) -> tuple[Edge, Edge | None]:
    """[batch, head, query, key], and whether each query sees any key, unless all do. One that sees none gives zeros."""
    shared = q.shape[2] // k.shape[2]
    keys = transpose(g, shapes.repeat_each(g, transpose(g, k.to(q.dtype), [0, 2, 1, 3]), shared, 1), [0, 1, 3, 2])
    if scale is None:
        depth = q.shape[3]
        scale = depth**-0.5 if isinstance(depth, int) else ROWS["rsqrt"](g.edge(depth, FLOAT64))
    scores = matmul(g, transpose(g, q, [0, 2, 1, 3]), keys) * g.edge(scale, q.dtype)
    queries, hidden, added = positions(g, q.shape[1], 1), [], g.edge(0, q.dtype)
    if causal and k.shape[1] != 1:
        hidden.append(positions(g, k.shape[1]) > queries)
    if spans:
        bounds = shapes.split(g, transpose(g, spans.to(INT64), [0, 1, 3, 2]), [1] * 4, 2)
        inside = [~(queries < start) & (queries < end) for start, end in (bounds[:2], bounds[2:])]
        hidden.append(shapes.repeat_each(g, inside[0] | inside[1], 1 if spans.shape[1] == 1 else shared, 1))
    if mask and mask.dtype is BOOL:
        hidden.append(~mask)
    elif mask:
        added = mask.to(q.dtype)
    for each_hidden in hidden:
        added = g.where(each_hidden, -math.inf, added)
    if not (mask or spans):
        return scores + added if hidden else scores, None
    sees = ~reduce(g, "Max", added, [-1] if added.ndim else []).equals(-math.inf)
    return scores + g.where(sees, added, 0), sees


@translates("core.attention_weights")
def _attention_weights(
    g: Graph, q: Edge, k: Edge, mask: Any, spans: Any, scale: Any, causal: bool, dropout: None
) -> Edge:
    scores, sees = _scores(g, wide(q), k, mask, spans, scale, causal)
    return softmax(g, scores, -1) * sees.to(scores.dtype) if sees else softmax(g, scores, -1)


@translates("core.attend")
def _attend(
    g: Graph, q: Edge, k: Edge, v: Edge, mask: Any, spans: Any, scale: Any, causal: bool, *_: object
) -> list[Edge]:
    q = q.to(g.dtype)
    scores, sees = _scores(g, q, k, mask, spans, scale, causal)
    values = shapes.repeat_each(g, transpose(g, v.to(q.dtype), [0, 2, 1, 3]), q.shape[2] // v.shape[2], 1)
    mixed, totals = matmul(g, softmax(g, scores, -1), values), reduce(g, "LogSumExp", wide(scores), [-1])
    if sees:
        mixed, totals = mixed * sees.to(q.dtype), g.where(sees, totals, -math.inf)
    return [transpose(g, mixed, [0, 2, 1, 3]), shapes.squeeze(g, totals, [3])]


@translates("core.attention")
def _attention(g: Graph, q: Edge, k: Edge, v: Edge, mask: Edge | None, scale: Any, causal: bool) -> Edge:
    return _attend(g, q, k, v, mask, None, scale, causal)[0]


@translates("core.rotary")
def _rotary(g: Graph, x: Edge, sin: Edge, cos: Edge, neighbours: bool) -> Edge:
    x, half = wide(x), fixed(x.shape[3]) // 2
    pairs = reshape(g, x, [*x.shape[:3], half, 2]) if neighbours else x
    first, second = shapes.split(g, pairs, [1, 1] if neighbours else [half, half], -1)
    # The sign goes with the sines, which all layers share.
    signs = g.edge([-1, 1] * half if neighbours else [-1] * half + [1] * half, x.dtype)
    return x * cos.to(x.dtype) + reshape(g, shapes.concat(g, [second, first], -1), x.shape) * (sin.to(x.dtype) * signs)


@translates("core.fused_swiglu")
def _swiglu(g: Graph, gate: Edge, up: Edge | None) -> Edge:
    gate, up = (gate, up) if up else shapes.split(g, gate, [gate.shape[-1] // 2] * 2, -1)
    return ROWS["swiglu"](gate.to(g.dtype), up.to(g.dtype))


def _label_losses(g: Graph, logs: Edge, labels: Edge, axis: int, ignore: int) -> Edge:
    labels = labels.to(INT64)
    index = unsqueeze(g, g.where(labels.equals(ignore), 0, labels), axis)
    picked = g.op("GatherElements", logs, index, axis=axis, shape=index.shape)
    return g.where(labels.equals(ignore), 0, -shapes.squeeze(g, picked, [axis]))


def _over_samples(g: Graph, losses: Edge, labels: Edge, ignore: int, reduction: str) -> Edge:
    if reduction == "none":
        return losses
    counted = (~labels.to(INT64).equals(ignore)).to(losses.dtype)
    total, count = (reduce(g, "Sum", x, range(x.ndim), False) for x in (losses, counted))
    return total if reduction == "sum" else total / each("Max", count, 1)


@translates("core.class_losses")
def _class_losses(g: Graph, logits: Edge, labels: Edge, axis: int, ignore: int) -> Edge:
    axis = axis_of(axis, logits.ndim)
    return _label_losses(g, softmax(g, wide(logits), axis, True), labels, axis, ignore)


@translates("core.cross_entropy")
def _cross_entropy(g: Graph, logits: Edge, labels: Edge, ignore: int, reduction: str) -> Edge:
    return _over_samples(g, _class_losses(g, logits, labels, -1, ignore), labels, ignore, reduction)


@translates("core.nll_loss")
def _nll_loss(g: Graph, logs: Edge, labels: Edge, ignore: int, reduction: str) -> Edge:
    return _over_samples(g, _label_losses(g, wide(logs), labels, 1, ignore), labels, ignore, reduction)


@translates("core.head_losses")
def _head_losses(g: Graph, x: Edge, weight: Edge, labels: Edge, ignore: int) -> list[Edge]:
    logits = matmul(g, x.to(g.dtype), shapes.swap_axes(g, weight.to(g.dtype), 0, 1))
    return [_class_losses(g, logits, labels, -1, ignore), reduce(g, "LogSumExp", logits, [-1], False)]


@translates("core.log_softmax_at")
def _log_softmax_at(g: Graph, logits: Edge, classes: Edge, live: Edge) -> Edge:
    live = unsqueeze(g, live, [-1] * (classes.ndim - live.ndim))
    picked = g.op("GatherElements", softmax(g, wide(logits), -1, True), classes, axis=-1, shape=classes.shape)
    return g.where(live, picked, 0)
