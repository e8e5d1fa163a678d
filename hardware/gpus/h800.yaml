generation: hopper
aliases: [H800 SXM]
memory_mib: 81559
hbm_gb_s: 3350
bf16_tflops: 989
fp8_tflops: 1979
sms: 132
scale_up_gb_s: 200
scale_up_domain: 8
scale_out_gb_s: 50
usd_per_hour: 2.0
price_date: 2025-03
source: 'Datasheet: alibaba/InferSim, llm-cal. Price: the lease that DeepSeek assumes in deepseek-ai/open-infra-index.'
# The node is that of NVIDIA's DGX with this GPU (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 2048
