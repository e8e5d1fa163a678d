# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 1.046
    small_batch_gain: 0.3419
    launch_overlap: 1.232
    memory_overhead: 0.3543
    compute_overhead: 0.5682
    attention_overhead: 0.5307
    indexer_overhead: 1.927
    link_overhead: 0.5342
    expert_unpack_gb_s: 35.0
    expert_unpack_rows: 7.597
    dense_unpack_gb_s: 54.0
    expert_tile_rows: 4.455
    expert_tile_width: 84.82
    torch_score_passes: 1.625
    torch_slot_bytes: 150.7
    elementwise_passes: 7.936
    draft_ms: 0.2602
    adaptive_rows: 100.9
    engram_read_us: 0.4878
    allreduce_launch: 0.7232
    allgather_launch: 2.323
    alltoall_launch: 1.926
    network_call_us: 190.6
    eager_layer_us: 2197.0
    eager_tp: 0.5637
    piecewise_share: 0.1728
    step_ms: 0.2405
    request_step_us: 31.97
    stream_row_us: 5.162
    request_ms: 27.5
    prompt_token_us: 0.371
    acceptance_spread: 0.103
  humming experts:
    expert_unpack_rows: 4.218
  cutlass experts:
    expert_unpack_rows: 3.26
  grace:
    eager_layer_us: 1.13
  python tokeniser:
    prompt_token_us: 8.441
  vllm:
    compute_overhead: 1.998
    memory_overhead: 1.13
    launch: 0.7682
    stream_row_us: 0.4884
  sglang:
    eager_layer_us: 1.015
  deepinfer:
    eager_layer_us: 0.6167
  hopper:
    launch: 2.118
    compute_overhead: 0.401
    indexer_overhead: 0.7245
  ampere:
    launch: 4.254
  blackwell-workstation:
    launch: 2.784
    allreduce_launch: 0.7616
    link_overhead: 9.543
  amd:
    launch: 2.097
    compute_overhead: 20.96
  triton dense:
    dense_unpack_gb_s: 0.0495
  launch week:
    launch: 1.021
    allgather_launch: 4.203
  earlier models:
    launch: 1.085
    compute_overhead: 1.336
interval_factors:
  measured:
    step_ms: 1.131
    ttft_ms: 1.406
    tpot_ms: 1.131
    output_tok_s: 1.158
  related:
    step_ms: 1.223
    ttft_ms: 1.747
    tpot_ms: 1.223
    output_tok_s: 1.272
  guess:
    step_ms: 1.548
    ttft_ms: 3.357
    tpot_ms: 1.548
    output_tok_s: 1.685
