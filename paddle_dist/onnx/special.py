"""The special functions that ONNX has no operator for, in those that it has. They work in float64."""

import math

from paddle_dist.onnx.graph import FLOAT64, Edge


def _polynomial(x: Edge, first: float, *coefficients: float) -> Edge:
    """From the highest power down."""
    result = x.graph.edge(first, x.dtype)
    for coefficient in coefficients:
        result = result * x + coefficient
    return result


def _log(x: Edge) -> Edge:
    return x.graph.each("Log", x)


def _inverse(x: Edge) -> Edge:
    return x.graph.each("Div", 1, x)


def _wave(x: Edge) -> Edge:
    return x.graph.each("Sin", x * math.pi)


def _offset(x: Edge) -> Edge:
    """From the nearest whole number."""
    return x - x.graph.each("Round", x)


def sinc(x: Edge) -> Edge:
    wide = x.to(FLOAT64)
    return x.graph.where(wide.equals(0), 1, _wave(wide) / (wide * math.pi)).to(x.dtype)


class _Shifted:
    """Reflects x to a positive a (DLMF 5.5.3), which the recurrence takes to a + 8, where Stirling's series serves."""

    def __init__(self, x: Edge) -> None:
        self.x = x.to(FLOAT64)
        self.a = x.graph.where(self.x < 0, 1 - self.x, self.x)
        self.far = self.a + 8
        self.step = _inverse(self.far)
        self.near = x.graph.each("Min", self.a, 1e30)  # The product would overflow, long after it has ceased to matter.
        # a (a + 1) ... (a + 7) is t (t + 6) (t + 10) (t + 12).
        self.t = self.near * (self.near + 7)


def lgamma(x: Edge) -> Edge:
    at, g = _Shifted(x), x.graph
    series = _polynomial(at.step * at.step, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
    rest = series * at.step + (math.log(2 * math.pi) - 1) / 2 - _log(_polynomial(at.t, 1, 28, 252, 720) * at.t)
    positive = (at.a + 7.5) * (_log(at.far) - 1) + rest
    reflected = -_log(g.each("Abs", _wave(_offset(at.x))) / math.pi) - positive
    return g.where(at.x < 0, reflected, positive).to(x.dtype)


def digamma(x: Edge) -> Edge:
    at, g = _Shifted(x), x.graph
    series = _polynomial(at.step * at.step, 691 / 32760, -1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12)
    steps = (at.near * 2 + 7) * (_inverse(at.t) + _inverse(at.t + 6) + _inverse(at.t + 10) + _inverse(at.t + 12))
    positive = (series * at.step - 0.5) * at.step + _log(at.far) - steps
    offset = _offset(at.x)
    reflected = g.where(offset.equals(0), math.nan, positive - _wave(offset + 0.5) * math.pi / _wave(offset))
    return g.where(at.x < 0, reflected, positive).to(x.dtype)
