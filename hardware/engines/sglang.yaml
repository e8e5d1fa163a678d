title: SGLang
source: >-
  SGLang 0.5.12, 0.5.21, 0.5.22 and 1.0.1 on PyPI: srt/arg_groups/, srt/model_executor/pool_configurator.py,
  srt/layers/attention/dsv4/. September's images (0.5.20) are inferred from published logs and
  sgl-project/sglang#40015.
generations: [hopper, blackwell, blackwell-workstation, cdna3, cdna4]
architectures: [v4.1, v4, mla, dense]
has_server: true
vision_pools: false  # --encoder-only refuses these architectures
usual_tp: 8
offload: copied

engram: gpu
draft_tokens: 0
prefill_wait_steps: 0
bounded_replay: true
default_limits:
  - {min_gib: 160, max_batched_tokens: 16384, max_requests: 256}
  - {min_gib: 60, max_batched_tokens: 8192, max_requests: 256}
  - {max_batched_tokens: 4096, max_requests: 256}

index_records:
  - {names: [mxfp4], architectures: [v4.1], format: mxfp4}
  - {names: [fp8], architectures: [v4, mla, dense], format: fp8_block}
kv_records:
  - {names: [fp8_e4m3, fp8], architectures: [v4.1], generations: [blackwell], whole_attention: true,
     format: nvfp4, window: mxfp8, page_tokens: 256}
  - &packed {names: [fp8_e4m3, fp8, v4], architectures: [v4.1, v4], format: fp8_v4, page_tokens: 256}
  - &v41 {names: [v41], architectures: [v4.1], generations: [blackwell, cdna4],
     format: nvfp4, window: mxfp8, page_tokens: 256}
  - &dsa {names: [fp8_e4m3, fp8], architectures: [mla], indexed: true, format: fp8_mla, page_tokens: 64}
  - &bf16 {names: [bfloat16, bf16], architectures: [mla, dense], format: bf16, page_tokens: 1}
  - &fp8 {names: [fp8_e4m3, fp8], architectures: [mla, dense], format: fp8, page_tokens: 1}
compact_kv_dtypes: [v41, fp8]

moe_backends:
  - {name: flashinfer_mxfp4, generations: &cuda [hopper, blackwell, blackwell-workstation]}
  - {name: humming, generations: *cuda, other_precision: &blackwell [blackwell, blackwell-workstation]}
  - {name: marlin, generations: *cuda, other_precision: *blackwell, tiles: {hopper: 64}}
  - {name: megamoe, generations: [blackwell, cdna4], fused: true, other_dtypes: [nvfp4, fp8],
     other_precision: [cdna4]}
default_moe_backends: {hopper: flashinfer_mxfp4, blackwell: flashinfer_mxfp4,
                       blackwell-workstation: flashinfer_mxfp4}

load_buffers_gib: 1.6
context_gib: 2.2
logits_cap_gib: 2
pads_pages: true
refreshes_prefixes: true

releases:
  1.0.1: {}
  0.5.23: {}
  0.5.22: &october
    bounded_replay: false
    pads_pages: false
    kv_records: [*packed, *v41, *dsa, *bf16, *fp8]
  0.5.21:
    <<: *october
    refreshes_prefixes: false
    captured_score_bytes: {hopper: 34}  # the temporaries of v41_indexer/scoring.py
  0.5.20: &september
    <<: *october
    refreshes_prefixes: false
    logits_cap_gib: null
    captured_score_bytes: {hopper: 48, blackwell: 48}  # the least that explains two reported failures
  0.5.12:
    <<: *september
    architectures: [v4, mla, dense]
    kept_scale_bytes: {hopper: 4}  # Marlin's repacking leaves the FP32 scales loaded

