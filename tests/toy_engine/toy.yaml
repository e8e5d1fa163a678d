title: Toy
source: The least that an engine must state. It exists only in the tests.
generations: [hopper, blackwell]
architectures: [v4.1]
has_server: true
vision_pools: false
usual_tp: 8
offload: none

engram: host
bounded_replay: false
draft_tokens: 0
prefill_wait_steps: 0
default_limits:
  - {max_batched_tokens: 4096, max_requests: 48}

index_records:
  - {names: [mxfp4], format: mxfp4}
kv_records:
  - {names: [nvfp4], format: nvfp4, window: mxfp8, page_tokens: 100}
compact_kv_dtypes: []
moe_backends: []
default_moe_backends: {}

load_buffers_gib: 1
context_gib: 2

releases:
  1.0.0: {}

flags:
  - {field: model, name: --model}
  - {field: tp, name: --gpus}
  - {field: mem_fraction, name: --memory}
  - {field: max_context, name: --context}
  - {field: max_batched_tokens, name: --chunk}
  - {field: max_requests, name: --requests}
