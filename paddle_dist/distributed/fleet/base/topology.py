"""The topology."""

from paddle_dist.distributed.fleet.topology import CommunicateTopology, HybridCommunicateGroup
from paddle_dist.distributed.parallel import ParallelMode

__all__ = ["CommunicateTopology", "HybridCommunicateGroup", "ParallelMode"]
