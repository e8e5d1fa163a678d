# What the fit may move, by scope: [prior, standard deviation of its logarithm]. See docs/accuracy.md.
# A scope's values multiply those of `all`, whose priors are the defaults in dsv41sim/timing/constants.py.
spread: 0.4  # of each constant of `all` that is not listed
scopes:
  all:
    expert_unpack_gb_s: [1, 0.25]  # Humming's timings on H100 and H200 stand behind these two
    expert_unpack_rows: [1, 0.25]
    engram_read_us: [1, 1.2]
    network_call_us: [1, 0]  # held: DeepEP's calls take 20 to 70 us more on 2 to 8 nodes than on one
    prompt_token_us: [1, 0]  # held: fastokens took 0.26 to 0.40 us a token on one CPU core
  python tokeniser: {prompt_token_us: [7, 0.4]}  # Hugging Face's took 1.5 to 3.2 on the same core
  grace: {eager_layer_us: [1.4, 0.4], engram_read_us: [1, 1.0]}  # one eager expert layer: 445 us against 320
  all_gather collectives: {network_call_us: [1, 1.0]}  # NCCL, of which no timing across nodes is published
  marlin experts: {expert_unpack_rows: [0.5, 0.7]}  # from the same timings as Humming's
  cutlass experts: {expert_unpack_rows: [0.3, 0.7]}
  triton dense: {dense_unpack_gb_s: [1, 2.0]}
  sglang: {eager_layer_us: [1, 0.6]}
  deepinfer: {eager_layer_us: [1, 0.6], launch: [1, 0.3]}
  hopper: {launch: [1, 0.5]}
  ampere: {launch: [1, 0.7]}
  blackwell-workstation: {launch: [1, 0.7], link_overhead: [1, 1.0]}
  amd: {launch: [1, 0.7], compute_overhead: [1, 1.5]}
  # Like a fork, a build of the launch week has its own kernels, which must not set those of later releases.
  launch week: {launch: [1, 0.4], allgather_launch: [1, 1.2], expert_unpack_rows: [1, 0.5]}
  launch week on amd: {compute_overhead: [1, 1.5]}
  earlier models: {launch: [1, 0.6]}
# A tuned fork is not the stock engine. Each gets these factors of its own, which are fitted and then dropped.
fork_spreads: {launch: 0.4, compute_overhead: 0.7, eager_layer_us: 0.6}
# So does each other author's host, whose CPU no source names. The constants are then those of a usual host.
host_spreads: {eager_layer_us: 0.3, request_ms: 0.3}
