# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8358
    small_batch_gain: 0.3236
    small_batch_rows: 8.396
    few_cores_power: 0.5838
    allreduce_launch: 0.5939
    alltoall_launch: 1.833
    memory: 1.0
    compute: 1.0
    gemm_memory: 1.017
    gemm_compute: 0.9303
    moe_memory: 1.004
    moe_compute: 2.001
    attention_rate: 1.236
    indexer_rate: 1.338
    allreduce_rate: 1.241
    alltoall_rate: 1.676
    shared_pool_prefill: 1.0
    launch_overlap: 0.9134
    moe_overlap: 0.5353
    alltoall_growth: 0.08434
    tile_rows: 41.53
    expert_tile_rows: 13.67
    expert_tile_width: 211.4
    tile_heads: 23.64
    elementwise_passes: 7.581
    sampling_passes: 4.597
    adaptive_rows: 89.88
    scan_tile_rows: 17.7
    step_ms: 0.2152
    request_step_us: 20.18
    stream_row_us: 4.7
    draft_ms: 0.4593
    engram_fetch_us: 46.16
    rdma_read_us: 0.0182
    eager_layer_us: 1346.0
    piecewise_share: 0.5585
    eager_tp: 0.6745
    mixed_step_ms: 65.69
    request_ms: 16.55
    prompt_token_us: 0.4047
    inflight_steps: 1.993
    wave_share: 0.6123
    wave_steps: 1.161
    acceptance_spread: 0.2057
  vllm:
    compute: 0.9633
    memory: 1.093
    launch: 0.9652
    allreduce_launch: 0.9173
    alltoall_launch: 0.9888
    step_ms: 0.8405
    draft_ms: 0.9937
    request_ms: 0.8665
    inflight_steps: 0.8334
    stream_row_us: 2.153
    eager_layer_us: 1.068
    mixed_step_ms: 1.661
    shared_pool_prefill: 1.455
  sglang:
    compute: 1.05
    memory: 1.077
    launch: 0.9876
    allreduce_launch: 0.957
    alltoall_launch: 1.059
    step_ms: 0.9161
    draft_ms: 1.119
    request_ms: 1.037
    inflight_steps: 1.128
    stream_row_us: 0.9168
    eager_layer_us: 1.732
    wave_share: 1.617
    wave_steps: 5.279
  deepinfer:
    compute: 1.046
    memory: 0.9873
    launch: 1.097
    allreduce_launch: 1.0
    alltoall_launch: 0.973
    step_ms: 1.017
    draft_ms: 0.9956
    request_ms: 1.134
    inflight_steps: 1.121
    stream_row_us: 1.895
    eager_layer_us: 0.7576
    engram_fetch_us: 1.128
  hopper:
    launch: 1.582
    compute: 1.199
    indexer_rate: 0.5914
    scan_tile_rows: 2.859
  ampere:
    launch: 2.249
    compute: 0.5996
    indexer_rate: 0.9993
  blackwell-workstation:
    launch: 1.923
    compute: 1.408
    indexer_rate: 0.9803
    allreduce_launch: 1.05
    allreduce_rate: 1.047
  amd:
    launch: 1.887
    compute: 0.1347
    indexer_rate: 0.9339
  cdna3:
    launch: 1.174
    compute: 0.7121
  grace:
    eager_layer_us: 1.575
    piecewise_share: 1.787
    request_ms: 1.308
  earlier models on hopper:
    launch: 0.9968
    compute: 0.7296
  earlier models:
    launch: 1.561
    compute: 0.7518
    memory: 0.9835
interval_factors:
  measured:
    step_ms: 1.087
    ttft_ms: 1.274
    tpot_ms: 1.165
    output_tok_s: 1.114
  related:
    step_ms: 1.136
    ttft_ms: 1.666
    tpot_ms: 1.192
    output_tok_s: 1.226
  guess:
    step_ms: 1.482
    ttft_ms: 2.479
    tpot_ms: 1.482
    output_tok_s: 1.812
