# Data parallelism: every rank holds the whole model, and takes its share of each batch.
# It is the fastest layout for a model that fits on one device.
#
#   paddle-dist launch --config configs/data.yaml examples/train_gpt.py

nproc: 2 # Ranks on each node.
# nodes: 4 # Run on a Ray cluster. dp_degree is then nodes x nproc.

hybrid_configs:
  dp_degree: -1 # All the ranks that the other degrees leave.
