"""Utilities."""

from paddle_dist.utils import dlpack

__all__ = ["dlpack"]
