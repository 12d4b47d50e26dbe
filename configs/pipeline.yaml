# Pipeline parallelism: each rank holds consecutive layers, and micro-batches flow through them.
# It sends little, so it suits slow links between nodes.
#
#   paddle-dist launch --config configs/pipeline.yaml examples/train_gpt.py

nproc: 2

hybrid_configs:
  pp_degree: 2

pipeline_configs:
  accumulate_steps: 4 # Micro-batches in a step. More of them leave the stages less idle.
  schedule_mode: zero-bubble # Or gpipe, 1F1B, or interleaved with a vpp_degree above 1.
