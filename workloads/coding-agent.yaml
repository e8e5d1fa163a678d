source: >-
  Mean input (77K) and cache hits (96%) of DeepSeek's production traffic, as reported in
  staryu5463/deepinfer-sim-study; the output length is a round figure chosen by this project
input_tokens: 77000
cached_tokens: 73920
output_tokens: 600
concurrency: 64
