model: deepseek-ai/DeepSeek-V4.1-Flash
host: "0.0.0.0"
tensor-parallel-size: 8
max_num_seqs: 48
enable-prefix-caching: false
speculative-config:
  method: dspark
  num_speculative_tokens: 3
