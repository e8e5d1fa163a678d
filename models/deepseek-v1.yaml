source: DeepSeek LLM 67B (arXiv:2401.02954)
aliases: [deepseek-ai/deepseek-llm-67b-chat, deepseek-ai/deepseek-llm-67b-base, v1]
architecture: dense
vocab_size: 102400
hidden_size: 8192
num_hidden_layers: 95
num_attention_heads: 64
num_key_value_heads: 8
head_dim: 128
intermediate_size: 22016
max_position_embeddings: 4096
weight_dtype: bf16
expert_dtype: bf16
