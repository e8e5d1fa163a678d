generation: hopper
aliases: [GH200 96GB, GH200 120GB, GH200 480GB]
memory_mib: 97871
host: grace
hbm_gb_s: 4000
bf16_tflops: 989
fp8_tflops: 1979
sms: 132
scale_up_gb_s: 450
scale_up_domain: 4
scale_out_gb_s: 25
host_link_gb_s: 450
source: 'The part with 96 GB of HBM3; nvidia-smi names it by its host memory. Peaks as H100 SXM; bandwidths from NVIDIA''s
  datasheet. Nodes of four with one 200 Gb/s link a GPU, as in Isambard-AI (glennklockwood.com).'
# The node is Isambard-AI's, with 120 GB a GPU (recalled, not re-read).
gpus_per_node: 4
usual_host_gb: 447
