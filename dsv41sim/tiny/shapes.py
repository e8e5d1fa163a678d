"""Small architectures that keep every role of V4.1. Nothing here needs torch."""

import random
from itertools import count, islice
from math import isqrt
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.spec.model import Model

# Widths all differ where they can, so that a formula which swaps two of them gives another answer.
SMALL: dict[str, Any] = {
    "vocab_size": 211,
    "hidden_size": 96,
    "num_hidden_layers": 8,
    "compress_ratios": (0, 2, 2, 2, 1, 1, 1, 1),
    "kv_source_layer_ids": (1, 3, 4),
    "index_source_layer_ids": (1, 3, 4, 6),
    "candidate_source_layer_id": 4,
    "num_attention_heads": 4,
    "head_dim": 64,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 160,
    "o_groups": 2,
    "o_lora_rank": 112,
    "sliding_window": 7,
    "index_n_heads": 3,
    "index_head_dim": 32,
    "index_topk": 6,
    "candidate_topk_blocks": 5,
    "candidate_block_size": 4,
    "n_routed_experts": 12,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "hc_sinkhorn_iters": 3,
    "engram_layer_ids": (1, 3),
    "engram_vocab_size": 50,
    "engram_n_heads": 2,
    "engram_head_dim": 32,
    "engram_compressed_vocab_size": 151,
    "num_nextn_predict_layers": 2,
    "dspark_block_size": 4,
    "dspark_noise_token_id": 5,
    "dspark_target_layer_ids": (5, 6, 7),
    "dspark_markov_rank": 24,
    "dspark_n_routed_experts": 5,
    "dspark_num_experts_per_tok": 3,
    "vision_num_hidden_layers": 2,
    "vision_hidden_size": 40,
    "vision_num_attention_heads": 2,
    "vision_intermediate_size": 56,
    "vision_patch_size": 2,
}

# What sets the cache's size per position: the layer schedule and the entry widths.
_CACHE_KEYS = (
    "num_hidden_layers",
    "compress_ratios",
    "kv_source_layer_ids",
    "index_source_layer_ids",
    "candidate_source_layer_id",
    "engram_layer_ids",
    "dspark_target_layer_ids",
    "num_nextn_predict_layers",
    "head_dim",
    "qk_rope_head_dim",
    "index_head_dim",
)


def engram_primes(least: int, layers: int, longest_ngram: int, heads: int) -> list[list[int]]:
    """Each Engram layer's table sizes, by order and then head: consecutive primes from `least`."""
    primes = (n for n in count(max(least, 2)) if all(n % p for p in range(2, isqrt(n) + 1)))
    return [list(islice(primes, (longest_ngram - 1) * heads)) for _ in range(layers)]


def resized(model: Model, **changes: Any) -> Model:
    """`model` with some keys changed, and its Engram tables sized to match."""
    fields = model.model_dump() | changes
    primes = engram_primes(
        fields["engram_vocab_size"],
        len(fields["engram_layer_ids"]),
        fields["engram_max_ngram_size"],
        fields["engram_n_heads"],
    )
    return Model.parse(fields | {"engram_num_embeddings": [sum(layer) for layer in primes]})


def small(model: Model, **changes: Any) -> Model:
    """Eight narrow layers with every role. The constants that are not sizes stay `model`'s."""
    return resized(model, **SMALL | changes)


def thin(model: Model) -> Model:
    """`model`'s own layer schedule and cache entries, with everything else small."""
    own = {key: getattr(model, key) for key in _CACHE_KEYS}
    return small(model, **own, hidden_size=32, q_lora_rank=32, num_attention_heads=2)


def random_shape(model: Model, seed: int) -> Model:
    """A small architecture with a random schedule, ratios and widths."""
    rng = random.Random(seed)

    def width() -> int:
        return 32 * rng.randint(1, 3)

    ratios, full, indexing = [0] * rng.randint(0, 2), [], []
    for ratio in [*rng.choices((1, 2, 3, 4), k=rng.randint(1, 2)), 1]:
        full.append(len(ratios))
        ratios += [ratio] * rng.randint(1, 3)
        indexing += [i for i in range(full[-1], len(ratios)) if i in full or rng.random() < 0.5]
    groups, experts = rng.randint(1, 3), rng.randint(3, 9)
    blocks, block_size = rng.randint(2, 4), rng.randint(1, 5)
    return small(
        model,
        num_hidden_layers=len(ratios),
        compress_ratios=ratios,
        kv_source_layer_ids=full,
        index_source_layer_ids=indexing,
        candidate_source_layer_id=full[-1],
        engram_layer_ids=sorted(rng.sample(range(full[-1]), rng.randint(0, min(2, full[-1])))),
        dspark_target_layer_ids=list(range(full[-1], len(ratios))),
        num_nextn_predict_layers=rng.randint(1, 2),
        hidden_size=width(),
        head_dim=width(),
        q_lora_rank=width(),
        o_lora_rank=width(),
        index_head_dim=width(),
        moe_intermediate_size=width(),
        o_groups=groups,
        num_attention_heads=groups * rng.randint(1, 2),
        index_n_heads=rng.randint(1, 4),
        sliding_window=rng.randint(4, 9),
        candidate_topk_blocks=blocks,
        candidate_block_size=block_size,
        index_topk=rng.randint(1, (blocks - 1) * block_size + 1),
        n_routed_experts=experts,
        num_experts_per_tok=rng.randint(1, 3),
        hc_mult=rng.randint(2, 5),
        engram_max_ngram_size=rng.randint(2, 4),
    )


def check_buildable(model: Model) -> None:
    """Refuse, by name, what the torch model cannot be."""
    if not model.kv_source_layer_ids:
        raise InputError(f"The torch model builds V4.1 only, and {model.name} has no kv_source_layer_ids.")
    blocked = {
        "hidden_size": model.hidden_size,
        "head_dim": model.head_dim,
        "index_head_dim": model.index_head_dim,
        "q_lora_rank": model.q_lora_rank,
        "moe_intermediate_size": model.moe_intermediate_size,
        "engram_head_dim": model.engram_head_dim,
        "o_groups x o_lora_rank": model.o_groups * model.o_lora_rank,
    }
    for name, size in blocked.items():
        if size % 32:
            raise InputError(f"{name} must be a multiple of 32, the FP8 block, not {size}.")
    decoder = max(model.kv_source_layer_ids)
    if model.candidate_source not in (None, decoder):
        raise InputError(f"candidate_source_layer_id must be the last KV source, {decoder}.")
    if any(layer < decoder for layer in model.dspark_target_layer_ids):
        raise InputError(f"dspark_target_layer_ids must be decoder layers, {decoder} or above.")
