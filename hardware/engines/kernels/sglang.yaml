# Fields of engines/kernels.py by release, oldest first. Each lists what changed, for all GPUs or one generation.
# I is sglang/srt/layers/attention/dsv4/v41_indexer.
kernels:
  0.0.0:
    # Heads are padded to 64 in models/deepseek_v4.py. The indexers are chosen in I/__init__.py.
    all: {dense: fp8, prefill_heads: 1, decode_heads: 1, prefill_indexer: context, decode_indexer: context,
      shards_indexer: false, launch_week: true, fast_tokeniser: false}
    blackwell: {prefill_heads: 64, decode_heads: 64, prefill_indexer: candidates, decode_indexer: candidates}
    hopper: {dense: triton, prefill_heads: 64, decode_heads: 64, prefill_indexer: torch, decode_indexer: capacity}
    ampere: {dense: marlin}
    cdna3: {dense: bf16}
  0.5.21:
    all: {launch_week: false}
  0.5.22:  # layers/quantization/fp8_utils.py; I/scoring.py
    hopper: {dense: fp8, decode_indexer: torch}
  1.0.1:  # DeepGEMM scores the layers that a skipped prefill runs in full (I/__init__.py)
    hopper: {prefill_indexer: context}
