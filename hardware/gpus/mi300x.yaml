generation: cdna3
aliases: [Instinct MI300X, Instinct MI300X VF]
memory_mib: 196592
hbm_gb_s: 5300
bf16_tflops: 1307
fp8_tflops: 2615
sms: 304
scale_up_gb_s: 448
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 750
usd_per_hour: 1.3
usd_per_hour_owned: 0.95
price_date: 2026-07
source: 'Datasheet: SemiAnalysisAI/InferenceX-app, stas00/ml-engineering. Memory: ROCm/rocm-systems#15275. Prices:
  the July 2026 SemiAnalysis survey in SemiAnalysisAI/InferenceX-app.'
# The node is Azure's ND MI300X v5 (recalled, not re-read).
gpus_per_node: 8
usual_host_gb: 1850
