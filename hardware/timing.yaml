# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8292
    small_batch_gain: 0.3094
    launch_overlap: 1.154
    memory_overhead: 0.541
    compute_overhead: 0.5015
    attention_overhead: 0.553
    indexer_overhead: 1.174
    link_overhead: 0.6305
    expert_unpack_gb_s: 29.84
    expert_unpack_rows: 50.03
    dense_unpack_gb_s: 40.04
    expert_tile_width: 155.9
    torch_score_passes: 2.322
    torch_slot_bytes: 194.8
    elementwise_passes: 8.99
    serial_mhc_us: 42.79
    draft_ms: 0.3427
    adaptive_rows: 124.7
    engram_read_us: 0.4545
    allreduce_launch: 0.7364
    allgather_launch: 1.321
    alltoall_launch: 1.632
    network_call_us: 50.0
    eager_layer_us: 2125.0
    eager_tp: 0.5874
    piecewise_share: 0.1632
    step_ms: 0.27
    request_step_us: 16.36
    stream_row_us: 3.592
    request_ms: 17.54
    prompt_token_us: 0.35
    acceptance_spread: 0.11
  python tokeniser:
    prompt_token_us: 9.163
  grace:
    eager_layer_us: 1.199
    engram_read_us: 0.4911
  all_gather collectives:
    network_call_us: 1.928
  marlin experts:
    expert_unpack_rows: 0.1913
  cutlass experts:
    expert_unpack_rows: 0.6704
  triton dense:
    dense_unpack_gb_s: 0.06876
  sglang:
    eager_layer_us: 1.267
  deepinfer:
    eager_layer_us: 0.8023
    launch: 1.37
  hopper:
    launch: 1.886
    compute_overhead: 1.02
  ampere:
    launch: 4.03
  blackwell-workstation:
    launch: 2.68
    link_overhead: 7.061
  amd:
    launch: 1.897
    compute_overhead: 23.7
  launch week:
    launch: 1.08
    allgather_launch: 3.266
    compute_overhead: 1.162
    expert_unpack_rows: 0.4972
  earlier models:
    launch: 1.402
interval_factors:
  measured:
    step_ms: 1.108
    ttft_ms: 1.215
    tpot_ms: 1.108
    output_tok_s: 1.116
  related:
    step_ms: 1.15
    ttft_ms: 1.303
    tpot_ms: 1.15
    output_tok_s: 1.161
  guess:
    step_ms: 2.35
    ttft_ms: 2.695
    tpot_ms: 2.35
    output_tok_s: 1.615
