source: Round figures for one question on an uncached document, chosen by this project
input_tokens: 131072
output_tokens: 1024
concurrency: 8
