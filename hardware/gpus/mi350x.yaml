generation: cdna4
aliases: [Instinct MI350X, Instinct MI350X VF]
memory_mib: 294896
hbm_gb_s: 8000
bf16_tflops: 2306
fp8_tflops: 4614
fp4_tflops: 9227
sms: 256
scale_up_gb_s: 576
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 1000
source: 'MI355X at 2.2 GHz for 2.4, and 1000 W (Hot Chips 2025, as reported by wccftech.com). Peaks follow from the clocks.'
# The node is assumed as a DGX's.
gpus_per_node: 8
usual_host_gb: 2048
