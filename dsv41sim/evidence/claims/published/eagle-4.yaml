# EAGLE-4 on Qwen3.8-27B. Its times and rates are inputs here: that model is not in the ledger.
version: 1
sources:
  eagle: https://ai.thesatyajit.com/articles/eagle-4
claims:
- id: eagle-plain-rate
  says: Plain decoding, from 985 tokens/s at 3.56 times
  stated: 276.7 tokens/s
  expression: 985 / 3.56 / 1 s
  kind: derived
  source: eagle
- id: eagle-plain-step
  says: One plain step
  stated: 3.614 ms
  expression: 1 s / (985 / 3.56)
  kind: derived
  source: eagle
- id: eagle-verify-cost
  says: Checking 16 rows, in plain steps
  stated: 1.059x
  expression: 3.828 ms / (1 s / (985 / 3.56))
  kind: derived
  source: eagle
- id: eagle-draft-cost
  says: One draft, in plain steps
  stated: 0.034x
  expression: 123 us / (1 s / (985 / 3.56))
  kind: derived
  source: eagle
- id: eagle-greedy
  says: The speed-up that a median round predicts
  stated: 3.77x
  expression: speculative_speedup(step=4.553 ms, accept_length=4.75, plain_step=3.614 ms)
  kind: derived
  source: eagle
- id: eagle-greedy-gap
  says: How far the reported 3.56 lies below that
  stated: 6%
  expression: 1 - 3.56 / speculative_speedup(step=4.553 ms, accept_length=4.75, plain_step=3.614 ms)
  kind: derived
  source: eagle
- id: eagle-sampled
  says: The same at temperature 1. The accepted length is given as about 3.6
  stated: 2.88x
  expression: speculative_speedup(step=4.553 ms, accept_length=3.6, plain_step=3.614 ms)
  tolerance: '0.04'
  kind: derived
  source: eagle
- id: eagle-agentic-length
  says: Tokens a round that 5.21 times needs, at 1.25 plain steps a round
  stated: 6.5 tokens
  expression: 5.21 / speculative_speedup(step=1.25 ms, accept_length=1, plain_step=1 ms)
  kind: derived
  source: eagle
- id: eagle-faster-baseline
  says: TokenSpeed's plain decoding against the paper's 240.5 tokens/s
  stated: 15%
  expression: 985 / 3.56 / 240.5 - 1
  kind: derived
  source: eagle
- id: eagle-layer-params
  says: The drafter's one layer
  stated: 0.435B
  underivable: It is a sum over that checkpoint's tensors, whose shapes the article does not list.
  kind: reported
  source: eagle
- id: eagle-agentic
  says: The speed-up on an agent replay, for one greedy user
  stated: 5.21x
  underivable: The accepted length on that replay is not published.
  kind: reported
  source: eagle
- id: eagle-full-head
  says: The speed-up with the full head, in the article's calculator
  stated: 3.20x
  underivable: The calculator's fitted acceptance and draft depth are not stated.
  kind: illustrative
  source: eagle
- id: eagle-busy
  says: The speed-up at 512 requests
  stated: 1.34x
  underivable: Round times under load are not published.
  kind: reported
  source: eagle
- id: eagle-head-gain
  says: How much cheaper a draft gets as its head falls from 66% to 19% of it
  stated: 2.38x
  expression: amdahl_gain(share=66%, speedup=(66 / 34) / (19 / 81))
  kind: derived
  source: eagle
- id: eagle-head-cut
  says: The fall of a draft from 574 to 255 microseconds
  stated: 55.6%
  expression: 1 - 255 us / 574 us
  kind: reported
  source: eagle
- id: eagle-head-macs
  says: Multiply-adds of the full head
  stated: 1,271M
  expression: 248320 * 5120
  kind: derived
  source: eagle
- id: eagle-shortlist-macs
  says: 'Those of the shortlist head: two factors of rank 128, and 128 exact rows'
  stated: 33M
  expression: 128 * (248320 + 5120) + 128 * 5120
  kind: derived
  source: eagle
- id: eagle-vocabulary-share
  says: Embedding and head in the drafter's 3.09B parameters
  stated: 82%
  expression: 2 * 248320 * 5120 / 3.09 billion
  kind: derived
  source: eagle
- id: eagle-file
  says: The drafter's file
  stated: 6.18 GB
  expression: 3.09 billion * 2 B
  kind: derived
  source: eagle
- id: eagle-drafter-ratio
  says: DFlash 2's layers against EAGLE-4's
  stated: 3.77x
  expression: 1.66 billion / 0.44 billion
  kind: derived
  source: eagle
- id: eagle-paper
  says: The paper's speed-up for one request, from the two rates
  stated: 3.59x
  expression: 863.8 / 240.5
  kind: derived
  source: eagle
- id: eagle-over-dflash
  says: Its gain over DFlash 2, from the two rates
  stated: 1.284x
  expression: 863.8 / 672.6
  kind: derived
  source: eagle
- id: eagle-over-mtp
  says: Its gain over MTP, from the two rates
  stated: 1.616x
  expression: 863.8 / 534.5
  kind: derived
  source: eagle
- id: eagle-over-dflash-busy
  says: Its gain over DFlash 2 at 512 requests, from the two rates
  stated: 1.70x
  expression: 28340 / 16641
  kind: derived
  source: eagle
- id: eagle-over-dspark-busy
  says: Its gain over DSpark at 512 requests, from the two rates
  stated: 1.99x
  expression: 28340 / 14229
  kind: derived
  source: eagle
- id: eagle-package
  says: The released package's speed-up, from the two rates
  stated: 3.13x
  expression: 886.5 / 283.5
  kind: derived
  source: eagle
