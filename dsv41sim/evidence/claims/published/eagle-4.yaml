# EAGLE-4 on Qwen3.8-27B. Its times and rates are inputs here: that model is not in the ledger.
version: 1
sources:
  eagle: https://ai.thesatyajit.com/articles/eagle-4
claims:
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
