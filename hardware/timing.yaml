# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8412
    small_batch_gain: 0.3146
    launch_overlap: 1.381
    memory_overhead: 0.4836
    compute_overhead: 0.7757
    attention_overhead: 0.6362
    indexer_overhead: 1.802
    link_overhead: 0.629
    expert_unpack_gb_s: 36.26
    expert_unpack_rows: 52.12
    dense_unpack_gb_s: 53.24
    expert_tile_width: 113.7
    torch_score_passes: 1.959
    torch_slot_bytes: 185.7
    elementwise_passes: 9.384
    draft_ms: 0.3391
    adaptive_rows: 127.8
    engram_read_us: 0.5343
    allreduce_launch: 0.7141
    allgather_launch: 2.044
    alltoall_launch: 1.725
    network_call_us: 195.7
    eager_layer_us: 2013.0
    eager_tp: 0.7207
    piecewise_share: 0.1811
    step_ms: 0.2539
    request_step_us: 24.59
    stream_row_us: 3.97
    request_ms: 21.85
    prompt_token_us: 0.35
    acceptance_spread: 0.09711
  python tokeniser:
    prompt_token_us: 9.888
  grace:
    eager_layer_us: 1.068
    engram_read_us: 0.2418
  marlin experts:
    expert_unpack_rows: 0.1427
  cutlass experts:
    expert_unpack_rows: 0.6868
  triton dense:
    dense_unpack_gb_s: 0.05478
  sglang:
    eager_layer_us: 1.056
  sglang on hopper:
    launch: 1.582
  deepinfer:
    eager_layer_us: 0.6746
    launch: 1.323
  hopper:
    launch: 1.859
    compute_overhead: 0.629
  ampere:
    launch: 4.106
  blackwell-workstation:
    launch: 2.659
    link_overhead: 8.292
  amd:
    launch: 1.821
    compute_overhead: 27.98
  launch week:
    launch: 1.112
    allgather_launch: 4.449
  earlier models:
    launch: 1.456
interval_factors:
  measured:
    step_ms: 1.093
    ttft_ms: 1.326
    tpot_ms: 1.093
    output_tok_s: 1.155
  related:
    step_ms: 1.152
    ttft_ms: 1.565
    tpot_ms: 1.152
    output_tok_s: 1.258
  guess:
    step_ms: 2.209
    ttft_ms: 2.5
    tpot_ms: 2.209
    output_tok_s: 1.663
