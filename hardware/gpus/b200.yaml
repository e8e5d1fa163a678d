generation: blackwell
aliases: [B200 SXM]
memory_mib: 183359
hbm_gb_s: 7700
bf16_tflops: 2250
fp8_tflops: 4500
fp4_tflops: 9000
sms: 148
scale_up_gb_s: 900
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 1000
usd_per_hour: 3.7
usd_per_hour_owned: 1.73
price_date: 2026-07
source: 'Datasheet: ai-dynamo/aiconfigurator, SemiAnalysisAI/InferenceX-app. Memory: NVIDIA/nccl-tests#333. Prices:
  the July 2026 SemiAnalysis survey in SemiAnalysisAI/InferenceX-app.'
# The node is that of NVIDIA's DGX with this GPU (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 2048
