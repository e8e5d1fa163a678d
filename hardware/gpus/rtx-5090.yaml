generation: blackwell-workstation
aliases: [GeForce RTX 5090]
memory_mib: 32607
hbm_gb_s: 1792
bf16_tflops: 209.5
fp8_tflops: 419
fp4_tflops: 1676
sms: 170
scale_up_gb_s: 64
host_link_gb_s: 64
tdp_w: 575
usd_per_hour: 0.99
price_date: 2026-09
source: 'Linked by PCIe 5. Datasheet: NVIDIA RTX Blackwell whitepaper. Memory: Osmantic/ODS#3324. Price: RunPod
  Secure Cloud.'
