# How often DeepSeek-V4.1-Flash accepts DSpark's drafts. See docs/speculation.md.

# Tokens per step, the model's own included, at 1 to 5 drafts on SPEED-Bench coding prompts.
# Source: github.com/SemiAnalysisAI/InferenceX, commit 9d1b7b0,
# inferencex-e2e/infx/golden_al_distribution/dsv41flash_dspark.yaml.
accept_lengths:
  thinking: [1.81, 2.43, 2.90, 3.26, 3.51]
  no-thinking: [1.88, 2.62, 3.27, 3.73, 4.07]
