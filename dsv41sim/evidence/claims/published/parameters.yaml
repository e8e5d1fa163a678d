# Parameters and checkpoint bytes, with Engram and the vision tower.
version: 1
sources:
  report: DeepSeek-V4.1-Flash technical report (arXiv:2609.19969)
  book: A public book that explains the V4.1 report (October 2026)
  index: model.safetensors.index.json and the shard headers of deepseek-ai/DeepSeek-V4.1-Flash
  recipe: vllm-project/recipes, models/deepseek-ai/DeepSeek-V4.1-Flash.yaml
  deepinfer: https://ai.thesatyajit.com/articles/deepinfer
claims:
- id: backbone-params
  says: Backbone parameters
  stated: 552B
  expression: total_params(group="backbone")
  kind: reported
  source: report, section 1
- id: engram-params
  says: Engram parameters. The report cuts the decimals off
  stated: 196B
  expression: total_params(group="engram_table")
  tolerance: 1B
  kind: reported
  source: report, section 1
- id: backbone-and-engram
  says: The two together, as a sum of those printed figures
  stated: 748B
  expression: total_params(group="backbone") + total_params(group="engram_table")
  kind: derived
  source: book, chapter 4
- id: checkpoint-bytes
  says: All tensors
  stated: 510,286,023,000 B
  expression: checkpoint_bytes
  kind: reported
  source: index
- id: checkpoint-params
  says: All parameters
  stated: 763,205,315,794 parameters
  expression: total_params
  kind: derived
  source: index
- id: active-prefill
  says: Parameters active in prefill
  stated: 8B
  expression: active_params_prefill
  kind: reported
  source: report, section 1
- id: active-decode
  says: Parameters active in decode
  stated: 16B
  expression: active_params_decode
  kind: reported
  source: report, section 1
- id: v4-flash-params
  says: V4-Flash's backbone
  stated: 284B
  expression: total_params(group="backbone", model="deepseek-v4-flash")
  kind: reported
  source: report, Table 1
- id: v4-flash-active
  says: V4-Flash's active parameters
  stated: 13B
  expression: active_params_decode(model="deepseek-v4-flash")
  kind: reported
  source: report, Table 1
- id: v4-pro-params
  says: V4-Pro's backbone
  stated: 1.6T
  expression: total_params(group="backbone", model="deepseek-v4-pro")
  kind: reported
  source: report, Table 1
- id: v4-pro-active
  says: V4-Pro's active parameters
  stated: 49B
  expression: active_params_decode(model="deepseek-v4-pro")
  kind: reported
  source: report, Table 1
- id: active-quarter
  says: Active parameters against V4-Pro's
  stated: 1/4
  expression: active_params_decode / active_params_decode(model="deepseek-v4-pro")
  known: Decode gives a third and prefill a sixth. The report names no phase.
  kind: reported
  source: report, section 1
- id: active-decode-share
  says: That ratio in decode
  stated: 1/3
  expression: active_params_decode / active_params_decode(model="deepseek-v4-pro")
  kind: derived
  source: book, chapter 23
- id: active-prefill-share
  says: That ratio in prefill
  stated: 1/6
  expression: active_params_prefill / active_params_prefill(model="deepseek-v4-pro")
  kind: derived
  source: book, chapter 23
- id: experts-per-layer
  says: Routed and shared experts in a layer
  stated: 385 experts
  expression: moe_params / expert_params / layers
  kind: derived
  source: book, chapter 4
- id: experts-per-token
  says: Experts that a token uses in a layer
  stated: 7 experts
  expression: active_moe_params / expert_params / layers
  kind: derived
  source: book, chapter 4
- id: active-expert-params
  says: Expert weights that a token uses
  stated: 9.9B
  expression: active_moe_params
  kind: derived
  source: book, chapter 4
- id: backbone-one-byte
  says: The backbone at a byte a weight
  stated: 552 GB
  expression: total_params(group="backbone") * 1 B
  kind: illustrative
  source: book, chapter 4
