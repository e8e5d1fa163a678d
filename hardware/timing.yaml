# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.6272
    few_cores_power: 0.5917
    allreduce_launch: 0.6853
    alltoall_launch: 1.935
    memory: 1.0
    compute: 1.0
    gemm_memory: 1.017
    gemm_compute: 0.9419
    moe_memory: 0.8805
    moe_compute: 1.948
    attention_rate: 1.31
    indexer_rate: 1.353
    allreduce_rate: 1.279
    alltoall_rate: 1.627
    shared_pool_prefill: 0.9914
    launch_overlap: 0.8123
    moe_overlap: 0.6558
    alltoall_growth: 0.1271
    tile_rows: 40.26
    expert_tile_rows: 14.19
    expert_tile_width: 225.1
    tile_heads: 23.34
    elementwise_passes: 7.291
    sampling_passes: 4.422
    adaptive_rows: 88.69
    scan_tile_rows: 18.32
    step_ms: 0.2205
    request_step_us: 23.39
    stream_row_us: 4.246
    draft_ms: 0.5704
    engram_fetch_us: 47.28
    rdma_read_us: 0.01841
    eager_layer_us: 1245.0
    piecewise_share: 0.9858
    eager_tp: 0.6467
    mixed_step_ms: 72.15
    request_ms: 17.25
    prompt_token_us: 0.3967
    inflight_steps: 2.032
    wave_share: 0.6108
    wave_steps: 1.133
    acceptance_spread: 0.161
  vllm:
    compute: 0.9564
    memory: 1.089
    launch: 0.9523
    allreduce_launch: 0.9532
    alltoall_launch: 1.044
    step_ms: 0.8734
    draft_ms: 1.034
    request_ms: 0.8047
    inflight_steps: 0.7995
    stream_row_us: 2.07
    eager_layer_us: 0.816
    mixed_step_ms: 1.753
    shared_pool_prefill: 1.445
  sglang:
    compute: 1.054
    memory: 1.077
    launch: 0.9803
    allreduce_launch: 0.9545
    alltoall_launch: 1.034
    step_ms: 0.9048
    draft_ms: 1.263
    request_ms: 1.093
    inflight_steps: 1.187
    stream_row_us: 0.6784
    eager_layer_us: 1.771
    wave_share: 1.621
    wave_steps: 6.006
  deepinfer:
    compute: 1.046
    memory: 0.9871
    launch: 1.164
    allreduce_launch: 1.0
    alltoall_launch: 0.9571
    step_ms: 1.009
    draft_ms: 0.9936
    request_ms: 1.166
    inflight_steps: 1.114
    stream_row_us: 1.977
    eager_layer_us: 0.7711
    engram_fetch_us: 1.116
  hopper:
    memory: 0.9958
    launch: 1.654
    compute: 1.211
    indexer_rate: 0.5667
    scan_tile_rows: 2.743
  ampere:
    memory: 0.9945
    launch: 2.411
    compute: 0.6033
    indexer_rate: 0.9993
  blackwell-workstation:
    memory: 1.12
    launch: 2.005
    compute: 1.328
    indexer_rate: 0.9616
    allreduce_launch: 1.043
    allreduce_rate: 1.004
  amd:
    memory: 1.111
    launch: 2.001
    compute: 0.1275
    indexer_rate: 0.9811
  cdna3:
    launch: 1.154
    compute: 0.7349
  grace:
    eager_layer_us: 2.172
    request_ms: 1.367
  earlier models on hopper:
    launch: 0.9911
    compute: 0.7362
  earlier models:
    launch: 1.596
    compute: 0.7423
    memory: 0.9314
interval_factors:
  measured:
    step_ms: 1.115
    ttft_ms: 1.307
    tpot_ms: 1.184
    output_tok_s: 1.153
  related:
    step_ms: 1.142
    ttft_ms: 1.716
    tpot_ms: 1.185
    output_tok_s: 1.226
  guess:
    step_ms: 1.467
    ttft_ms: 2.47
    tpot_ms: 1.467
    output_tok_s: 1.819
