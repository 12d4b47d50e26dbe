"""Float32 gradients for 16-bit parameters."""

from paddle_dist.amp.mix_precision_utils import MixPrecisionLayer, MixPrecisionOptimizer, MixPrecisionScaler

__all__ = ["MixPrecisionLayer", "MixPrecisionOptimizer", "MixPrecisionScaler"]
