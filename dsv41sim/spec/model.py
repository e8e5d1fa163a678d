"""A model's dimensions, in the key names of its config.json."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dsv41sim.spec.record import Count, Positive, Record

Architecture = Literal["v4.1", "v4", "mla", "dense"]
WeightFormat = Literal["mxfp4", "nvfp4", "fp8", "bf16"]
EntryFormat = Literal["nvfp4", "mxfp4", "mxfp8", "fp8_block", "fp8_v4", "fp8_mla", "fp8", "bf16"]


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[]() ").replace(",", " ").split()
    return [value] if isinstance(value, int) else value or ()


def _stock_fp4(value: Any) -> Any:
    return "mxfp4" if value == "fp4" else value


Counts = Annotated[tuple[Count, ...], BeforeValidator(_listed)]
ExpertFormat = Annotated[WeightFormat, BeforeValidator(_stock_fp4)]

_MOE = ("moe_intermediate_size", "n_routed_experts", "num_experts_per_tok", "q_lora_rank", "qk_rope_head_dim")
_INDEXER = ("index_n_heads", "index_head_dim", "index_topk")
_WINDOWED = (*_MOE, *_INDEXER, "head_dim", "o_groups", "o_lora_rank", "sliding_window", "hc_mult")
_REQUIRED = {
    "v4.1": _WINDOWED,
    "v4": _WINDOWED,
    "mla": (*_MOE, "kv_lora_rank", "qk_nope_head_dim", "v_head_dim"),
    "dense": ("intermediate_size", "head_dim", "num_key_value_heads"),
}
# Parts that a model may lack: the key that turns each on, and the keys that it then needs.
_PARTS = {
    "index_topk": _INDEXER,
    "first_k_dense_replace": ("intermediate_size",),
    "engram_layer_ids": ("engram_n_heads", "engram_head_dim"),
    "vision_num_hidden_layers": (
        "vision_hidden_size",
        "vision_num_attention_heads",
        "vision_intermediate_size",
    ),
}
_DSPARK = ("dspark_block_size", "dspark_target_layer_ids", "dspark_n_routed_experts")


class Model(Record):
    """A size of 0, or an empty list, means that the model lacks that part."""

    name: str
    aliases: tuple[str, ...] = ()  # Hugging Face ids; launch commands name the first
    source: str = ""
    architecture: Architecture

    vocab_size: Positive
    hidden_size: Positive
    num_hidden_layers: Annotated[Positive, Field(le=1024)]
    num_attention_heads: Positive
    max_position_embeddings: Positive = 2**20
    tie_word_embeddings: bool = False

    head_dim: Count = 0
    num_key_value_heads: Count = 0
    q_lora_rank: Count = 0
    kv_lora_rank: Count = 0
    qk_nope_head_dim: Count = 0
    qk_rope_head_dim: Count = 0
    v_head_dim: Count = 0
    o_groups: Count = 0
    o_lora_rank: Count = 0
    sliding_window: Count = 0

    compress_ratios: Counts = ()
    kv_source_layer_ids: Counts = ()
    index_source_layer_ids: Counts = ()
    index_n_heads: Count = 0
    index_head_dim: Count = 0
    index_topk: Count = 0
    candidate_source_layer_id: int | None = None
    candidate_topk_blocks: Count = 0
    candidate_block_size: Count = 0

    intermediate_size: Count = 0
    first_k_dense_replace: Count = 0
    moe_intermediate_size: Count = 0
    n_routed_experts: Annotated[Count, Field(le=65536)] = 0
    n_shared_experts: Count = 0
    num_experts_per_tok: Count = 0
    num_hash_layers: Count = 0

    hc_mult: Count = 0
    hc_sinkhorn_iters: Positive = 20

    engram_layer_ids: Counts = ()
    engram_num_embeddings: Counts = ()
    engram_max_ngram_size: Annotated[Count, Field(ge=2)] = 4
    engram_n_heads: Count = 0
    engram_head_dim: Count = 0
    engram_vocab_size: Count = 0
    engram_compressed_vocab_size: Count = 0
    engram_pad_token_id: Count = 2

    num_nextn_predict_layers: Annotated[Count, Field(le=64)] = 0
    dspark_block_size: Count = 0
    dspark_target_layer_ids: Counts = ()
    dspark_markov_rank: Count = 0
    dspark_n_routed_experts: Count = 0
    dspark_num_experts_per_tok: Count = 0
    dspark_noise_token_id: Count = 0

    vision_num_hidden_layers: Annotated[Count, Field(le=1024)] = 0
    vision_hidden_size: Count = 0
    vision_num_attention_heads: Count = 0
    vision_intermediate_size: Count = 0
    vision_patch_size: Positive = 14
    vision_downsample_ratio: Positive = 3
    vision_max_image_tokens: Annotated[Count, Field(ge=4)] = 1024
    vision_min_pixels: Count = 0

    weight_dtype: Literal["fp8", "bf16"] = "fp8"
    weight_block_size: Annotated[tuple[Positive, Positive], BeforeValidator(_listed)] = (128, 128)
    expert_dtype: ExpertFormat = "fp8"
    engram_embed_quant: Literal["mxfp8", "mxfp4", "bf16"] = "mxfp8"
    # Cache entries as designed; unset means the architecture's own (see ledger.caches).
    kv_format: EntryFormat | None = None
    index_format: EntryFormat | None = None
    window_format: EntryFormat | None = None

    @property
    def drafter(self) -> Literal["dspark", "mtp"] | None:
        """DSpark drafts a block in one pass; MTP drafts one token a pass."""
        if not self.num_nextn_predict_layers or self.architecture == "dense":
            return None
        return "dspark" if self.architecture == "v4.1" else "mtp"

    @property
    def candidate_source(self) -> int | None:
        """The layer that picks candidate blocks; configs turn that off with -1."""
        layer = self.candidate_source_layer_id
        return layer if layer is not None and layer >= 0 else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_sizes()
        if self.architecture in ("v4.1", "v4"):
            self._check_ratios()
        if self.architecture == "v4.1":
            self._check_sources()
        elif self.kv_source_layer_ids or self.index_source_layer_ids or self.engram_layer_ids:
            raise ValueError("Only the V4.1 architecture shares banks or has Engram. Start from its preset.")
        return self

    def _check_sizes(self) -> None:
        needed = [*_REQUIRED[self.architecture]]
        needed += [key for part, keys in _PARTS.items() if getattr(self, part) for key in keys]
        if self.drafter == "dspark":
            needed += [*_DSPARK, "dspark_num_experts_per_tok"]
        if self.candidate_source is not None:
            needed += ["candidate_topk_blocks", "candidate_block_size"]
        for key in needed:
            if not getattr(self, key):
                raise ValueError(f"{key} is missing or 0, and this model needs it. Give it a value.")
        for part, whole in (
            ("num_experts_per_tok", "n_routed_experts"),
            ("dspark_num_experts_per_tok", "dspark_n_routed_experts"),
            ("first_k_dense_replace", "num_hidden_layers"),
            ("num_hash_layers", "num_hidden_layers"),
        ):
            if getattr(self, part) > getattr(self, whole):
                raise ValueError(f"{part} is above {whole}. Use at most {getattr(self, whole)}.")
        if self.o_groups and self.num_attention_heads % self.o_groups:
            raise ValueError(f"o_groups must divide the {self.num_attention_heads} attention heads.")
        if self.sliding_window and self.qk_rope_head_dim > self.head_dim:
            raise ValueError(f"qk_rope_head_dim is part of head_dim. Use at most {self.head_dim}.")

    def _check_ratios(self) -> None:
        layers = self.num_hidden_layers
        if len(self.compress_ratios) < layers or any(self.compress_ratios[layers:]):
            raise ValueError(
                f"compress_ratios has {len(self.compress_ratios)} entries for {layers} layers. "
                "Give one per layer; any further entries are the drafter's, and 0."
            )

    def _check_sources(self) -> None:
        ratios, last = self.compress_ratios, self.num_hidden_layers - 1
        for key in ("kv_source_layer_ids", "index_source_layer_ids", "engram_layer_ids"):
            layers = getattr(self, key)
            if len(set(layers)) < len(layers) or max(layers, default=0) > last:
                raise ValueError(f"{key} must list layers from 0 to {last}, each once.")
        if len(self.engram_layer_ids) != len(self.engram_num_embeddings):
            raise ValueError("engram_num_embeddings must have one size for each of engram_layer_ids.")
        for layer in self.index_source_layer_ids:
            if not ratios[layer]:
                raise ValueError(f"Layer {layer} is a source, but its compress ratio is 0. Unlist it.")
        for layer in set(self.kv_source_layer_ids) - set(self.index_source_layer_ids):
            raise ValueError(
                f"Layer {layer} writes a bank but selects nothing: add it to index_source_layer_ids."
            )
        for layer in range(last + 1):
            source = self.bank_of(layer)
            if ratios[layer] and (source is None or ratios[source] != ratios[layer]):
                raise ValueError(
                    f"Layer {layer} has compress ratio {ratios[layer]}, unlike the KV source it reads. "
                    "Add it to kv_source_layer_ids and index_source_layer_ids, or change its ratio."
                )
        self._check_candidates()

    def _check_candidates(self) -> None:
        source = self.candidate_source
        if source is None:
            return
        way_out = "Set candidate_source_layer_id to the last KV source, or to -1 for none."
        if source not in self.index_source_layer_ids:
            raise ValueError(f"Candidate source {source} is not in index_source_layer_ids. {way_out}")
        for layer in self.index_source_layer_ids:
            if layer > source and self.compress_ratios[layer] != self.compress_ratios[source]:
                raise ValueError(f"Layer {layer} has another ratio than candidate source {source}. {way_out}")

    def bank_of(self, layer: int) -> int | None:
        """The nearest KV source at or below a layer."""
        return max((source for source in self.kv_source_layer_ids if source <= layer), default=None)
