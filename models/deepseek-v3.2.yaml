source: config.json of deepseek-ai/DeepSeek-V3.2 on Hugging Face
aliases: [deepseek-ai/DeepSeek-V3.2, v3.2]
architecture: mla
vocab_size: 129280
hidden_size: 7168
num_hidden_layers: 61
num_attention_heads: 128
max_position_embeddings: 163840
q_lora_rank: 1536
kv_lora_rank: 512
qk_nope_head_dim: 128
qk_rope_head_dim: 64
v_head_dim: 128
index_n_heads: 64
index_head_dim: 128
index_topk: 2048
intermediate_size: 18432
first_k_dense_replace: 3
moe_intermediate_size: 2048
n_routed_experts: 256
n_shared_experts: 1
num_experts_per_tok: 8
num_nextn_predict_layers: 1
