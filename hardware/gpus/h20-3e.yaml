generation: hopper
memory_mib: 143771
hbm_gb_s: 4800
bf16_tflops: 148
fp8_tflops: 296
sms: 78
scale_up_gb_s: 450
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 500
source: 'Memory: ShiZiMiao/deepseek-v41-sglang-h20-tuning. Bandwidth is taken to be the H200''s; other figures
  are the H20''s. No public price.'
# The node is assumed as a DGX's.
gpus_per_node: 8
usual_host_gb: 2048
