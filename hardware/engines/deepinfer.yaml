title: DeepInfer
source: >-
  DeepInfer 0.1.0 on PyPI: deepinfer/engine/arg_utils.py, environ.py, config.py, worker/. The engine has no
  default prefill chunk short of the whole context; 16,384 is this project's choice.
generations: [blackwell, hopper]
patched_generations: [hopper]
architectures: [v4.1]
expert_dtypes: [mxfp4]
has_server: false
vision_pools: true
usual_tp: 1
offload: none

engram: host
bounded_replay: false
mem_fraction: 0.9
draft_tokens: 5
prefill_wait_steps: 100
default_limits:
  - {max_batched_tokens: 16384, max_requests: 256}

index_records:
  - {names: [mxfp4], format: mxfp4}
kv_records:
  - {names: [nvfp4, fp4], format: nvfp4, window: mxfp8, page_tokens: 128}
compact_kv_dtypes: []

moe_backends: []  # it has no setting for the kernel
default_moe_backends: {}

load_buffers_gib: 0.9
context_gib: 1.7
logits_cap_gib: 10

releases:
  0.1.0: {}

# Keyword arguments of LLM(...) are written as flags. The aliases are those of the community server.
flags:
  - {field: model, name: DEEPINFER_HF_MODEL_DIR, read_only: true}
  - {field: model, name: --model}
  - {field: dp, name: --data-parallel-size}
  - {field: cp, name: --context-parallel-size, aliases: [--cp]}
  - {field: ep, name: --expert-parallel-size, aliases: [--dp]}
  - {field: redundant_experts, name: DEEPINFER_OVERRIDE_NUM_EXTRA_EXPERTS}
  - {field: mem_fraction, name: --gpu-memory-utilization}
  - {field: max_context, name: --max-model-len}
  - {field: max_batched_tokens, name: --max-num-batched-tokens, needs: {--chunked-prefill: true}}
  - {field: max_requests, name: --max-num-seqs}
  - {field: graphs, name: DEEPINFER_ENFORCE_EAGER, values: {false: 1}}
  - {field: engram, name: DEEPINFER_ENGRAM_FORCE_GPU_STORAGE, values: {gpu: 1, host: 0}}
  - {field: bounded_replay, name: DEEPINFER_YOCO_PREFILL_TRUNCATION_MODE, values: {true: compact, false: "off"},
     needs: {DEEPINFER_YOCO_PREFILL_KEEP_TOKENS: 140}}
  - {field: draft_tokens, name: DEEPINFER_USE_NEXTN_DECODE}
  - {field: verify, name: DEEPINFER_ENABLE_MTP_VARLEN, values: {adaptive: 1, fixed: 0}}
  - {field: prefill_wait_steps, name: DEEPINFER_PREFILL_ANY_ATTEMPT_INTERVAL}
  - {field: role, name: --engine-type,
     values: {prefill: EngineType.PROMPT, decode: EngineType.COMPLETION, both: EngineType.NORMAL}}

# Fields of engines/kernels.py, from DeepSeek's description of the release of 2026-10-20.
kernel_releases:
  0.0.0:
    all: {dense: fp8, prefill_heads: 1, decode_heads: 1, prefill_indexer: candidates, decode_indexer: candidates,
      shards_indexer: false, launch_week: false, fast_tokeniser: true}
