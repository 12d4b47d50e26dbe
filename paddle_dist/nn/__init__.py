"""Layers, their parameters, and gradient clipping."""

from paddle_dist.nn import functional, initializer
from paddle_dist.nn.clip import ClipGradByGlobalNorm
from paddle_dist.nn.layer import loss
from paddle_dist.nn.layer.activation import GELU, LogSoftmax, ReLU, Sigmoid, SiLU, Silu, Softmax, Swish, Tanh
from paddle_dist.nn.layer.batch_norm import BatchNorm, BatchNorm1D, BatchNorm2D, BatchNorm3D, SyncBatchNorm
from paddle_dist.nn.layer.common import Dropout, Embedding, Flatten, Identity, Linear
from paddle_dist.nn.layer.container import LayerList, Sequential
from paddle_dist.nn.layer.layers import Layer
from paddle_dist.nn.layer.loss import CrossEntropyLoss, MSELoss
from paddle_dist.nn.layer.norm import LayerNorm, RMSNorm
from paddle_dist.nn.parameter import Parameter

__all__ = [
    "GELU",
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "ClipGradByGlobalNorm",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "Layer",
    "LayerList",
    "LayerNorm",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Swish",
    "SyncBatchNorm",
    "Tanh",
    "functional",
    "initializer",
    "loss",
]
