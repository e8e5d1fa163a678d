# Agent sessions and pre-training.
version: 1
sources:
  report: DeepSeek-V4.1-Flash technical report (arXiv:2609.19969)
  book: A public book that explains the V4.1 report (October 2026)
claims:
- id: amdahl
  says: The gain from halving a prefill that is 60% of the time
  stated: 1.43x
  expression: amdahl_gain(share=60%, speedup=2)
  kind: illustrative
  source: book, chapter 1
- id: team-parallel
  says: Two tasks of ten minutes side by side, then one of five
  stated: 15 minutes
  expression: team_time(parallel=[10 minutes, 10 minutes], serial=[5 minutes])
  kind: illustrative
  source: book, chapter 25
- id: team-serial
  says: The same tasks in a row
  stated: 25 minutes
  expression: team_time(serial=[10 minutes, 10 minutes, 5 minutes])
  kind: illustrative
  source: book, chapter 25
- id: effort-growth
  says: Output tokens at effort 100 against 25
  stated: 2.5x
  underivable: A measurement of the trained model. `session` takes it as an input.
  kind: reported
  source: report, section 5.3
- id: effort-middle
  says: Output tokens at effort 60 to 80 against 100
  stated: <= 0.5
  underivable: A measurement of the trained model. `session` takes it as an input.
  kind: reported
  source: report, section 5.3
- id: effort-aime
  says: AIME's output grows from 4.6K to 11.4K tokens over that range
  stated: 11.4K tokens
  expression: 4.6K * effort_growth(effort=100)
  tolerance: 2%
  kind: reported
  source: report, appendix B.3
- id: effort-apex
  says: MathArena Apex's grows from 29.1K tokens to this
  stated: 86.1K tokens
  underivable: One task's own growth, 3.0 times, which the mean of 2.5 does not predict.
  kind: reported
  source: report, appendix B.3
- id: containers-per-node
  says: Live sandboxes on one node
  stated: '>= 2,500 containers'
  underivable: Neither the node nor the load is described.
  kind: reported
  source: report, section 5.1.3
- id: training-steps
  says: Steps of the main run. The book cuts the decimals off
  stated: 447,316 steps
  expression: training_steps
  tolerance: '1'
  kind: derived
  source: book, chapter 17
- id: warmup-tokens
  says: Tokens of the warm-up
  stated: 201.2B tokens
  underivable: 'A choice of the run: 2,000 steps. `training` takes it as a default.'
  kind: derived
  source: book, chapter 17
- id: long-context-share
  says: The part of the run after the extension at 34T tokens
  stated: 24.4%
  expression: 1 - training_steps(tokens=34T) / training_steps
  kind: derived
  source: book, chapter 17
- id: multimodal-tokens
  says: Multimodal tokens at seven to one
  stated: 5.625T tokens
  expression: multimodal_tokens
  kind: derived
  source: book, chapter 17
- id: text-tokens
  says: Text tokens at seven to one
  stated: 39.375T tokens
  expression: tokens - multimodal_tokens
  kind: derived
  source: book, chapter 17
- id: engram-momentum
  says: One FP32 buffer for Engram. The book starts from the cut-off 196B
  stated: 784 GB
  expression: optimizer_bytes(group="engram_table")
  tolerance: 4 GB
  kind: illustrative
  source: book, chapter 16
- id: engram-adam
  says: The two that Adam would keep
  stated: 1.568 TB
  expression: 2 * optimizer_bytes(group="engram_table")
  tolerance: 8 GB
  kind: illustrative
  source: book, chapter 16
- id: training-tokens
  says: Tokens of the main run
  stated: 45T tokens
  underivable: A choice of the run. `training` takes it as a default.
  kind: reported
  source: report, section 4.2
- id: training-batch
  says: Tokens per step
  stated: 100.6M tokens
  underivable: A choice of the run. `training` takes it as a default.
  kind: reported
  source: report, section 4.2
- id: vision-pairs
  says: Image and text pairs for the vision tower's first stage
  stated: 47B
  underivable: A choice of the run.
  kind: reported
  source: report, section 4.2
- id: vision-tokens
  says: Tokens for its second stage
  stated: 236B tokens
  underivable: A choice of the run.
  kind: reported
  source: report, section 4.2
- id: packing-waste
  says: Padding left after packing
  stated: <= 0.01%
  underivable: It depends on the corpus, which is private.
  kind: reported
  source: report, section 4.1
