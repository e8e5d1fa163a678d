# How DeepSeek-V4.1-Flash routes tokens (routing: real). See docs/experts.md.

# The load of the n-th busiest of 384 experts over the mean load, averaged over 40 layers.
# Derived from 36,250 tokens of code and prose: github.com/0xBakeer/deepseek-v41-flash-spark,
# commit 326177f, results/trace-union/stats/coverage.json.
load_by_place:
  {1: 20.1, 2: 12.6, 4: 8.03, 8: 5.2, 16: 3.51, 32: 2.37, 64: 1.55, 128: 0.921, 192: 0.595,
   256: 0.349, 320: 0.15, 352: 0.067, 376: 0.015, 384: 0.002}

# r consecutive tokens of a request touch as many experts as r ** exponent unrelated tokens.
# Fitted to windows of 2 to 8 tokens: github.com/jschmied/deepseek-moe-gb10, commit 8ac115c,
# notes/data/ds41-analyse-20260913.txt.
consecutive_exponent: 0.785

# Standard deviation of the log of an expert's load between planning a placement and serving on it.
# Set so that 64 GPUs with 64 redundant experts give the busiest-to-mean load of 1.09 that DeepSeek
# reports in production (ai.thesatyajit.com/articles/deepinfer).
drift: 0.07
