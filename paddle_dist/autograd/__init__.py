"""Automatic differentiation."""

from paddle_dist.autograd.modes import enable_grad, is_grad_enabled, no_grad, saved_tensors_hooks, set_grad_enabled
from paddle_dist.autograd.passes import backward, grad
from paddle_dist.autograd.py_layer import PyLayer, PyLayerContext

__all__ = [
    "PyLayer", "PyLayerContext", "backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "saved_tensors_hooks",
    "set_grad_enabled",
]  # fmt: skip
