source: config.json of deepseek-ai/DeepSeek-V4-Pro on Hugging Face
aliases: [deepseek-ai/DeepSeek-V4-Pro, v4-pro]
architecture: v4
vocab_size: 129280
hidden_size: 7168
num_hidden_layers: 61
num_attention_heads: 128
head_dim: 512
q_lora_rank: 1536
qk_rope_head_dim: 64
o_groups: 16
o_lora_rank: 1024
sliding_window: 128
compress_ratios: [128, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 0]
index_n_heads: 64
index_head_dim: 128
index_topk: 1024
moe_intermediate_size: 3072
n_routed_experts: 384
n_shared_experts: 1
num_experts_per_tok: 6
num_hash_layers: 3
hc_mult: 4
num_nextn_predict_layers: 1
expert_dtype: mxfp4
max_position_embeddings: 1048576
