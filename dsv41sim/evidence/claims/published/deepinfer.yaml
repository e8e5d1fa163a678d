# DSpark and DeepInfer. Step times are the article's readings of DeepSeek's charts.
version: 1
sources:
  report: DeepSeek-V4.1-Flash technical report (arXiv:2609.19969)
  book: A public book that explains the V4.1 report (October 2026)
  deepinfer: https://ai.thesatyajit.com/articles/deepinfer
claims:
- id: draft-survival
  says: Drafts accepted at chances falling from 0.9 to 0.5
  stated: 2.58 tokens
  expression: tokens_per_round(rates=[0.9, 0.8, 0.7, 0.6, 0.5]) - 1
  kind: illustrative
  source: book, chapter 15
- id: drafter-blocks
  says: Blocks of the drafter
  stated: 3 blocks
  expression: (window_bytes(drafter=true) - window_bytes) / window_bytes * layers
  kind: reported
  source: report, section 2.4.3
- id: drafts-per-pass
  says: Drafts from one pass
  stated: 5 tokens
  expression: dspark_block_size
  kind: reported
  source: report, section 2.4.3
- id: window-entry
  says: A window entry with its scales
  stated: 528 B
  expression: window_entry_bytes
  kind: reported
  source: deepinfer
- id: ring-slots
  says: Slots of a window ring
  stated: 134 slots
  expression: ring_slots(draft_tokens=dspark_block_size)
  kind: reported
  source: deepinfer
- id: saved-rings
  says: The rings that are saved with a prefix
  stated: 1,415,040 B
  expression: ring_bytes(half="encoder", draft_tokens=dspark_block_size)
  kind: reported
  source: deepinfer
- id: expert-slots
  says: Experts on each GPU at EP64 with 64 spare copies
  stated: 7 experts
  expression: expert_slots(ep=64, redundant_experts=64)
  kind: reported
  source: deepinfer
- id: expert-slots-in-all
  says: Those on all 64
  stated: 448 slots
  expression: 64 * expert_slots(ep=64, redundant_experts=64)
  kind: derived
  source: deepinfer
- id: expert-slots-plain
  says: Experts on each GPU without copies
  stated: 6 experts
  expression: expert_slots(ep=64)
  kind: derived
  source: deepinfer
- id: chain-five
  says: Tokens a step from five drafts at 0.75 each
  stated: 3.29 tokens
  expression: chain_length(acceptance=0.75, draft_tokens=5)
  kind: derived
  source: deepinfer
- id: chain-three
  says: The same from three drafts
  stated: 2.73 tokens
  expression: chain_length(acceptance=0.75, draft_tokens=3)
  kind: derived
  source: deepinfer
- id: chart-accept-length
  says: Tokens a step that DeepInfer's chart assumes for three drafts at 0.75
  stated: 3.25 tokens
  expression: chain_length(acceptance=0.75, draft_tokens=3)
  known: 1 + 3 x 0.75 counts a draft even when one before it was rejected.
  kind: reported
  source: deepinfer
- id: chart-overstatement
  says: What the chart loses with the chain's length
  stated: 1/6
  expression: 1 - chain_length(acceptance=0.75, draft_tokens=3) / 3.25
  kind: derived
  source: deepinfer
- id: chart-user-256
  says: Speed per user at 256 requests a GPU
  stated: 103.1 tokens/s
  expression: decode_rate(step=31.53 ms, accept_length=3.25)
  kind: derived
  source: deepinfer
- id: chart-user-128
  says: Speed per user at 128
  stated: 178.5 tokens/s
  expression: decode_rate(step=18.21 ms, accept_length=3.25)
  kind: derived
  source: deepinfer
- id: chart-user-64
  says: Speed per user at 64
  stated: 246.2 tokens/s
  expression: decode_rate(step=13.20 ms, accept_length=3.25)
  kind: derived
  source: deepinfer
- id: chart-user-8
  says: Speed per user at 8. The step time has three digits
  stated: 325.2 tokens/s
  expression: decode_rate(step=9.99 ms, accept_length=3.25)
  tolerance: 0.1%
  kind: derived
  source: deepinfer
- id: chart-gpu-256
  says: Output per GPU at 256 requests, read from pixels
  stated: 26,270 tokens/s
  expression: decode_rate(step=31.53 ms, accept_length=3.25, requests=256)
  tolerance: 1%
  kind: derived
  source: deepinfer
- id: chart-gpu-128
  says: Output per GPU at 128 requests, read from pixels
  stated: 22,806 tokens/s
  expression: decode_rate(step=18.21 ms, accept_length=3.25, requests=128)
  tolerance: 1%
  kind: derived
  source: deepinfer
- id: chart-gpu-64
  says: Output per GPU at 64 requests, read from pixels
  stated: 15,746 tokens/s
  expression: decode_rate(step=13.20 ms, accept_length=3.25, requests=64)
  tolerance: 1%
  kind: derived
  source: deepinfer
- id: chart-gpu-8
  says: Output per GPU at 8 requests, read from pixels
  stated: 2,619 tokens/s
  expression: decode_rate(step=9.99 ms, accept_length=3.25, requests=8)
  tolerance: 1%
  kind: derived
  source: deepinfer
