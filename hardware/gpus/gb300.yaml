generation: blackwell
aliases: [GB300 NVL72]
memory_mib: 284208
host: grace
hbm_gb_s: 8000
bf16_tflops: 2500
fp8_tflops: 5000
fp4_tflops: 15000
sms: 152
scale_up_gb_s: 900
scale_up_domain: 72
scale_out_gb_s: 100
host_link_gb_s: 450
tdp_w: 1400
usd_per_hour: 5.0
usd_per_hour_owned: 2.31
price_date: 2026-07
source: 'One GPU of an NVL72. Datasheet and memory: ai-dynamo/aiconfigurator, SemiAnalysisAI/InferenceX-app, stas00/ml-engineering.
  Prices: the July 2026 SemiAnalysis survey in SemiAnalysisAI/InferenceX-app.'
# The node is an NVL72 tray, with 480 GB for each of two Grace CPUs (recalled, not re-read).
gpus_per_node: 4
usual_host_gb: 894
