"""Gradient descent, with and without momentum."""

from paddle_dist.nn import ClipGradByGlobalNorm
from paddle_dist.optimizer.lr import LRScheduler
from paddle_dist.optimizer.optimizer import Hyper, Optimizer, Options, Parameters, Rule, l2_coefficient
from paddle_dist.regularizer import L2Decay


class SGD(Optimizer):
    """Moves each weight against its gradient. `multi_precision` keeps a float32 master of each 16-bit weight."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        weight_decay: float | L2Decay | None = None,
        grad_clip: ClipGradByGlobalNorm | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=multi_precision)

    def _hyper(self, options: Options) -> Hyper:
        return Hyper("sgd", l2=l2_coefficient(options["weight_decay"]))


class Momentum(Optimizer):
    """Moves each weight against a decaying sum of its gradients, which are first multiplied by `rescale_grad`.

    Updates are fused whatever `use_multi_tensor` says.
    """

    _state_names = ("velocity",)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters | None = None,
        use_nesterov: bool = False,
        weight_decay: float | L2Decay | None = None,
        grad_clip: ClipGradByGlobalNorm | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        options = {"momentum": momentum, "use_nesterov": use_nesterov, "rescale_grad": rescale_grad}
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=multi_precision, **options
        )

    def _hyper(self, options: Options) -> Hyper:
        momentum, l2 = options["momentum"], l2_coefficient(options["weight_decay"])
        if not momentum >= 0:
            raise ValueError(f"Momentum: momentum={momentum} must be 0 or more.")
        rule: Rule = "nesterov" if options["use_nesterov"] else "momentum"
        return Hyper(rule, momentum, l2=l2, prescale=options["rescale_grad"])
