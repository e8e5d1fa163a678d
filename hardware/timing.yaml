# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.
constants:
  all:
    launch: 0.8265
    small_batch_gain: 0.3145
    launch_overlap: 1.016
    memory_overhead: 0.5828
    compute_overhead: 0.4709
    attention_overhead: 0.5553
    indexer_overhead: 1.671
    link_overhead: 0.5842
    expert_unpack_gb_s: 29.9
    expert_unpack_rows: 49.88
    dense_unpack_gb_s: 40.07
    expert_tile_width: 152.9
    torch_score_passes: 2.151
    torch_slot_bytes: 187.6
    elementwise_passes: 8.901
    serial_mhc_us: 41.78
    draft_ms: 0.3538
    adaptive_rows: 120.2
    engram_read_us: 0.3759
    allreduce_launch: 0.7279
    allgather_launch: 1.245
    alltoall_launch: 1.706
    network_call_us: 50.0
    eager_layer_us: 2109.0
    eager_tp: 0.5777
    piecewise_share: 0.1568
    step_ms: 0.2703
    request_step_us: 16.29
    stream_row_us: 3.466
    request_ms: 19.98
    prompt_token_us: 0.35
    acceptance_spread: 0.1068
  python tokeniser:
    prompt_token_us: 9.22
  grace:
    eager_layer_us: 1.224
    engram_read_us: 0.599
  all_gather collectives:
    network_call_us: 1.935
  marlin experts:
    expert_unpack_rows: 0.1909
  cutlass experts:
    expert_unpack_rows: 0.6543
  triton dense:
    dense_unpack_gb_s: 0.06847
  sglang:
    eager_layer_us: 1.288
  deepinfer:
    eager_layer_us: 0.7032
    launch: 1.322
  hopper:
    launch: 1.879
  ampere:
    launch: 4.041
  blackwell-workstation:
    launch: 2.677
    link_overhead: 7.566
  amd:
    launch: 1.896
    compute_overhead: 5.772
  launch week:
    launch: 1.077
    allgather_launch: 3.466
    expert_unpack_rows: 0.4965
  launch week on amd:
    compute_overhead: 5.772
  earlier models:
    launch: 1.401
interval_factors:
  measured:
    step_ms: 1.116
    ttft_ms: 1.228
    tpot_ms: 1.116
    output_tok_s: 1.126
  related:
    step_ms: 1.147
    ttft_ms: 1.29
    tpot_ms: 1.147
    output_tok_s: 1.159
  guess:
    step_ms: 2.263
    ttft_ms: 2.685
    tpot_ms: 2.263
    output_tok_s: 1.583
