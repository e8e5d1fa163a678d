title: vLLM
source: >-
  vLLM 0.25.0 to 0.36.0 on PyPI: engine/arg_utils.py, config/cache.py, config/engram.py,
  models/deepseek_v41/, v1/core/. September's nightlies (0.29.1) are inferred from published logs.
generations: [ampere, hopper, blackwell, blackwell-workstation, cdna3, cdna4]
architectures: [v4.1, v4, mla, dense]
has_server: true
vision_pools: true
usual_tp: 8
offload: read_in_place

engram: host
engram_in_shm: true
rounds_pinned_tables: [ampere, hopper, blackwell, blackwell-workstation]
draft_tokens: 0
prefill_wait_steps: 0
bounded_replay: true
mem_fraction: 1.0
default_limits:
  - {min_gib: 160, max_batched_tokens: 16384, max_requests: 1024}
  - &large {min_gib: 70, generations: [hopper, blackwell, blackwell-workstation, cdna3, cdna4],
     max_batched_tokens: 8192, max_requests: 1024}
  - &small {max_batched_tokens: 2048, max_requests: 256}
graph_tokens: {blackwell: 1024}
prefill_graph_tokens: {blackwell: 8192}
decoder_skip: [ampere, hopper, blackwell, blackwell-workstation, cdna3, cdna4]
async_scheduling: true

moe_backends:
  - {name: flashinfer_trtllm, generations: [blackwell], since: 0.27.0}
  - {name: flashinfer_trtllm, generations: [blackwell], tiles: {blackwell: 256}, before: 0.27.0}
  - {name: deep_gemm, generations: [blackwell, blackwell-workstation]}
  - {name: humming, generations: &cuda [ampere, hopper, blackwell, blackwell-workstation],
     other_precision: &blackwell [blackwell, blackwell-workstation]}
  - {name: marlin, generations: *cuda, other_precision: *blackwell, tiles: {ampere: 64, hopper: 64},
     since: 0.35.0}
  - {name: marlin, generations: *cuda, other_precision: *blackwell, before: 0.35.0}
  - {name: flashinfer_cutlass, generations: [hopper, blackwell, blackwell-workstation]}
  - {name: deep_gemm_mega_moe, generations: [hopper, blackwell], fused: true, other_precision: [hopper],
     since: 0.35.0}
  - {name: deep_gemm_mega_moe, generations: [blackwell], fused: true, before: 0.35.0}
  - {name: aiter, generations: [cdna4]}
  - {name: triton_unfused, generations: [cdna3, cdna4], other_precision: [cdna4]}
  - {name: aiter_mega_moe, generations: [cdna4], fused: true, other_precision: [cdna4]}
default_moe_backends: &kernels {ampere: marlin, hopper: humming, blackwell: flashinfer_trtllm,
                                blackwell-workstation: deep_gemm, cdna3: triton_unfused, cdna4: aiter}

index_records:
  - {names: [mxfp4, fp8], generations: [ampere], format: mxfp4}
  - {names: [fp8], format: fp8_block}
  - {names: [mxfp4], architectures: [v4.1, v4], generations: [blackwell], format: mxfp4}
  - {names: [mxfp4], architectures: [v4.1, v4], generations: [cdna4], format: mxfp4}
kv_records:
  # Context parallelism runs on plain FlashMLA, whose default record is FP8.
  - {names: [fp8_ds_mla, fp8], architectures: [v4.1], generations: [blackwell], cp: true,
     format: mxfp8, page_tokens: 128, stride_bytes: 1}
  - {names: [nvfp4_ds_mla], architectures: [v4.1], generations: [blackwell], cp: true,
     format: nvfp4, window: mxfp8, page_tokens: 128, stride_bytes: 1}
  - {names: [fp8_ds_mla, fp8], architectures: [v4.1], generations: [blackwell-workstation], cp: true,
     format: fp8_v4, page_tokens: 128, stride_bytes: 69120}
  - &nvfp4 {names: [nvfp4_ds_mla, fp8], architectures: [v4.1], generations: [blackwell],
     format: nvfp4, window: mxfp8, page_tokens: 128, stride_bytes: 256}
  - {names: [nvfp4_ds_mla, fp8], architectures: [v4.1], generations: [ampere],
     format: nvfp4, window: mxfp8, page_tokens: 128, stride_bytes: 1}
  - {names: [fp8_ds_mla], architectures: [v4.1], generations: [ampere],
     format: mxfp8, page_tokens: 128, stride_bytes: 1}
  - &mxfp8 {names: [fp8_ds_mla], architectures: [v4.1], generations: [blackwell, ampere],
     format: mxfp8, page_tokens: 128, stride_bytes: 256}
  - &packed {names: [fp8_ds_mla, fp8], architectures: [v4.1], format: fp8_v4, page_tokens: 64}
  # The FlashInfer attention backend stores plain rows.
  - &plain {names: [fp8_e4m3], architectures: [v4.1], generations: [blackwell], format: fp8, page_tokens: 128,
     needs: {--attention-config.backend: FLASHINFER_MLA_SPARSE_DSV41}}
  - &wide {names: [bfloat16, bf16], architectures: [v4.1], generations: [blackwell], format: bf16,
     page_tokens: 128, needs: {--attention-config.backend: FLASHINFER_MLA_SPARSE_DSV41}}
  - &v4 {names: [fp8_ds_mla, fp8], architectures: [v4], format: fp8_v4, page_tokens: 256}
  - &dsa {names: [fp8_ds_mla, fp8], architectures: [mla], indexed: true, format: fp8_mla, page_tokens: 64}
  - &bf16 {names: [bfloat16, bf16], architectures: [mla, dense], format: bf16, page_tokens: 16}
  - &fp8 {names: [fp8, fp8_e4m3], architectures: [mla, dense], format: fp8, page_tokens: 16}
