# FLOP curves, the indexer hierarchy, replay and mHC.
version: 1
sources:
  report: DeepSeek-V4.1-Flash technical report (arXiv:2609.19969)
  book: A public book that explains the V4.1 report (October 2026)
  plot: Public course notes that read Figure 2 of the V4.1 report (arXiv:2609.19969) off the plot, to 3%
claims:
- id: flops-v1-4ki
  says: Weighted decode FLOPs of V1 at 4Ki
  stated: 146 GFLOP
  expression: decode_flops_weighted(context=4Ki, model="deepseek-v1")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v1-32ki
  says: Weighted decode FLOPs of V1 at 32Ki
  stated: 236 GFLOP
  expression: decode_flops_weighted(context=32Ki, model="deepseek-v1")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v1-128ki
  says: Weighted decode FLOPs of V1 at 128Ki
  stated: 542 GFLOP
  expression: decode_flops_weighted(context=128Ki, model="deepseek-v1")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v1-256ki
  says: Weighted decode FLOPs of V1 at 256Ki
  stated: 953 GFLOP
  expression: decode_flops_weighted(context=256Ki, model="deepseek-v1")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v1-1mi
  says: Weighted decode FLOPs of V1 at 1Mi
  stated: 3,359 GFLOP
  expression: decode_flops_weighted(context=1Mi, model="deepseek-v1")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v3.2-4ki
  says: Weighted decode FLOPs of V3.2 at 4Ki
  stated: 77 GFLOP
  expression: decode_flops_weighted(context=4Ki, model="deepseek-v3.2")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v3.2-32ki
  says: Weighted decode FLOPs of V3.2 at 32Ki
  stated: 91 GFLOP
  expression: decode_flops_weighted(context=32Ki, model="deepseek-v3.2")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v3.2-128ki
  says: Weighted decode FLOPs of V3.2 at 128Ki
  stated: 138 GFLOP
  expression: decode_flops_weighted(context=128Ki, model="deepseek-v3.2")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v3.2-256ki
  says: Weighted decode FLOPs of V3.2 at 256Ki
  stated: 206 GFLOP
  expression: decode_flops_weighted(context=256Ki, model="deepseek-v3.2")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v3.2-1mi
  says: Weighted decode FLOPs of V3.2 at 1Mi
  stated: 591 GFLOP
  expression: decode_flops_weighted(context=1Mi, model="deepseek-v3.2")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4-flash-4ki
  says: Weighted decode FLOPs of V4-Flash at 4Ki
  stated: 16.4 GFLOP
  expression: decode_flops_weighted(context=4Ki, model="deepseek-v4-flash")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4-flash-32ki
  says: Weighted decode FLOPs of V4-Flash at 32Ki
  stated: 17.6 GFLOP
  expression: decode_flops_weighted(context=32Ki, model="deepseek-v4-flash")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4-flash-128ki
  says: Weighted decode FLOPs of V4-Flash at 128Ki
  stated: 22.0 GFLOP
  expression: decode_flops_weighted(context=128Ki, model="deepseek-v4-flash")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4-flash-256ki
  says: Weighted decode FLOPs of V4-Flash at 256Ki
  stated: 27.2 GFLOP
  expression: decode_flops_weighted(context=256Ki, model="deepseek-v4-flash")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4-flash-1mi
  says: Weighted decode FLOPs of V4-Flash at 1Mi
  stated: 60.1 GFLOP
  expression: decode_flops_weighted(context=1Mi, model="deepseek-v4-flash")
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4.1-flash-4ki
  says: Weighted decode FLOPs of V4.1-Flash at 4Ki
  stated: 20.1 GFLOP
  expression: decode_flops_weighted(context=4Ki)
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4.1-flash-32ki
  says: Weighted decode FLOPs of V4.1-Flash at 32Ki
  stated: 20.4 GFLOP
  expression: decode_flops_weighted(context=32Ki)
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4.1-flash-128ki
  says: Weighted decode FLOPs of V4.1-Flash at 128Ki
  stated: 20.8 GFLOP
  expression: decode_flops_weighted(context=128Ki)
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4.1-flash-256ki
  says: Weighted decode FLOPs of V4.1-Flash at 256Ki
  stated: 21.5 GFLOP
  expression: decode_flops_weighted(context=256Ki)
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-v4.1-flash-1mi
  says: Weighted decode FLOPs of V4.1-Flash at 1Mi
  stated: 25.6 GFLOP
  expression: decode_flops_weighted(context=1Mi)
  tolerance: 3%
  kind: reported
  source: plot
- id: flops-growth
  says: Growth of weighted decode FLOPs from 4Ki to 1Mi
  stated: 1/4
  expression: decode_flops_weighted(context=1Mi) / decode_flops_weighted(context=4Ki) - 1
  kind: reported
  source: report, Figure 2
- id: flops-above-v4
  says: At 32Ki V4.1 decodes with more FLOPs than V4-Flash
  stated: '>= 1x'
  expression: decode_flops_weighted(context=32Ki) / decode_flops_weighted(context=32Ki, model="deepseek-v4-flash")
  kind: derived
  source: plot
