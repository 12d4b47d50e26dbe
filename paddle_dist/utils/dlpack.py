"""Sharing memory with other libraries."""

from paddle_dist.tensor import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
