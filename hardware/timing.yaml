# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8281
    small_batch_gain: 0.3137
    launch_overlap: 1.04
    memory_overhead: 0.5828
    compute_overhead: 0.4749
    attention_overhead: 0.5456
    indexer_overhead: 1.713
    link_overhead: 0.5872
    expert_unpack_gb_s: 29.99
    expert_unpack_rows: 49.93
    dense_unpack_gb_s: 40.07
    expert_tile_width: 153.0
    torch_score_passes: 2.133
    torch_slot_bytes: 186.6
    elementwise_passes: 8.881
    serial_mhc_us: 41.75
    draft_ms: 0.355
    adaptive_rows: 119.8
    engram_read_us: 0.3532
    allreduce_launch: 0.7226
    allgather_launch: 1.246
    alltoall_launch: 1.71
    network_call_us: 50.0
    eager_layer_us: 2117.0
    eager_tp: 0.5762
    piecewise_share: 0.1604
    step_ms: 0.2698
    request_step_us: 16.37
    stream_row_us: 3.436
    request_ms: 19.36
    prompt_token_us: 0.35
    acceptance_spread: 0.1088
  python tokeniser:
    prompt_token_us: 9.257
  grace:
    eager_layer_us: 1.226
    engram_read_us: 0.6335
  all_gather collectives:
    network_call_us: 1.937
  marlin experts:
    expert_unpack_rows: 0.1888
  cutlass experts:
    expert_unpack_rows: 0.6579
  triton dense:
    dense_unpack_gb_s: 0.06822
  sglang:
    eager_layer_us: 1.287
  deepinfer:
    eager_layer_us: 0.6917
    launch: 1.328
  hopper:
    launch: 1.879
  ampere:
    launch: 4.036
  blackwell-workstation:
    launch: 2.674
    link_overhead: 7.598
  amd:
    launch: 1.891
    compute_overhead: 5.811
  launch week:
    launch: 1.078
    allgather_launch: 3.473
    expert_unpack_rows: 0.4995
  launch week on amd:
    compute_overhead: 5.811
  earlier models:
    launch: 1.401
interval_factors:
  measured:
    step_ms: 1.117
    ttft_ms: 1.236
    tpot_ms: 1.117
    output_tok_s: 1.127
  related:
    step_ms: 1.147
    ttft_ms: 1.3
    tpot_ms: 1.147
    output_tok_s: 1.159
  guess:
    step_ms: 2.265
    ttft_ms: 2.685
    tpot_ms: 2.265
    output_tok_s: 1.584
