"""Named random series."""

from paddle_dist.distributed.rng import (
    MODEL_PARALLEL_RNG,
    RNGStatesTracker,
    dropout,
    get_rng_state_tracker,
    model_parallel_random_seed,
)

__all__ = ["MODEL_PARALLEL_RNG", "RNGStatesTracker", "dropout", "get_rng_state_tracker", "model_parallel_random_seed"]
