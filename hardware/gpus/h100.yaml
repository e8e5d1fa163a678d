generation: hopper
aliases: [H100 80GB HBM3, H100 SXM, H100 SXM5, H100-80G]
memory_mib: 81559
hbm_gb_s: 3350
bf16_tflops: 989
fp8_tflops: 1979
sms: 132
scale_up_gb_s: 450
scale_up_domain: 8
scale_out_gb_s: 50
host_link_gb_s: 64
tdp_w: 700
usd_per_hour: 2.0
usd_per_hour_owned: 1.17
price_date: 2026-07
source: 'Datasheet: SemiAnalysisAI/InferenceX-app, stas00/ml-engineering. Memory: NVIDIA/nccl#1967. Prices: the
  July 2026 SemiAnalysis survey in SemiAnalysisAI/InferenceX-app.'
# The node is that of NVIDIA's DGX with this GPU (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 2048
