"""Penalties that an optimizer adds to a parameter's gradient."""

__all__ = ["L2Decay"]


class L2Decay:
    """Adds `coeff` times the weight to its gradient, after any clipping."""

    def __init__(self, coeff: float = 0.0) -> None:
        if not coeff >= 0:
            raise ValueError(f"L2Decay: coeff={coeff} must be 0 or more.")
        self._coeff = float(coeff)

    def __repr__(self) -> str:
        return f"L2Decay(coeff={self._coeff})"