compact_kv_dtypes: [nvfp4_ds_mla, fp8]

load_buffers_gib: 0.9
context_gib: 1.7
# Both are set from two MI355X logs. No log gives an MI300's budget, and one start on MI325X bounds its context.
extra_context_gib: {cdna3: 4, cdna4: 5.4}
activation_growth: {cdna4: 1.67}
expands_dense: true
engram_over_dp: true
workspace_keys: 16
logits_cap_gib: 0.5
startup_score_bytes: 0

releases:
  0.36.0: {}
  0.35.0: {}
  0.34.0: &november
    prefill_graph_tokens: {}
    expands_dense: false
    workspace_keys: 40
    patched_generations: [ampere]
    # Commands of this time pair `fp8` with the FlashInfer backend.
    kv_records: [{<<: *nvfp4, names: [nvfp4_ds_mla]}, *mxfp8, {<<: *plain, names: [fp8_e4m3, fp8]},
                 *packed, *wide, *v4, *dsa, *bf16, *fp8]
  0.33.0: &fixed
    <<: *november
    mem_fraction: 0.92
  0.32.0: &october
    <<: *fixed
    decoder_skip: *cuda
    rounds_pinned_tables: [ampere, hopper, blackwell, blackwell-workstation, cdna3, cdna4]
    holds_weights_while_loading: true  # vl_model.py sorts the whole checkpoint
  0.31.0: &marlin
    <<: *october
    bounded_replay: false  # only its later nightlies skip the decoder
    default_moe_backends: {<<: *kernels, hopper: marlin}
  0.30.0:
    <<: *marlin
    kv_records: [{<<: *mxfp8, names: [fp8_ds_mla, fp8]}, *packed, *plain, *wide, *v4, *dsa, *bf16, *fp8]
  0.29.1:
    <<: *marlin
    engram_over_dp: false
    startup_score_bytes: 2
    captured_score_bytes: {blackwell: 20}  # from the 22 GiB of graphs in SemiAnalysisAI/InferenceX#3320
    kv_records: [*packed, *plain, *wide, *v4, *dsa, *bf16, *fp8]
  0.27.1: &summer
    <<: *marlin
    architectures: [v4, mla, dense]
    default_limits: [*large, *small]
    graph_tokens: {}
  0.26.0: *summer
  0.25.0:
    <<: *summer
    async_scheduling: false

