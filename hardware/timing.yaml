# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8529
    small_batch_gain: 0.3173
    launch_overlap: 1.374
    memory_overhead: 0.4629
    compute_overhead: 0.8464
    attention_overhead: 0.5577
    indexer_overhead: 1.644
    link_overhead: 0.6814
    expert_unpack_gb_s: 37.27
    expert_unpack_rows: 51.55
    dense_unpack_gb_s: 48.95
    expert_tile_width: 112.7
    torch_score_passes: 2.001
    torch_slot_bytes: 180.7
    elementwise_passes: 9.508
    draft_ms: 0.3587
    adaptive_rows: 126.0
    engram_read_us: 0.532
    allreduce_launch: 0.7047
    allgather_launch: 2.033
    alltoall_launch: 1.692
    network_call_us: 196.4
    eager_layer_us: 2047.0
    eager_tp: 0.7005
    piecewise_share: 0.1802
    step_ms: 0.2493
    request_step_us: 24.18
    stream_row_us: 3.963
    request_ms: 22.14
    prompt_token_us: 0.35
    acceptance_spread: 0.106
  python tokeniser:
    prompt_token_us: 8.841
  grace:
    eager_layer_us: 1.058
    engram_read_us: 0.216
  marlin experts:
    expert_unpack_rows: 0.1405
  cutlass experts:
    expert_unpack_rows: 0.6419
  triton dense:
    dense_unpack_gb_s: 0.05632
  sglang:
    eager_layer_us: 1.055
  sglang on hopper:
    launch: 1.538
  deepinfer:
    eager_layer_us: 0.6676
    launch: 1.316
  hopper:
    launch: 1.838
    compute_overhead: 0.6261
  ampere:
    launch: 4.056
  blackwell-workstation:
    launch: 2.628
    link_overhead: 7.845
  amd:
    launch: 1.813
    compute_overhead: 25.98
  launch week:
    launch: 1.106
    allgather_launch: 4.472
  earlier models:
    launch: 1.278
interval_factors:
  measured:
    step_ms: 1.082
    ttft_ms: 1.249
    tpot_ms: 1.082
    output_tok_s: 1.122
  related:
    step_ms: 1.15
    ttft_ms: 1.478
    tpot_ms: 1.15
    output_tok_s: 1.225
  guess:
    step_ms: 1.978
    ttft_ms: 2.365
    tpot_ms: 1.978
    output_tok_s: 1.569
