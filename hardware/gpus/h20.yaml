generation: hopper
memory_mib: 97871
hbm_gb_s: 4000
bf16_tflops: 148
fp8_tflops: 296
sms: 78
scale_up_gb_s: 450
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 500
source: 'Datasheet: alibaba/InferSim, llm-cal. Memory: public nvidia-smi output. No public price.'
# The node is Alibaba Cloud's gn8v (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 1024
