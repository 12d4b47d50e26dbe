# Sharding, pipeline and tensor parallelism together, on 2 x 2 x 2 ranks, in bfloat16.
# Ranks are numbered with mp changing fastest, so tensor parallelism stays inside a node.
#
#   paddle-dist launch --config configs/3d.yaml examples/train_gpt.py

nproc: 8
# nodes: 2 # For two Ray nodes, set nproc to 4.
timeout: 600 # Seconds that a rank waits for another.

hybrid_configs:
  dp_degree: 1
  sharding_degree: 2
  pp_degree: 2
  mp_degree: 2

sharding_configs:
  stage: 1

pipeline_configs:
  accumulate_steps: 4
  schedule_mode: 1F1B

amp: true
amp_configs:
  dtype: bfloat16 # With float16, train_batch also scales the loss.
  level: O1 # O2 keeps the weights in 16 bits too, with float32 masters in the optimizer.

recompute: true
