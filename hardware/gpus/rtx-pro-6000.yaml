generation: blackwell-workstation
aliases: [RTX PRO 6000 Blackwell, RTX PRO 6000 Blackwell Server Edition]
memory_mib: 97887
hbm_gb_s: 1597
bf16_tflops: 468
fp8_tflops: 936
fp4_tflops: 1871
sms: 188
scale_up_gb_s: 64
scale_up_domain: 8
host_link_gb_s: 64
tdp_w: 600
usd_per_hour: 0.52
usd_per_hour_owned: 0.68
price_date: 2026-07
source: 'Server Edition, linked by PCIe 5. Datasheet: NVIDIA, ai-dynamo/aiconfigurator. Prices: the July 2026 SemiAnalysis
  survey in SemiAnalysisAI/InferenceX-app.'
# The node is Google Cloud's g4-standard-384 (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 1440