flags:
  - {field: model, name: --model}
  - {field: tp, name: --tensor-parallel-size, aliases: [-tp]}
  - {field: pp, name: --pipeline-parallel-size, aliases: [-pp]}
  - {field: dp, name: --data-parallel-size, aliases: [-dp]}
  - {field: cp, name: --prefill-context-parallel-size, aliases: [-pcp]}
  - {field: ep, name: --enable-expert-parallel, aliases: [-ep], values: {true: true}}
  - {field: redundant_experts, name: --eplb-config.num_redundant_experts, needs: {--enable-eplb: true}}
  - {field: mem_fraction, name: --gpu-memory-utilization, aliases: [--device-memory-utilization]}
  - {field: max_context, name: --max-model-len}
  - {field: max_batched_tokens, name: --max-num-batched-tokens}
  - {field: max_requests, name: --max-num-seqs}
  - {field: prefix_caching, name: --enable-prefix-caching}
  - {field: kv_cache_bytes, name: --kv-cache-memory-bytes}
  - {field: kv_cache_blocks, name: --num-gpu-blocks-override}
  - {field: cpu_offload_gb, name: --cpu-offload-gb}
  - {field: max_graph_tokens, name: --max-cudagraph-capture-size,
     aliases: [--compilation-config.max_cudagraph_capture_size]}
  - {field: graphs, name: --enforce-eager, values: {false: true}}
  - {field: cudagraph_mode, name: --compilation-config.cudagraph_mode,
     values: {full_and_piecewise: FULL_AND_PIECEWISE, full_decode_only: FULL_DECODE_ONLY, piecewise: PIECEWISE}}
  - {field: kv_dtype, name: --kv-cache-dtype}
  - {field: index_dtype, name: --attention-config.indexer_kv_dtype}
  - {field: engram, name: --engram-config.cpu_offload, values: {host: true, gpu: false}}
  - {field: vision, name: --language-model-only, values: {false: true}}
  - {field: bounded_replay, name: --swa-bounded-replay}
  - {field: drafter, name: --speculative-config.method, aliases: [--spec-method],
     values: {dspark: dspark, mtp: mtp}}
  - {field: draft_tokens, name: --speculative-config.num_speculative_tokens, aliases: [--spec-tokens]}
  - {field: verify, name: --speculative-config.enable_adaptive_verification, values: {adaptive: true}}
  - {field: role, name: --kv-transfer-config.kv_role, values: {prefill: kv_producer, decode: kv_consumer},
     needs: {--kv-transfer-config.kv_connector: NixlConnector}}
  - {field: role, name: --mm-encoder-only, values: {vision: true}}
  - {field: image_role, name: --ec-transfer-config.ec_role, values: {vision: ec_producer, prefill: ec_consumer},
     needs: {--ec-transfer-config.ec_connector: ECMooncakeConnector}}
  - {field: moe_backend, name: --moe-backend,
     values: {marlin: marlin, humming: humming, flashinfer_cutlass: flashinfer_cutlass, deep_gemm: deep_gemm,
              flashinfer_trtllm: flashinfer_trtllm, deep_gemm_mega_moe: deep_gemm_mega_moe, aiter: aiter,
              aiter_mega_moe: aiter_mega_moe, triton_unfused: triton_unfused}}
  - {field: overrides, name: --hf-overrides}
  # With auto, vLLM falls back to the Python front end where the Rust one cannot serve the configuration.
  - {field: rust_frontend, name: VLLM_USE_RUST_FRONTEND, values: {true: auto}, since: 0.36.0}
  - {field: rust_frontend, name: VLLM_USE_RUST_FRONTEND, values: {true: 1, false: 0}, before: 0.36.0}
  - {field: nodes, name: --nnodes, aliases: [-n], needs: {--node-rank: $NODE_RANK, --master-addr: $HEAD_HOST}}

# Fields of engines/kernels.py by release, oldest first. Each lists what changed, for all GPUs or one generation.
# M is vllm/models/deepseek_v41.
kernel_releases:
  0.0.0:
    # FlashMLA pads heads to 64 (M/nvidia/model.py). The indexer scores the context, then masks (config/attention.py).
    all: {dense: fp8, prefill_heads: 1, decode_heads: 1, prefill_indexer: context, decode_indexer: context,
      shards_indexer: false, launch_week: true, fast_tokeniser: false, engram_reads: scattered}
    # vLLM's recipes for Blackwell turn on the Rust front end, and so do our commands.
    blackwell: {prefill_heads: 64, decode_heads: 64, fast_tokeniser: true}
    hopper: {dense: marlin, prefill_heads: 64, decode_heads: 64}  # model_executor/kernels/linear/__init__.py
    ampere: {dense: marlin}
    cdna3: {dense: bf16}
  0.30.0:
    all: {launch_week: false}
  0.32.0:  # M/common/engram.py
    blackwell: {engram_reads: sorted}
  0.34.0:  # models/config.py; M/nvidia/ops/swapab_decode_attn.py and engram_host_table.py
    blackwell: {prefill_indexer: candidates, decode_indexer: candidates, decode_heads: 1, maps_shared_engram: true}
  0.35.0:  # M/nvidia/quantization.py; M/nvidia/specialized_decode/hopper/
    hopper: {dense: bf16, decode_heads: 1, prefill_indexer: candidates, decode_indexer: candidates,
      shards_indexer: true}
    ampere: {dense: bf16, shards_indexer: true}
    cdna3: {engram_reads: sorted}
    cdna4: {engram_reads: sorted}
