# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8414
    small_batch_gain: 0.3152
    launch_overlap: 1.393
    memory_overhead: 0.4836
    compute_overhead: 0.7799
    attention_overhead: 0.6333
    indexer_overhead: 1.785
    link_overhead: 0.6308
    expert_unpack_gb_s: 36.37
    expert_unpack_rows: 51.95
    dense_unpack_gb_s: 52.84
    expert_tile_width: 114.5
    torch_score_passes: 1.981
    torch_slot_bytes: 186.6
    elementwise_passes: 9.349
    draft_ms: 0.3436
    adaptive_rows: 127.3
    engram_read_us: 0.5357
    allreduce_launch: 0.7161
    allgather_launch: 2.092
    alltoall_launch: 1.719
    network_call_us: 195.6
    eager_layer_us: 2087.0
    eager_tp: 0.6231
    piecewise_share: 0.1786
    step_ms: 0.253
    request_step_us: 24.52
    stream_row_us: 3.839
    request_ms: 22.31
    prompt_token_us: 0.35
    acceptance_spread: 0.09703
  python tokeniser:
    prompt_token_us: 9.451
  grace:
    eager_layer_us: 1.07
    engram_read_us: 0.2406
  marlin experts:
    expert_unpack_rows: 0.1432
  cutlass experts:
    expert_unpack_rows: 0.6809
  triton dense:
    dense_unpack_gb_s: 0.05521
  sglang:
    eager_layer_us: 1.092
  sglang on hopper:
    launch: 1.586
  deepinfer:
    eager_layer_us: 0.651
    launch: 1.327
  hopper:
    launch: 1.855
    compute_overhead: 0.6087
  ampere:
    launch: 4.104
  blackwell-workstation:
    launch: 2.66
    link_overhead: 8.316
  amd:
    launch: 1.815
    compute_overhead: 28.04
  launch week:
    launch: 1.116
    allgather_launch: 4.351
  earlier models:
    launch: 1.455
interval_factors:
  measured:
    step_ms: 1.118
    ttft_ms: 1.407
    tpot_ms: 1.118
    output_tok_s: 1.191
  related:
    step_ms: 1.159
    ttft_ms: 1.567
    tpot_ms: 1.159
    output_tok_s: 1.258
  guess:
    step_ms: 2.204
    ttft_ms: 2.506
    tpot_ms: 2.204
    output_tok_s: 1.664