flags:
  - {field: model, name: --model-path, aliases: [--model], needs: {--trust-remote-code: true}}
  - {field: tp, name: --tp-size, aliases: [--tp, --tensor-parallel-size]}
  - {field: pp, name: --pp-size, aliases: [--pp, --pipeline-parallel-size]}
  - {field: dp, name: --dp-size, aliases: [--dp, --data-parallel-size], before: 0.5.22,
     needs: {--enable-dp-attention: true, --enable-dp-lm-head: true}}
  - {field: dp, name: --attn-dp-size, aliases: [--attention-data-parallel-size], since: 0.5.22,
     needs: {--enable-dp-lm-head: true}}
  - {field: cp, name: --enable-prefill-cp, values: {true: true}, needs: {--cp-strategy: interleave}}
  - {field: ep, name: --ep-size, aliases: [--ep, --expert-parallel-size]}
  - {field: redundant_experts, name: --ep-num-redundant-experts, needs: {--enable-eplb: true}}
  - {field: mem_fraction, name: --mem-fraction-static}
  - {field: max_context, name: --context-length}
  - {field: max_batched_tokens, name: --chunked-prefill-size, unit: replica}
  - {field: max_requests, name: --max-running-requests, unit: replica}
  - {field: prefix_caching, name: --disable-radix-cache, values: {false: true}}
  - {field: max_kv_tokens, name: --max-total-tokens}
  - {field: cpu_offload_gb, name: --cpu-offload-gb}
  - {field: swa_full_tokens_ratio, name: --swa-full-tokens-ratio}
  - {field: swa_prefix_tails, name: --swa-prefix-tails}
  - {field: kv_dtype, name: --kv-cache-dtype,
     values: {auto: auto, fp8_e4m3: fp8_e4m3, bfloat16: bfloat16, bf16: bf16}}
  - {field: kv_dtype, name: SGLANG_DSV4_KV_LAYOUT, values: {v41: v41, v4: v4}}
  - {field: engram, name: SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE, values: {host: 1, gpu: 0}, before: 1.0.0}
  - {field: engram, name: --engram-config.placement, values: {host: cpu, gpu: gpu}, since: 1.0.0}
  - {field: vision, name: --disable-multimodal, values: {false: true}, read_only: true}
  - {field: vision, name: --language-model-only, values: {false: true}}
  - {field: bounded_replay, name: --enable-decoder-swa-bounded-replay}
  - {field: drafter, name: --speculative-algorithm, aliases: [--speculative-algo],
     values: {dspark: DSPARK, mtp: EAGLE}}
  - {field: draft_tokens, name: --speculative-num-steps, drafter: mtp, needs: {--speculative-eagle-topk: 1}}
  - {field: verified_tokens, name: --speculative-num-draft-tokens, drafter: mtp}
  - {field: draft_tokens, name: --speculative-dspark-block-size, drafter: dspark}
  - {field: verify, name: SGLANG_RAGGED_VERIFY_MODE, values: {adaptive: compact, fixed: static}}
  - {field: max_graph_tokens, name: --cuda-graph-max-bs-decode, since: 0.5.20, unit: request}
  - {field: max_graph_tokens, name: --cuda-graph-max-bs, before: 0.5.20, unit: request}
  - {field: graphs, name: --disable-cuda-graph, values: {false: true}, before: 0.5.20}
  - {field: graphs, name: --disable-decode-cuda-graph, values: {false: true}, since: 0.5.20,
     needs: {--disable-prefill-cuda-graph: true}}
  - {field: moe_backend, name: --moe-runner-backend,
     values: {flashinfer_mxfp4: flashinfer_mxfp4, marlin: marlin, humming: humming}}
  - {field: moe_backend, name: --moe-a2a-backend, values: {megamoe: megamoe}}
  - {field: fused_tokens, name: SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK}
  - {field: expert_dtype, name: SGLANG_DSV4_FP4_DEQUANT, values: {fp8: 1}}
  - {field: role, name: --disaggregation-mode, values: {prefill: prefill, decode: decode, both: "null"}}
  - {field: overrides, name: --json-model-override-args}
  - {field: nodes, name: --nnodes, needs: {--node-rank: $NODE_RANK, --dist-init-addr: $HEAD_ADDRESS}}

# Fields of engines/kernels.py by release, oldest first. Each lists what changed, for all GPUs or one generation.
# I is sglang/srt/layers/attention/dsv4/v41_indexer.
kernel_releases:
  0.0.0:
    # Heads are padded to 64 in models/deepseek_v4.py. The indexers are chosen in I/__init__.py.
    all: {dense: fp8, prefill_heads: 1, decode_heads: 1, prefill_indexer: context, decode_indexer: context,
      shards_indexer: false, launch_week: true, fast_tokeniser: false}
    blackwell: {prefill_heads: 64, decode_heads: 64, prefill_indexer: candidates, decode_indexer: candidates}
    hopper: {dense: triton, prefill_heads: 64, decode_heads: 64, prefill_indexer: torch, decode_indexer: capacity,
      overlapped_mhc_rows: 0}
    ampere: {dense: marlin}
    cdna3: {dense: bf16}
  0.5.21:
    all: {launch_week: false}
    hopper: {overlapped_mhc_rows: 1}
  0.5.22:  # layers/quantization/fp8_utils.py; I/scoring.py; models/deepseek_v4_mhc.py
    hopper: {dense: fp8, decode_indexer: torch, overlapped_mhc_rows: 64}
  1.0.1:  # DeepGEMM scores the layers that a skipped prefill runs in full (I/__init__.py)
    hopper: {prefill_indexer: context}
