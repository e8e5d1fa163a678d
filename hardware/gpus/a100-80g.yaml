generation: ampere
aliases: [A100, A100-80GB, A100-SXM4-80GB]
memory_mib: 81920
hbm_gb_s: 2039
bf16_tflops: 312
sms: 108
scale_up_gb_s: 300
scale_up_domain: 8
scale_out_gb_s: 25
host_link_gb_s: 32
tdp_w: 400
usd_per_hour: 1.3
price_date: 2026-05
source: 'Datasheet: ai-dynamo/aiconfigurator, stas00/ml-engineering. Memory: vllm-project/vllm#2069. Price: middle
  of the range at mercatus-ai.com/blog/cloud-gpu-pricing.'
# The node is that of NVIDIA's DGX with this GPU (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 2048
