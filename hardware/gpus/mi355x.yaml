generation: cdna4
aliases: [Instinct MI355X]
memory_mib: 294896
hbm_gb_s: 8000
bf16_tflops: 2516
fp8_tflops: 5033
fp4_tflops: 10066
sms: 256
scale_up_gb_s: 576
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 1400
usd_per_hour: 2.9
usd_per_hour_owned: 1.5
price_date: 2026-07
source: 'Datasheet: SemiAnalysisAI/InferenceX-app, stas00/ml-engineering. Memory: public rocm-smi output. Prices:
  the July 2026 SemiAnalysis survey in SemiAnalysisAI/InferenceX-app.'
# The node is assumed as a DGX's.
gpus_per_node: 8
usual_host_gb: 2048
