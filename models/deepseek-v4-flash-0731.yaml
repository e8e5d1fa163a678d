source: config.json of deepseek-ai/DeepSeek-V4-Flash-0731 on Hugging Face
aliases: [deepseek-ai/DeepSeek-V4-Flash-0731, v4-flash-0731]
architecture: v4
vocab_size: 129280
hidden_size: 4096
num_hidden_layers: 43
num_attention_heads: 64
head_dim: 512
q_lora_rank: 1024
qk_rope_head_dim: 64
o_groups: 8
o_lora_rank: 1024
sliding_window: 128
compress_ratios: [0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0, 0, 0]
index_n_heads: 64
index_head_dim: 128
index_topk: 512
moe_intermediate_size: 2048
n_routed_experts: 256
n_shared_experts: 1
num_experts_per_tok: 6
num_hash_layers: 3
hc_mult: 4
num_nextn_predict_layers: 3
dspark_block_size: 5
dspark_target_layer_ids: [40, 41, 42]
dspark_markov_rank: 256
dspark_n_routed_experts: 256
dspark_num_experts_per_tok: 6
expert_dtype: mxfp4
max_position_embeddings: 1048576
