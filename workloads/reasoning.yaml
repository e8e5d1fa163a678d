source: Round figures for a short question with long thinking, chosen by this project
input_tokens: 1024
output_tokens: 8192
concurrency: 128
