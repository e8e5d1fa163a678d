# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8482
    small_batch_gain: 0.321
    launch_overlap: 1.393
    memory_overhead: 0.4565
    compute_overhead: 0.8484
    attention_overhead: 0.5573
    indexer_overhead: 1.684
    link_overhead: 0.6833
    expert_unpack_gb_s: 36.47
    expert_unpack_rows: 51.82
    dense_unpack_gb_s: 49.53
    expert_tile_width: 111.9
    torch_score_passes: 1.944
    torch_slot_bytes: 178.9
    elementwise_passes: 9.507
    draft_ms: 0.348
    adaptive_rows: 126.6
    engram_read_us: 0.5323
    allreduce_launch: 0.7079
    allgather_launch: 2.035
    alltoall_launch: 1.724
    network_call_us: 195.5
    eager_layer_us: 2003.0
    eager_tp: 0.7445
    piecewise_share: 0.1824
    step_ms: 0.2553
    request_step_us: 24.59
    stream_row_us: 3.986
    request_ms: 21.52
    prompt_token_us: 0.35
    acceptance_spread: 0.09703
  python tokeniser:
    prompt_token_us: 9.946
  grace:
    eager_layer_us: 1.065
    engram_read_us: 0.215
  marlin experts:
    expert_unpack_rows: 0.1421
  cutlass experts:
    expert_unpack_rows: 0.6381
  triton dense:
    dense_unpack_gb_s: 0.05616
  sglang:
    eager_layer_us: 1.047
  sglang on hopper:
    launch: 1.555
  deepinfer:
    eager_layer_us: 0.6843
    launch: 1.32
  hopper:
    launch: 1.858
    compute_overhead: 0.6417
  ampere:
    launch: 4.093
  blackwell-workstation:
    launch: 2.651
    link_overhead: 7.77
  amd:
    launch: 1.833
    compute_overhead: 25.81
  launch week:
    launch: 1.103
    allgather_launch: 4.482
  earlier models:
    launch: 1.45
interval_factors:
  measured:
    step_ms: 1.08
    ttft_ms: 1.279
    tpot_ms: 1.08
    output_tok_s: 1.134
  related:
    step_ms: 1.139
    ttft_ms: 1.516
    tpot_ms: 1.139
    output_tok_s: 1.238
  guess:
    step_ms: 1.944
    ttft_ms: 2.355
    tpot_ms: 1.944
    output_tok_s: 1.563
