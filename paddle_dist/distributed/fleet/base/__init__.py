"""Paddle's home of the topology."""

from paddle_dist.distributed.fleet.base import topology

__all__ = ["topology"]
