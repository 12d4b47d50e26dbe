"""Calls between ranks, on buffers: one Communicator for CPU and GPU memory, within a node and across nodes."""

from paddle_dist.collectives.buffer import Buffer
from paddle_dist.collectives.communicator import Communicator, Work
from paddle_dist.collectives.plan import ReduceOp
from paddle_dist.collectives.world import world

__all__ = ["Buffer", "Communicator", "ReduceOp", "Work", "world"]
