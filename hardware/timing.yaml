# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8317
    small_batch_gain: 0.3107
    launch_overlap: 1.344
    memory_overhead: 0.5343
    compute_overhead: 0.76
    attention_overhead: 0.6167
    indexer_overhead: 1.938
    link_overhead: 0.5805
    expert_unpack_gb_s: 30.48
    expert_unpack_rows: 49.24
    dense_unpack_gb_s: 38.16
    expert_tile_width: 152.2
    torch_score_passes: 2.003
    torch_slot_bytes: 179.6
    elementwise_passes: 9.877
    serial_mhc_us: 42.66
    draft_ms: 0.3514
    adaptive_rows: 128.5
    engram_read_us: 0.5275
    allreduce_launch: 0.7645
    allgather_launch: 1.158
    alltoall_launch: 1.698
    network_call_us: 50.0
    eager_layer_us: 2209.0
    eager_tp: 0.5025
    piecewise_share: 0.1524
    step_ms: 0.2636
    request_step_us: 19.89
    stream_row_us: 3.864
    request_ms: 23.61
    prompt_token_us: 0.35
    acceptance_spread: 0.1065
  python tokeniser:
    prompt_token_us: 9.444
  grace:
    eager_layer_us: 1.207
    engram_read_us: 0.2251
  all_gather collectives:
    network_call_us: 1.938
  marlin experts:
    expert_unpack_rows: 0.1752
  cutlass experts:
    expert_unpack_rows: 0.6455
  triton dense:
    dense_unpack_gb_s: 0.07355
  sglang:
    eager_layer_us: 1.276
  deepinfer:
    eager_layer_us: 0.7296
    launch: 1.329
  hopper:
    launch: 1.885
    compute_overhead: 0.7074
  ampere:
    launch: 4.098
  blackwell-workstation:
    launch: 2.685
    link_overhead: 8.64
  amd:
    launch: 1.873
    compute_overhead: 7.387
  launch week:
    launch: 1.084
    allgather_launch: 3.894
    compute_overhead: 3.441
    expert_unpack_rows: 0.5954
  earlier models:
    launch: 1.404
interval_factors:
  measured:
    step_ms: 1.102
    ttft_ms: 1.296
    tpot_ms: 1.102
    output_tok_s: 1.118
  related:
    step_ms: 1.165
    ttft_ms: 1.501
    tpot_ms: 1.165
    output_tok_s: 1.191
  guess:
    step_ms: 2.465
    ttft_ms: 2.614
    tpot_ms: 2.465
    output_tok_s: 1.557
