"""A job that only starts, adds one number across its ranks on the CPU, and ends. Its argument is the framework."""

import importlib
import sys

framework = importlib.import_module(sys.argv[1])
dist = framework.distributed
if sys.argv[1] == "torch":
    dist.init_process_group("gloo")
else:
    framework.set_device("cpu")
    dist.init_parallel_env()
total = framework.ones([1])
dist.all_reduce(total)
if total.item() != dist.get_world_size():
    sys.exit(f"the sum is {total.item()} on {dist.get_world_size()} ranks")
dist.destroy_process_group()