- id: chart-ep8
  says: Output per GPU at EP8, with 64 requests at 197.7 tokens/s each
  stated: 12,646 tokens/s
  expression: decode_rate(step=1 s / 197.7, requests=64)
  tolerance: 1%
  kind: derived
  source: deepinfer
- id: viral-chart
  says: The output per GPU that a community chart quotes, read by eye
  stated: 25,600 tokens/s
  expression: decode_rate(step=31.53 ms, accept_length=3.25, requests=256)
  tolerance: 5%
  kind: reported
  source: deepinfer
- id: curve-at-145
  says: DeepInfer's tokens/s per GPU at 145.6 per user
  stated: 24,317
  expression: interpolate(145.6, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746])
  tolerance: 0.1%
  kind: derived
  source: deepinfer
- id: curve-at-146
  says: DeepInfer's tokens/s per GPU at 146.8 per user
  stated: 24,262
  expression: interpolate(146.8, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746])
  tolerance: 0.1%
  kind: derived
  source: deepinfer
- id: curve-at-196
  says: DeepInfer's tokens/s per GPU at 196.5 per user
  stated: 20,929
  expression: interpolate(196.5, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746])
  tolerance: 0.1%
  kind: derived
  source: deepinfer
- id: against-vllm-dep16
  says: DeepInfer against vLLM at DEP16, per decode GPU at equal speed per user
  stated: 1.55x
  expression: interpolate(145.6, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746]) / 15653
  kind: derived
  source: deepinfer
- id: against-vllm-dep32
  says: DeepInfer against vLLM at DEP32, per decode GPU at equal speed per user
  stated: 1.52x
  expression: interpolate(196.5, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746]) / 13732
  kind: derived
  source: deepinfer
- id: against-sglang-busy
  says: DeepInfer against SGLang with 4,096 requests, per decode GPU at equal speed per user
  stated: 2.57x
  expression: interpolate(146.8, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746]) / 9456
  kind: derived
  source: deepinfer
- id: against-sglang-fast
  says: DeepInfer against SGLang with 2,884 requests, per decode GPU at equal speed per user
  stated: 3.00x
  expression: interpolate(196.5, xs=[103.1, 178.5, 246.2], ys=[26270, 22806, 15746]) / 6978
  kind: derived
  source: deepinfer
- id: fixed-five-rate
  says: Output per GPU with five drafts and 60 requests, on the article's step curve
  stated: 13,271 tokens/s
  underivable: How the curve runs between its points is not stated. A straight line gives 2% less.
  kind: derived
  source: deepinfer
- id: step-time-256
  says: A decode step at 256 requests a GPU
  stated: 31.53 ms
  underivable: A measurement on undisclosed GPUs. `accuracy` scores the time model against such runs.
  kind: reported
  source: deepinfer
- id: fixed-five-measured
  says: DeepSeek's own output per GPU with five drafts and 60 requests
  stated: 13,730 tokens/s
  underivable: A measurement on undisclosed GPUs. `accuracy` scores the time model against such runs.
  kind: reported
  source: deepinfer
- id: greedy-gain-60
  says: The gain from choosing drafts by confidence, at 60 requests a GPU
  stated: 5.4%
  underivable: It needs each draft's confidence, which is not public. `speculate` models it.
  kind: reported
  source: deepinfer
- id: greedy-gain-96
  says: The gain from choosing drafts by confidence, at 96 requests a GPU
  stated: 11.0%
  underivable: It needs each draft's confidence, which is not public. `speculate` models it.
  kind: reported
  source: deepinfer
- id: production-imbalance
  says: The busiest GPU's expert load over the mean, in production
  stated: 1.090x
  underivable: It needs DeepSeek's routing counts. `experts` does this for yours.
  kind: reported
  source: deepinfer
- id: eplb-probe
  says: That imbalance on the article's synthetic loads, before placement
  stated: 3.58x
  underivable: It depends on a random order of experts, which the article does not give.
  kind: derived
  source: deepinfer
- id: smallest-deployment
  says: GPUs in DeepSeek's smallest efficient deployment, half of them for prefill
  stated: 128 GPUs
  underivable: It follows from DeepSeek's own traffic. `plan` does this for yours.
  kind: reported
  source: deepinfer
- id: flashmla-gap
  says: How much slower the public kernels are, end to end
  stated: <= 5%
  underivable: The internal kernels are not public.
  kind: reported
  source: deepinfer
- id: cache-store
  says: The size of the disk cache
  stated: 100 PiB
  underivable: A fact about DeepSeek's fleet.
  kind: reported
  source: deepinfer
- id: daily-tokens
  says: Tokens that one cluster serves
  stated: 155 trillion tokens per day
  underivable: The cluster's size and traffic are not public.
  kind: reported
  source: deepinfer
- id: revenue
  says: Revenue at off-peak prices
  stated: 38 USD per GPU-hour
  underivable: The traffic mix and the GPUs' load are not public.
  kind: reported
  source: deepinfer
