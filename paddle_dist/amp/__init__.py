"""Automatic mixed precision."""

from paddle_dist.amp.auto_cast import auto_cast, is_autocast_enabled

__all__ = ["auto_cast", "is_autocast_enabled"]
