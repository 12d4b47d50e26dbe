"""Paddle's older home of the tensor-parallel layers."""

from paddle_dist.distributed.fleet.layers import mpu

__all__ = ["mpu"]
