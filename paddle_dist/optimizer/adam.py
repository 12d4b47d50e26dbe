"""Adam, and its form with decoupled weight decay."""

from collections.abc import Callable

from paddle_dist.nn import ClipGradByGlobalNorm
from paddle_dist.optimizer.lr import LRScheduler
from paddle_dist.optimizer.optimizer import Hyper, Optimizer, Options, Parameters, Rule, l2_coefficient
from paddle_dist.regularizer import L2Decay
from paddle_dist.tensor import Tensor


class Adam(Optimizer):
    """Scales each element's step by running means of its gradient and of the gradient's square.

    `weight_decay` is added to the gradient. `multi_precision` keeps a float32 master of each 16-bit weight; the moments
    are never narrower than float32. Updates are fused whatever `use_multi_tensor` says.
    """

    _decoupled = False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float | L2Decay | None = None,
        grad_clip: ClipGradByGlobalNorm | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if lazy_mode:
            raise NotImplementedError(f"{type(self).__name__}: lazy_mode=True needs sparse gradients; leave it False.")
        self._rule: Rule = "amsgrad" if amsgrad else "adam"
        self._state_names = ["moment1", "moment2"] + ["moment2_max"] * amsgrad
        options = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=multi_precision, **options
        )

    def _hyper(self, options: Options) -> Hyper:
        beta1, beta2, epsilon = float(options["beta1"]), float(options["beta2"]), float(options["epsilon"])
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and epsilon >= 0):
            raise ValueError(
                f"{type(self).__name__}: beta1={beta1} and beta2={beta2} must be in [0, 1), and epsilon={epsilon} "
                "must be 0 or more."
            )
        decay = l2_coefficient(options["weight_decay"])
        if self._decoupled:
            return Hyper(self._rule, beta1, beta2, epsilon, decay, 0.0)
        return Hyper(self._rule, beta1, beta2, epsilon, 0.0, decay)


class AdamW(Adam):
    """Adam that also shrinks each weight by `learning_rate * weight_decay` of itself at every step.

    `apply_decay_param_fun(param.name)` says whether a parameter decays, and `lr_ratio(param)` multiplies its rate.
    Their answers are kept, so they must not change from step to step.
    """

    _decoupled = True

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradByGlobalNorm | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise NotImplementedError("AdamW: use_lowprecision_moment=True is not supported; moments are float32.")
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun
        shared = learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, lazy_mode, multi_precision
        super().__init__(*shared, amsgrad=amsgrad, name=name)

    def _adjustments(self, param: Tensor) -> tuple[float, bool]:
        ratio = 1.0 if self._lr_ratio is None else float(self._lr_ratio(param))
        return ratio, self._apply_decay_param_fun is None or bool(self._apply_decay_param_fun(param.name))
