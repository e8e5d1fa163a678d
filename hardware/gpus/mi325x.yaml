generation: cdna3
aliases: [Instinct MI325X, Instinct MI325X VF]
memory_mib: 261824
hbm_gb_s: 6000
bf16_tflops: 1307
fp8_tflops: 2615
sms: 304
scale_up_gb_s: 448
scale_up_domain: 8
scale_out_gb_s: 50
tdp_w: 1000
usd_per_hour: 1.6
usd_per_hour_owned: 1.1
price_date: 2026-07
source: 'Datasheet: SemiAnalysisAI/InferenceX-app. Memory: public rocm-smi output. Prices: the July 2026 SemiAnalysis
  survey in SemiAnalysisAI/InferenceX-app.'
# The node is assumed as a DGX's.
gpus_per_node: 8
usual_host_gb: 2048
