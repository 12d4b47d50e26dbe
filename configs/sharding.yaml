# Sharding: data parallelism in which each rank keeps only its share of the model's state.
# Try it first when a model does not fit.
#
#   paddle-dist launch --config configs/sharding.yaml examples/train_gpt.py

nproc: 2

hybrid_configs:
  sharding_degree: 2 # With more ranks than this, the rest are replicas.

sharding_configs:
  stage: 3 # 1 shards the optimizer's state, 2 the gradients too, and 3 the parameters too.

recompute: true # Keep only each block's input, and compute the rest again in backward.
