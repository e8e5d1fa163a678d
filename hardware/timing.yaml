# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8292
    small_batch_gain: 0.3156
    launch_overlap: 1.031
    memory_overhead: 0.5773
    compute_overhead: 0.481
    attention_overhead: 0.5488
    indexer_overhead: 1.658
    link_overhead: 0.5871
    expert_unpack_gb_s: 30.04
    expert_unpack_rows: 49.83
    dense_unpack_gb_s: 40.18
    expert_tile_width: 153.7
    torch_score_passes: 2.139
    torch_slot_bytes: 182.3
    elementwise_passes: 8.911
    serial_mhc_us: 40.56
    draft_ms: 0.3583
    adaptive_rows: 120.3
    engram_read_us: 0.3755
    allreduce_launch: 0.7213
    allgather_launch: 1.247
    alltoall_launch: 1.705
    network_call_us: 50.0
    eager_layer_us: 2109.0
    eager_tp: 0.5793
    piecewise_share: 0.157
    step_ms: 0.2691
    request_step_us: 16.23
    stream_row_us: 3.473
    request_ms: 19.91
    prompt_token_us: 0.35
    acceptance_spread: 0.1066
  python tokeniser:
    prompt_token_us: 9.218
  grace:
    eager_layer_us: 1.224
    engram_read_us: 0.5979
  all_gather collectives:
    network_call_us: 1.936
  marlin experts:
    expert_unpack_rows: 0.19
  cutlass experts:
    expert_unpack_rows: 0.6514
  triton dense:
    dense_unpack_gb_s: 0.06631
  sglang:
    eager_layer_us: 1.286
  deepinfer:
    eager_layer_us: 0.7029
    launch: 1.321
  hopper:
    launch: 1.88
  ampere:
    launch: 4.036
  blackwell-workstation:
    launch: 2.674
    link_overhead: 7.545
  amd:
    launch: 1.897
    compute_overhead: 5.717
  launch week:
    launch: 1.075
    allgather_launch: 3.465
    expert_unpack_rows: 0.4962
  launch week on amd:
    compute_overhead: 5.717
  earlier models:
    launch: 1.399
interval_factors:
  measured:
    step_ms: 1.117
    ttft_ms: 1.229
    tpot_ms: 1.117
    output_tok_s: 1.126
  related:
    step_ms: 1.146
    ttft_ms: 1.291
    tpot_ms: 1.146
    output_tok_s: 1.159
  guess:
    step_ms: 2.265
    ttft_ms: 2.668
    tpot_ms: 2.265
    output_tok_s: 1.584
