source: Round figures for an agent that sees one new screenshot each turn, chosen by this project
input_tokens: 32000
cached_tokens: 30200
output_tokens: 200
images: 1
concurrency: 64
first_prompt_tokens: 6000
shared_tokens: 4000
growth_tokens: 1800
tool_s: 3
