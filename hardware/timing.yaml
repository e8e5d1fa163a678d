# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8145
    small_batch_gain: 0.3096
    small_batch_rows: 8.667
    few_cores_power: 0.5529
    allreduce_launch: 0.6182
    alltoall_launch: 1.832
    memory: 1.0
    compute: 1.0
    gemm_memory: 1.012
    gemm_compute: 0.9444
    moe_memory: 1.013
    moe_compute: 1.976
    attention_rate: 1.23
    indexer_rate: 1.345
    allreduce_rate: 1.212
    alltoall_rate: 1.685
    live_prefill: 1.001
    launch_overlap: 0.8757
    moe_overlap: 0.5253
    alltoall_growth: 0.08299
    tile_rows: 39.94
    expert_tile_rows: 18.04
    expert_tile_width: 214.4
    tile_heads: 22.7
    elementwise_passes: 7.843
    sampling_passes: 4.597
    adaptive_rows: 88.86
    scan_tile_rows: 17.46
    step_ms: 0.2248
    request_step_us: 19.07
    stream_row_us: 5.213
    stream_rows: 905.1
    draft_ms: 0.4554
    engram_fetch_us: 47.28
    rdma_read_us: 0.01852
    eager_layer_us: 1371.0
    piecewise_share: 0.5621
    eager_tp: 0.7106
    mixed_step_ms: 66.37
    request_ms: 14.73
    prompt_token_us: 0.4051
    inflight_steps: 1.963
    wave_share: 0.6129
    wave_steps: 1.095
    acceptance_spread: 0.1621
  vllm:
    compute: 0.9641
    memory: 1.1
    launch: 0.9643
    allreduce_launch: 0.9189
    alltoall_launch: 1.008
    step_ms: 0.8523
    draft_ms: 0.9841
    request_ms: 0.9156
    inflight_steps: 0.8693
    stream_row_us: 2.53
    eager_layer_us: 1.055
    mixed_step_ms: 1.634
    live_prefill: 1.459
  sglang:
    compute: 1.047
    memory: 1.06
    launch: 0.987
    allreduce_launch: 0.965
    alltoall_launch: 1.02
    step_ms: 0.9234
    draft_ms: 1.103
    request_ms: 1.006
    inflight_steps: 1.099
    stream_row_us: 0.9781
    eager_layer_us: 1.717
    wave_share: 1.617
  deepinfer:
    compute: 1.056
    memory: 0.9866
    launch: 1.091
    allreduce_launch: 1.0
    alltoall_launch: 0.991
    step_ms: 1.028
    draft_ms: 1.013
    request_ms: 1.082
    inflight_steps: 1.1
    stream_row_us: 2.05
    eager_layer_us: 0.8162
    engram_fetch_us: 1.157
  hopper:
    launch: 1.593
    compute: 1.278
    indexer_rate: 0.5553
    scan_tile_rows: 2.899
  ampere:
    launch: 1.729
    compute: 0.6237
    indexer_rate: 0.9992
  blackwell-workstation:
    launch: 1.946
    compute: 1.535
    indexer_rate: 0.9816
    allreduce_launch: 1.082
    allreduce_rate: 1.083
  amd:
    launch: 1.911
    compute: 0.1586
    indexer_rate: 0.8809
  cdna3:
    launch: 1.163
    compute: 0.6806
  grace:
    eager_layer_us: 1.555
    piecewise_share: 1.759
    request_ms: 1.391
  earlier models on hopper:
    launch: 0.9909
    compute: 0.7806
  earlier models:
    launch: 1.32
    compute: 0.7989
    memory: 0.9887
interval_factors:
  measured:
    step_ms: 1.089
    ttft_ms: 1.365
    tpot_ms: 1.172
    output_tok_s: 1.116
  related:
    step_ms: 1.139
    ttft_ms: 1.761
    tpot_ms: 1.204
    output_tok_s: 1.221
  guess:
    step_ms: 1.429
    ttft_ms: 2.483
    tpot_ms: 1.429
    output_tok_s: 1.818
