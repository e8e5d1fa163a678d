# Fields of engines/kernels.py, from DeepSeek's description of the release of 2026-10-20.
kernels:
  0.0.0:
    all: {dense: fp8, prefill_heads: 1, decode_heads: 1, prefill_indexer: candidates, decode_indexer: candidates,
      shards_indexer: false, launch_week: false, fast_tokeniser: true}
