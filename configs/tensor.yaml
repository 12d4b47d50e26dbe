# Tensor parallelism: each large matrix is split over the ranks, as the script's plan says.
# Ranks exchange activations in every block, so keep it within a node.
#
#   paddle-dist launch --config configs/tensor.yaml examples/train_gpt.py

nproc: 2

hybrid_configs:
  mp_degree: 2 # It must divide the number of attention heads.