- id: flops-below-v4
  says: At 128Ki it decodes with fewer
  stated: <= 1x
  expression: decode_flops_weighted(context=128Ki) / decode_flops_weighted(context=128Ki, model="deepseek-v4-flash")
  kind: derived
  source: plot
- id: flops-crossing
  says: The two curves cross near 100K tokens
  stated: 1x
  expression: decode_flops_weighted(context=100k) / decode_flops_weighted(context=100k, model="deepseek-v4-flash")
  tolerance: 3%
  kind: derived
  source: plot
- id: prefill-halved
  says: Prefill FLOPs against running every layer
  stated: 1/2
  expression: prefill_flops(context=128Ki) / prefill_flops(context=128Ki, skip=false)
  kind: reported
  source: report, section 2.2
- id: layer-rows-plain
  says: Layer passes for a million positions, through every layer
  stated: 40 million
  expression: prefill_layer_rows(context=1M, skip=false)
  kind: illustrative
  source: book, chapter 6
- id: layer-rows-skip
  says: The same with the decoder skipped
  stated: 20 million
  expression: prefill_layer_rows(context=1M)
  kind: illustrative
  source: book, chapter 6
- id: layer-rows-replay
  says: The decoder's part of that
  stated: 2,560
  expression: decoder_rows(context=1M) * layers(half="decoder")
  kind: illustrative
  source: book, chapter 6
- id: short-prompt-replay
  says: A prompt of 32 positions passes the decoder whole
  stated: 32 rows
  expression: decoder_rows(context=32)
  kind: illustrative
  source: book, chapter 6
- id: bounded-replay
  says: Rows that the decoder replays
  stated: 128 rows
  expression: decoder_rows(context=1M)
  kind: reported
  source: report, section 3.2.2
- id: exact-replay-decoder
  says: Rows for exact decoder windows. The report counts a whole window a layer, one row more than needed
  stated: 2,560 rows
  expression: exact_replay_rows(half="decoder")
  tolerance: '20'
  kind: reported
  source: report, section 2.2
- id: exact-replay-all
  says: The same for all layers
  stated: 5,120 rows
  expression: exact_replay_rows
  tolerance: '40'
  kind: derived
  source: book, chapter 11
- id: encoder-replay
  says: Encoder rows for 2,000 new positions after a hit that lost its windows
  stated: 2,128 rows
  expression: encoder_rows(context=102k, cached_tokens=100k, encoder_replay=true)
  kind: illustrative
  source: book, chapter 11
- id: selected-entries
  says: Entries that a query selects
  stated: 512 entries
  expression: index_topk
  kind: reported
  source: report, section 4.2
- id: candidate-pool
  says: Positions that later indexers may score
  stated: 16,384 positions
  expression: candidate_positions
  kind: reported
  source: report, section 2.3.2
- id: decoder-keys
  says: Keys that the decoder scores for one token at a million positions
  stated: 1,065,536 keys
  expression: scored_keys(context=1M, half="decoder")
  kind: derived
  source: book, chapter 9
- id: decoder-keys-flat
  says: The same without candidate blocks
  stated: 5,000,000 keys
  expression: scored_keys(context=1M, half="decoder", candidate_source_layer_id=-1)
  kind: derived
  source: book, chapter 9
- id: hierarchy-gain
  says: What candidate blocks save there
  stated: 4.69x
  expression: scored_keys(context=1M, half="decoder", candidate_source_layer_id=-1) / scored_keys(context=1M,
    half="decoder")
  kind: derived
  source: book, chapter 9
- id: mhc-traffic
  says: Activations that single-pass mHC moves
  stated: 51,200 elements
  expression: mhc_traffic
  kind: derived
  source: book, chapter 13
- id: mhc-traffic-widths
  says: The same in hidden widths
  stated: '10'
  expression: mhc_traffic / hidden_size
  kind: derived
  source: book, chapter 13
- id: mhc-traffic-bytes
  says: The same in BF16
  stated: 102.4 KB
  expression: mhc_traffic * 2 B
  kind: illustrative
  source: book, chapter 13
- id: mhc-traffic-old
  says: V4's form of mHC at V4.1's width
  stated: 102,400 elements
  expression: mhc_traffic(model="deepseek-v4-flash", hidden_size=hidden_size, hc_mult=hc_mult)
  kind: derived
  source: book, chapter 13
- id: mhc-traffic-old-widths
  says: That in hidden widths
  stated: '20'
  expression: mhc_traffic(model="deepseek-v4-flash", hidden_size=hidden_size, hc_mult=hc_mult) / hidden_size
  kind: derived
  source: book, chapter 13
- id: mhc-traffic-old-bytes
  says: That in BF16
  stated: 204.8 KB
  expression: mhc_traffic(model="deepseek-v4-flash", hidden_size=hidden_size, hc_mult=hc_mult) * 2 B
  kind: illustrative
  source: book, chapter 13
- id: kernels-prefill
  says: Kernel launches of a Reuse layer in prefill
  stated: '15'
  underivable: It depends on what DeepSeek's kernels fuse, not on the model's dimensions.
  kind: reported
  source: report, section 3.2
- id: kernels-decode
  says: Kernel launches of a Reuse layer in decode
  stated: '11'
  underivable: It depends on what DeepSeek's kernels fuse, not on the model's dimensions.
  kind: reported
  source: report, section 3.2
