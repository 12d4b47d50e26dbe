"""Optimizers, and in `lr` the schedules for their learning rates."""

from paddle_dist.optimizer import lr
from paddle_dist.optimizer.adam import Adam, AdamW
from paddle_dist.optimizer.optimizer import Optimizer
from paddle_dist.optimizer.sgd import SGD, Momentum

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr"]
