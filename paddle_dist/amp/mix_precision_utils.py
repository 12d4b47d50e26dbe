"""Float32 gradients for 16-bit weights, under the names of fleet.utils.mix_precision_utils.

The core sums 16-bit gradients in float32, and the optimizers and the scaler read that sum. So all that is left for
these wrappers is to show it, as each parameter's `main_grad`.
"""

from typing import Any

from paddle_dist.amp.decoration import give_main_grads, half_dtype
from paddle_dist.amp.grad_scaler import AmpScaler
from paddle_dist.nn import Layer
from paddle_dist.nn.layer.wrapper import Wrapper
from paddle_dist.optimizer import Optimizer
from paddle_dist.tensor.dtypes import DTypeLike


class MixPrecisionLayer(Wrapper):
    """Gives each parameter of `layers` a `main_grad`. It casts nothing: `amp.decorate` does that."""

    def __init__(self, layers: Layer, dtype: DTypeLike = "float16") -> None:
        super().__init__(layers, "mix_precision")
        self._dtype = half_dtype("MixPrecisionLayer", dtype).label
        give_main_grads(layers)


class _Forwarding:
    def __init__(self, inner: object) -> None:
        vars(self)["_inner"] = inner

    def __getattr__(self, name: str) -> Any:
        if name == "_inner":  # A copy is asked for attributes before it has any.
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)


class MixPrecisionOptimizer(_Forwarding):
    """Acts as `optimizer`, which steps with `main_grad` as it is."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        vars(self)["_inner_opt"] = optimizer


class MixPrecisionScaler(_Forwarding):
    """Acts as `scaler`, which checks and unscales `main_grad` as it is."""

    def __init__(self, scaler: AmpScaler) -> None:
        super().__init__(scaler)
        vars(self)["_inner_scaler"] = scaler
