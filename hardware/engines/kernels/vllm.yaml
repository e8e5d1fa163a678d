# Fields of engines/kernels.py by release, oldest first. Each lists what changed, for all GPUs or one generation.
# M is vllm/models/deepseek_v41.
kernels:
  0.0.0:
    # FlashMLA pads heads to 64 (M/nvidia/model.py). The indexer scores the context, then masks (config/attention.py).
    all: {dense: fp8, prefill_heads: 1, decode_heads: 1, prefill_indexer: context, decode_indexer: context,
      shards_indexer: false, launch_week: true, fast_tokeniser: false}
    # Assumed: Blackwell servers follow vLLM's recipe, which turns on the Rust front end.
    blackwell: {prefill_heads: 64, decode_heads: 64, fast_tokeniser: true}
    hopper: {dense: marlin, prefill_heads: 64, decode_heads: 64}  # model_executor/kernels/linear/__init__.py
    ampere: {dense: marlin}
    cdna3: {dense: bf16}
  0.30.0:
    all: {launch_week: false}
  0.34.0:  # models/config.py; M/nvidia/ops/swapab_decode_attn.py
    blackwell: {prefill_indexer: candidates, decode_indexer: candidates, decode_heads: 1}
  0.35.0:  # M/nvidia/quantization.py; M/nvidia/specialized_decode/hopper/
    hopper: {dense: bf16, decode_heads: 1, prefill_indexer: candidates, decode_indexer: candidates,
      shards_indexer: true}
    ampere: {dense: bf16, shards_indexer: true}
