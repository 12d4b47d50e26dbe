"""Sharding: ranks that see different data each keep a part of the optimizer's state, the gradients and the weights.

A parameter keeps its shape. Its *shard* is the part that this rank updates, and gets the final gradient (parts.py).
A *unit* is the parameters that travel together (units.py), in one *pack* for each dtype (packs.py). The ranks agree on
each move before they make it (agenda.py), and sharder.py decides when to ask for one.
"""

from paddle_dist.distributed.sharding.group_sharded import group_sharded_parallel, save_group_sharded_model
from paddle_dist.distributed.sharding.sharder import shard

__all__ = ["group_sharded_parallel", "save_group_sharded_model", "shard"]
