"""Saving and loading. docs/saving.md describes the format."""

from paddle_dist.framework.io import load, save

__all__ = ["load", "save"]
