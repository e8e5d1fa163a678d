generation: blackwell-workstation
aliases: [GB10]
unified_memory: true
memory_mib: 122502
host: grace
hbm_gb_s: 273
bf16_tflops: 125
fp8_tflops: 250
fp4_tflops: 500
sms: 48
scale_up_domain: 1
scale_out_gb_s: 25
host_link_gb_s: 273
tdp_w: 140
source: 'Datasheet: NVIDIA product page; FP8 and BF16 peaks are taken as a half and a quarter of FP4. Memory: public
  llama.cpp logs. Not rented by the hour.'
