"""Gradient clipping."""

from collections.abc import Iterable, Sequence

from paddle_dist import _core
from paddle_dist.amp import auto_cast
from paddle_dist.autograd import no_grad
from paddle_dist.tensor import Tensor


class ClipGradByGlobalNorm:
    """Scales gradients down, all by one factor, so that their joint L2 norm is at most `clip_norm`.

    Give it to an optimizer as `grad_clip`. The factor stays on the device and is applied inside the update, so nothing
    waits and each parameter's `grad` is left as it was. `group_name` and `auto_skip_clip` cannot change a result.
    """

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        if not clip_norm > 0:
            raise ValueError(f"ClipGradByGlobalNorm: clip_norm={clip_norm} must be above 0; for none, omit grad_clip.")
        self.clip_norm = float(clip_norm)
        self.group_name = group_name
        self.auto_skip_clip = auto_skip_clip

    def factor(self, grads: Sequence[Tensor], prescale: float = 1.0) -> Tensor:
        """The 0-d factor that clips `grads`, times `prescale`."""
        with no_grad(), auto_cast(enable=False):
            norm = _core.sqrt(_core.sum_squares(grads))
            return _core.divide(self.clip_norm * prescale, _core.maximum(norm, self.clip_norm))

    def __call__(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[tuple[Tensor, Tensor]]:
        """The pairs that have a gradient, with clipped copies of the gradients."""
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        counted = {index: grad for index, (param, grad) in enumerate(pairs) if getattr(param, "need_clip", True)}
        if counted:
            factor = self.factor(list(counted.values()))
            with auto_cast(enable=False):
                for index, grad in counted.items():
                    pairs[index] = pairs[index][0], grad * factor
        return pairs

    def __repr__(self) -> str:
        return f"ClipGradByGlobalNorm(clip_norm={self.clip_norm})"
