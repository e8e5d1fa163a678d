# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8497
    small_batch_gain: 0.3098
    launch_overlap: 1.457
    memory_overhead: 0.544
    compute_overhead: 0.7358
    attention_overhead: 0.6235
    indexer_overhead: 1.838
    link_overhead: 0.6013
    expert_unpack_gb_s: 37.44
    expert_unpack_rows: 51.55
    dense_unpack_gb_s: 53.81
    expert_tile_width: 113.0
    torch_score_passes: 2.038
    torch_slot_bytes: 197.8
    elementwise_passes: 10.15
    draft_ms: 0.3318
    adaptive_rows: 130.6
    engram_read_us: 0.5394
    allreduce_launch: 0.7021
    allgather_launch: 2.06
    alltoall_launch: 1.686
    network_call_us: 50.0
    eager_layer_us: 2008.0
    eager_tp: 0.6041
    piecewise_share: 0.1939
    step_ms: 0.2531
    request_step_us: 20.06
    stream_row_us: 3.497
    request_ms: 20.48
    prompt_token_us: 0.35
    acceptance_spread: 0.09843
  python tokeniser:
    prompt_token_us: 9.336
  grace:
    eager_layer_us: 1.249
    engram_read_us: 0.2236
  all_gather collectives:
    network_call_us: 3.937
  marlin experts:
    expert_unpack_rows: 0.1499
  cutlass experts:
    expert_unpack_rows: 0.6794
  triton dense:
    dense_unpack_gb_s: 0.05687
  sglang:
    eager_layer_us: 1.171
  sglang on hopper:
    launch: 1.616
  deepinfer:
    eager_layer_us: 0.6175
    launch: 1.328
  hopper:
    launch: 1.848
    compute_overhead: 0.4996
  ampere:
    launch: 4.076
  blackwell-workstation:
    launch: 2.631
    link_overhead: 8.641
  amd:
    launch: 1.827
    compute_overhead: 6.178
  launch week:
    launch: 1.094
    allgather_launch: 4.187
    compute_overhead: 5.191
    expert_unpack_rows: 0.737
  earlier models:
    launch: 1.438
interval_factors:
  measured:
    step_ms: 1.138
    ttft_ms: 1.499
    tpot_ms: 1.138
    output_tok_s: 1.203
  related:
    step_ms: 1.156
    ttft_ms: 1.574
    tpot_ms: 1.156
    output_tok_s: 1.231
  guess:
    step_ms: 2.269
    ttft_ms: 2.572
    tpot_ms: 2.269
    output_tok_s: 1.668
