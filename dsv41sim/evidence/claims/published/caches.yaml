# Cache bytes, banks and formats.
version: 1
sources:
  report: DeepSeek-V4.1-Flash technical report (arXiv:2609.19969)
  book: A public book that explains the V4.1 report (October 2026)
  config: config.json of deepseek-ai/DeepSeek-V4.1-Flash
claims:
- id: kv-per-position
  says: Global KV per position
  stated: 890 B
  expression: kv_bytes_per_position
  kind: reported
  source: report, Figure 1b
- id: kv-per-position-v1
  says: Global KV per position in V1
  stated: 389,120 B
  expression: kv_bytes_per_position(model="deepseek-v1")
  kind: reported
  source: report, Figure 1b
- id: kv-per-position-v3.2
  says: Global KV per position in V3.2
  stated: 48,068 B
  expression: kv_bytes_per_position(model="deepseek-v3.2")
  kind: reported
  source: report, Figure 1b
- id: kv-per-position-v4-flash
  says: Global KV per position in V4-Flash
  stated: 3,514 B
  expression: kv_bytes_per_position(model="deepseek-v4-flash")
  kind: reported
  source: report, Figure 1b
- id: kv-against-v4
  says: Global KV against V4-Flash's
  stated: 1/4
  expression: kv_bytes_per_position / kv_bytes_per_position(model="deepseek-v4-flash")
  kind: reported
  source: report, section 1
- id: persistent-against-v4
  says: Persistent KV against V4-Flash's, if windows were half of that
  stated: 1/8
  expression: kv_bytes_per_position / (2 * kv_bytes_per_position(model="deepseek-v4-flash"))
  kind: illustrative
  source: book, chapter 12
- id: persistent-window-share
  says: Windows' share of V4's persistent cache
  stated: 1/2
  underivable: It follows from DeepSeek's turn lengths and eviction, which are not public.
  kind: reported
  source: report, section 3.2
- id: bank-lifetime
  says: The least time that banks stay on disk
  stated: 72 h
  underivable: An operating choice. `session` takes it as a default.
  kind: reported
  source: report, section 3.2
- id: window-pool-share
  says: Host memory set aside for encoder windows
  stated: 10%
  underivable: An operating choice.
  kind: reported
  source: report, section 3.2
- id: kv-million
  says: Global KV of a million positions
  stated: 0.89 GB
  expression: bank_bytes(context=1M)
  kind: derived
  source: book, chapter 1
- id: kv-hundred-sessions
  says: A hundred such sequences
  stated: 89 GB
  expression: 100 * bank_bytes(context=1M)
  kind: derived
  source: book, chapter 1
- id: kv-longest
  says: Global KV of the longest sequence
  stated: 933.23 MB
  expression: bank_bytes(context=max_position_embeddings)
  kind: derived
  source: book, chapter 12
- id: kv-longest-gib
  says: The same in binary units
  stated: 0.869 GiB
  expression: bank_bytes(context=max_position_embeddings)
  kind: derived
  source: book, chapter 12
- id: kv-example-session
  says: Global KV of the worked request
  stated: 187.79 MB
  expression: bank_bytes(context=211k)
  kind: illustrative
  source: book, chapter 27
- id: longest-context
  says: The longest sequence
  stated: 1,048,576 positions
  expression: max_position_embeddings
  kind: reported
  source: config
- id: banks
  says: Global banks
  stated: 4 banks
  expression: banks
  kind: derived
  source: book, chapter 3
- id: entries-per-position
  says: Bank entries per position
  stated: '2.5'
  expression: bank_entries(context=1M) / 1M
  kind: derived
  source: book, chapter 12
- id: entries-unshared
  says: The same if every layer kept a bank
  stated: '29'
  expression: bank_entries(context=1M, shared=false) / 1M
  kind: derived
  source: book, chapter 8
- id: sharing-gain
  says: What sharing banks saves
  stated: 11.6x
  expression: bank_entries(shared=false) / bank_entries
  kind: derived
  source: book, chapter 8
- id: layers
  says: Backbone layers
  stated: 40 layers
  expression: layers
  kind: reported
  source: report, section 4.2
- id: encoder-layers
  says: Layers of the encoder
  stated: 20 layers
  expression: layers(half="encoder")
  kind: reported
  source: report, section 2.2
- id: decoder-layers
  says: Layers of the decoder
  stated: 20 layers
  expression: layers(half="decoder")
  kind: reported
  source: report, section 2.2
- id: window-layers
  says: Layers in window mode
  stated: 2 layers
  expression: layers(mode="window")
  kind: derived
  source: book, chapter 3
- id: full-layers
  says: Layers in full mode
  stated: 4 layers
  expression: layers(mode="full")
  kind: derived
  source: book, chapter 3
- id: reindex-layers
  says: Layers in reindex mode
  stated: 4 layers
  expression: layers(mode="reindex")
  kind: derived
  source: book, chapter 3
- id: reuse-layers
  says: Layers in reuse mode
  stated: 30 layers
  expression: layers(mode="reuse")
  kind: derived
  source: book, chapter 3
- id: bank-reading-layers
  says: Layers that read a bank
  stated: 38 layers
  expression: layers - layers(mode="window")
  kind: derived
  source: book, chapter 3
- id: selecting-layers
  says: Layers that select entries
  stated: 8 layers
  expression: layers(mode="full") + layers(mode="reindex")
  kind: derived
  source: book, chapter 3
- id: main-entry
  says: A main entry with its scales
  stated: 288 B
  expression: main_entry_bytes
  kind: derived
  source: book, chapter 10
- id: main-entry-scales
  says: Its scales
  stated: 32 B
  expression: main_scale_bytes
  kind: derived
  source: book, chapter 10
- id: main-entry-values
  says: Its four-bit values
  stated: 256 B
  expression: main_entry_bytes - main_scale_bytes
  kind: derived
  source: book, chapter 12
- id: main-entry-bits
  says: Its size per channel
  stated: 4.5 bits
  expression: main_entry_bytes / head_dim
  kind: derived
  source: book, chapter 10
- id: fp4-against-fp8
  says: Plain FP8 against FP4 with scales
  stated: 1.78x
  expression: main_entry_bytes(kv_format="fp8") / main_entry_bytes
  kind: derived
  source: book, chapter 10
- id: index-key
  says: An index key with its scales
  stated: 68 B
  expression: index_entry_bytes
  kind: derived
  source: book, chapter 10
- id: fp4-range
  says: The largest value that a main entry can hold
  stated: 2,688
  expression: largest_value("e2m1") * largest_value("e4m3")
  kind: reported
  source: report, section 2.4.4
- id: latent-magnitude
  says: The largest channel seen in training
  stated: '10'
  underivable: An observation from the training run.
  kind: reported
  source: report, section 2.4.4
- id: window-values
  says: Full windows, without scales
  stated: 2.62 MB
  expression: window_bytes(window_format="fp8")
  kind: derived
  source: book, chapter 12
