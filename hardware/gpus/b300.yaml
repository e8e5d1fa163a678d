generation: blackwell
aliases: [B300 SXM, B300 SXM6 AC]
memory_mib: 275040
hbm_gb_s: 7750
bf16_tflops: 2250
fp8_tflops: 4500
fp4_tflops: 13500
sms: 148
scale_up_gb_s: 900
scale_up_domain: 8
scale_out_gb_s: 100
host_link_gb_s: 128
tdp_w: 1100
usd_per_hour: 4.25
usd_per_hour_owned: 2.26
price_date: 2026-07
source: 'Datasheet and memory: ai-dynamo/aiconfigurator, SemiAnalysisAI/InferenceX-app. Prices: the July 2026 SemiAnalysis
  survey in SemiAnalysisAI/InferenceX-app.'
# The node is that of NVIDIA's DGX with this GPU (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 2048
