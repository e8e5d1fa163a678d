# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.6062
    allreduce_launch: 1.015
    alltoall_launch: 1.178
    memory: 1.0
    compute: 1.0
    gemm_memory: 1.043
    gemm_compute: 1.161
    moe_memory: 1.065
    moe_compute: 2.039
    attention_rate: 1.427
    indexer_rate: 1.446
    allreduce_rate: 1.227
    alltoall_rate: 1.675
    shared_pool_prefill: 1.073
    launch_overlap: 0.8533
    alltoall_growth: 0.1541
    tile_rows: 47.89
    expert_tile_rows: 27.67
    expert_tile_width: 209.4
    tile_heads: 27.28
    elementwise_passes: 7.324
    sampling_passes: 3.927
    adaptive_rows: 85.9
    scan_tile_rows: 17.03
    step_ms: 0.296
    request_step_us: 43.95
    draft_ms: 0.7592
    engram_fetch_us: 47.81
    eager_layer_us: 948.2
    piecewise_share: 0.8313
    eager_tp: 2.064
    mixed_step_ms: 41.85
    mixed_step_tokens: 5809.0
    request_ms: 19.32
    prompt_token_us: 0.3791
    inflight_steps: 1.954
    wave_share: 0.6527
    wave_steps: 1.108
    acceptance_spread: 0.1515
  vllm:
    compute: 1.105
    memory: 1.087
    launch: 0.9465
    allreduce_launch: 0.8266
    alltoall_launch: 1.021
    step_ms: 0.6649
    draft_ms: 1.943
    request_ms: 0.7886
    inflight_steps: 0.9103
    request_step_us: 1.386
    eager_layer_us: 0.6198
    mixed_step_ms: 3.305
    shared_pool_prefill: 1.475
  sglang:
    compute: 1.045
    memory: 1.11
    launch: 0.878
    allreduce_launch: 1.214
    alltoall_launch: 0.9513
    step_ms: 1.614
    draft_ms: 1.591
    request_ms: 1.125
    inflight_steps: 1.385
    request_step_us: 0.9565
    eager_layer_us: 1.118
    wave_share: 1.486
    wave_steps: 4.235
  deepinfer:
    compute: 0.9878
    memory: 1.027
    launch: 1.296
    allreduce_launch: 1.0
    alltoall_launch: 1.072
    step_ms: 0.9158
    draft_ms: 0.7474
    request_ms: 1.569
    inflight_steps: 1.12
    request_step_us: 7.623
    eager_layer_us: 0.7221
  hopper:
    memory: 1.021
    launch: 1.409
    compute: 0.9952
    eager_layer_us: 1.19
    indexer_rate: 0.7339
    scan_tile_rows: 4.305
  ampere:
    memory: 0.997
    launch: 1.673
    compute: 0.5814
    eager_layer_us: 0.9986
    indexer_rate: 0.9989
  blackwell-workstation:
    memory: 1.116
    launch: 2.699
    compute: 1.626
    eager_layer_us: 0.9911
    indexer_rate: 0.9775
    allreduce_launch: 1.102
    allreduce_rate: 0.9113
  amd:
    memory: 1.065
    launch: 2.12
    compute: 0.1699
    eager_layer_us: 1.028
    indexer_rate: 0.91
  cdna3:
    launch: 1.25
    compute: 0.7514
  grace:
    eager_layer_us: 1.751
    request_ms: 2.425
  earlier models:
    launch: 1.494
    compute: 0.8254
    memory: 0.9018
    eager_layer_us: 1.4
interval_factors:
  measured:
    step_ms: 1.137
    ttft_ms: 1.389
    tpot_ms: 1.29
    output_tok_s: 1.124
  related:
    step_ms: 1.169
    ttft_ms: 1.758
    tpot_ms: 1.321
    output_tok_s: 1.352
  guess:
    step_ms: 1.553
    ttft_ms: 2.786
    tpot_ms: 1.553
    output_tok_s: 1.779