- id: backbone-four-bits
  says: The backbone at four bits a weight
  stated: 276 GB
  expression: total_params(group="backbone") * 4 bits
  kind: illustrative
  source: book, chapter 4
- id: engram-params-derived
  says: Engram's tables
  stated: 196.6B
  expression: total_params(group="engram_table")
  kind: derived
  source: book, chapter 14
- id: engram-rows-per-head
  says: Rows of one hash head
  stated: 16M rows
  expression: total_params(group="engram_table") / (2 * engram_lookups * engram_head_dim)
  kind: reported
  source: book, chapter 14
- id: engram-order-width
  says: Channels for one n-gram order
  stated: 2,048 channels
  expression: engram_lookups * engram_head_dim / (engram_max_ngram_size - 1)
  kind: reported
  source: book, chapter 14
- id: engram-lookups
  says: Rows that a token reads in one Engram layer
  stated: 24 rows
  expression: engram_lookups
  kind: derived
  source: book, chapter 14
- id: engram-lookup-width
  says: Their width together
  stated: 6,144 channels
  expression: engram_lookups * engram_head_dim
  kind: derived
  source: book, chapter 14
- id: engram-one-byte
  says: The tables at a byte a value. The book cuts the decimals off
  stated: 196 GB
  expression: total_params(group="engram_table") * 1 B
  tolerance: 1 GB
  kind: derived
  source: book, chapter 14
- id: engram-lookup-one-layer
  says: Values that a token reads in one Engram layer
  stated: 6 KB
  expression: engram_lookups * engram_head_dim * 1 B
  kind: derived
  source: book, chapter 14
- id: engram-lookup-both
  says: Values that it reads in both
  stated: 12 KB
  expression: 2 * engram_lookups * engram_head_dim * 1 B
  kind: derived
  source: book, chapter 14
- id: engram-bytes
  says: The tables with their scales
  stated: 202.76 GB
  expression: checkpoint_bytes(group="engram_table")
  kind: derived
  source: deepinfer
- id: engram-per-gpu
  says: The tables over 64 GPUs
  stated: 3.2 GB
  expression: checkpoint_bytes(group="engram_table") / 64
  kind: derived
  source: deepinfer
- id: engram-recipe
  says: Host memory for Engram in vLLM's recipe
  stated: 94 GiB
  expression: checkpoint_bytes(group="engram_table")
  known: That is one table of two. vLLM logs a line for each.
  kind: reported
  source: recipe
- id: engram-recipe-per-rank
  says: The same for each of four ranks
  stated: 23.6 GiB
  expression: checkpoint_bytes(group="engram_table") / 4
  known: That is one table of two.
  kind: reported
  source: recipe
- id: image-patches
  says: Patches of a 1344-pixel square
  stated: 9,216 patches
  expression: image_patches(pixels=1344)
  kind: illustrative
  source: book, chapter 5
- id: image-features
  says: Its features after grouping
  stated: 1,024 positions
  expression: image_features(pixels=1344)
  kind: illustrative
  source: book, chapter 5
- id: image-reduction
  says: What grouping saves
  stated: 9x
  expression: image_patches(pixels=1344) / image_features(pixels=1344)
  kind: derived
  source: book, chapter 5
- id: aligner-width
  says: Channels that enter the aligner
  stated: 9,216 channels
  expression: vision_hidden_size * image_patches(pixels=1344) / image_features(pixels=1344)
  kind: derived
  source: book, chapter 5
- id: image-span
  says: Delimiters make that image longer than its features
  stated: '>= 1,025 positions'
  expression: image_positions(pixels=1344)
  kind: derived
  source: book, chapter 27
- id: smallest-image
  says: The side of the smallest square image, in pixels
  stated: '544'
  expression: vision_min_pixels ** 0.5
  kind: reported
  source: book, chapter 5
- id: vision-layers
  says: Layers of the vision tower
  stated: 32 layers
  expression: vision_num_hidden_layers
  kind: reported
  source: report, section 4.2
