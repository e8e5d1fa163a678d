# Tokens per step, the model's own included, at 1, 2, ... drafts on SPEED-Bench coding prompts.
# See docs/speculation.md. Source: github.com/SemiAnalysisAI/InferenceX.
accept_lengths:
  # V4.1-Flash. Commit 9d1b7b0, inferencex-e2e/infx/golden_al_distribution/dsv41flash_dspark.yaml.
  dspark:
    thinking: [1.81, 2.43, 2.90, 3.26, 3.51]
    no-thinking: [1.88, 2.62, 3.27, 3.73, 4.07]
  # V4-Pro. Commit 843c625, golden_al_distribution/dsv4_mtp.yaml. Further drafts add only noise.
  mtp:
    thinking: [1.79, 2.27, 2.49, 2.54]
    no-thinking: [1.92, 2.61, 2.97, 3.00]
