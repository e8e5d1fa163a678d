source: Round figures for short conversations, chosen by this project
input_tokens: 2048
output_tokens: 512
concurrency: 64
