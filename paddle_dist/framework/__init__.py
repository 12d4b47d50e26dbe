"""Saving and loading. docs/saving.md describes the format."""

from paddle_dist.framework.io import load, save
from paddle_dist.nn.parameter import ParamAttr

__all__ = ["ParamAttr", "load", "save"]
