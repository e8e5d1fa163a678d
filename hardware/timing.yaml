# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8115
    small_batch_gain: 0.3002
    small_batch_rows: 8.181
    few_cores_power: 0.5596
    allreduce_launch: 0.6208
    alltoall_launch: 1.872
    memory: 1.0
    compute: 1.0
    gemm_memory: 1.016
    gemm_compute: 0.9447
    moe_memory: 1.021
    moe_compute: 1.978
    attention_rate: 1.214
    indexer_rate: 1.337
    allreduce_rate: 1.207
    alltoall_rate: 1.694
    live_prefill: 1.008
    launch_overlap: 0.878
    moe_overlap: 0.5498
    alltoall_growth: 0.08335
    tile_rows: 41.57
    expert_tile_rows: 16.28
    expert_tile_width: 209.6
    tile_heads: 22.52
    elementwise_passes: 7.865
    sampling_passes: 4.61
    adaptive_rows: 88.89
    scan_tile_rows: 17.64
    step_ms: 0.2245
    request_step_us: 20.2
    stream_row_us: 5.002
    stream_rows: 915.0
    draft_ms: 0.4583
    engram_fetch_us: 46.91
    rdma_read_us: 0.0184
    eager_layer_us: 1362.0
    piecewise_share: 0.5461
    eager_tp: 0.6622
    mixed_step_ms: 65.94
    request_ms: 16.2
    prompt_token_us: 0.4054
    inflight_steps: 1.961
    wave_share: 0.6152
    wave_steps: 1.138
    acceptance_spread: 0.2047
  vllm:
    compute: 0.9666
    memory: 1.092
    launch: 0.9621
    allreduce_launch: 0.9208
    alltoall_launch: 0.9925
    step_ms: 0.8461
    draft_ms: 0.9781
    request_ms: 0.886
    inflight_steps: 0.849
    stream_row_us: 2.516
    eager_layer_us: 1.074
    mixed_step_ms: 1.657
    live_prefill: 1.439
  sglang:
    compute: 1.047
    memory: 1.072
    launch: 0.9868
    allreduce_launch: 0.964
    alltoall_launch: 1.055
    step_ms: 0.9306
    draft_ms: 1.119
    request_ms: 1.039
    inflight_steps: 1.111
    stream_row_us: 0.8459
    eager_layer_us: 1.736
    wave_share: 1.61
    wave_steps: 3.681
  deepinfer:
    compute: 1.051
    memory: 0.9836
    launch: 1.093
    allreduce_launch: 1.0
    alltoall_launch: 0.9783
    step_ms: 1.026
    draft_ms: 1.01
    request_ms: 1.102
    inflight_steps: 1.114
    stream_row_us: 2.111
    eager_layer_us: 0.7779
    engram_fetch_us: 1.144
  hopper:
    launch: 1.59
    compute: 1.239
    indexer_rate: 0.5843
    scan_tile_rows: 2.928
  ampere:
    launch: 1.813
    compute: 0.6202
    indexer_rate: 0.9993
  blackwell-workstation:
    launch: 1.945
    compute: 1.488
    indexer_rate: 0.9855
    allreduce_launch: 1.082
    allreduce_rate: 1.053
  amd:
    launch: 1.907
    compute: 0.149
    indexer_rate: 0.9009
  cdna3:
    launch: 1.179
    compute: 0.7032
  grace:
    eager_layer_us: 1.541
    piecewise_share: 1.725
    request_ms: 1.372
  earlier models on hopper:
    launch: 0.9949
    compute: 0.7766
  earlier models:
    launch: 1.31
    compute: 0.8147
    memory: 1.033
interval_factors:
  measured:
    step_ms: 1.089
    ttft_ms: 1.274
    tpot_ms: 1.179
    output_tok_s: 1.107
  related:
    step_ms: 1.135
    ttft_ms: 1.756
    tpot_ms: 1.2
    output_tok_s: 1.223
  guess:
    step_ms: 1.508
    ttft_ms: 2.525
    tpot_ms: 1.508
    output_tok_s: 1.818
