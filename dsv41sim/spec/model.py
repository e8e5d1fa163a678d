"""A model's dimensions, in the key names of its config.json."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dsv41sim.spec.quantisation import EXPERTS, HEAD, EngramFormat, ModuleFormats, WeightFormat
from dsv41sim.spec.record import Count, Positive, Record, keyword

Architecture = Literal["v4.1", "v4", "mla", "dense"]
EntryFormat = Literal["nvfp4", "mxfp4", "mxfp8", "fp8_block", "fp8_v4", "fp8_mla", "fp8", "bf16"]


MAX_LAYERS = 1024
_NOTHING = ("", "none", "null")


def _listed(value: Any) -> Any:
    """A list as typed: `2,8,14`, `[2, 8]` or `none`. `2*18` is 2, eighteen times."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int) else () if value is None else value
    items: list[str] = []
    for word in re.split(r"[,\s]+", re.sub(r"\s*\*\s*", "*", keyword(value).strip("[]() "))):
        run = re.fullmatch(r"(\w+)\*(\d{1,4})", word)
        items += [run[1]] * int(run[2]) if run else [] if word in _NOTHING else [word]
        if len(items) > 2 * MAX_LAYERS:
            raise ValueError(f"the list has over {2 * MAX_LAYERS} entries. Shorten it.")
    return items


def _block(value: Any) -> Any:
    """Rows and columns, from `128,128`, `128x128` or `128`."""
    sides = _listed(keyword(value).replace("x", ",") if isinstance(value, str) else value)
    return sides * 2 if isinstance(sides, list) and len(sides) == 1 else sides


def _optional(value: Any) -> Any:
    return None if keyword(value) in _NOTHING else keyword(value)


Counts = Annotated[tuple[Count, ...], BeforeValidator(_listed)]
CacheFormat = Annotated[EntryFormat | None, BeforeValidator(_optional)]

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
_DSPARK = (
    "dspark_block_size",
    "dspark_target_layer_ids",
    "dspark_n_routed_experts",
    "dspark_num_experts_per_tok",
)
# The keys, or starts of keys, that mean nothing to each architecture.
_OF_V41 = ("kv_source_", "index_source_", "candidate_", "engram_")
_OF_WINDOWED = ("compress_ratios", "o_", "sliding_window", "window_format", "hc_", "dspark_")
_OF_MLA = ("kv_lora_rank", "qk_nope_head_dim", "v_head_dim")
_OF_SPARSE = (*_MOE, "index_", "first_k_", "n_shared_experts", "num_hash_layers", "num_nextn_")
_FOREIGN = {
    "v4.1": (*_OF_MLA, "num_key_value_heads"),
    "v4": (*_OF_V41, *_OF_MLA, "num_key_value_heads"),
    "mla": (*_OF_V41, *_OF_WINDOWED, "head_dim", "num_key_value_heads"),
    "dense": (*_OF_V41, *_OF_WINDOWED, *_OF_MLA, *_OF_SPARSE),
}


def is_foreign(key: str, architecture: str) -> bool:
    return key.startswith(_FOREIGN[architecture])


class Model(Record):
    """A size of 0, or an empty list, means that the model lacks that part."""

    name: str
    aliases: tuple[str, ...] = ()  # Hugging Face ids; launch commands name the first
    source: str = ""
    architecture: Annotated[Architecture, BeforeValidator(keyword)]

    vocab_size: Positive
    hidden_size: Positive
    num_hidden_layers: Annotated[Positive, Field(le=MAX_LAYERS)]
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
    candidate_source_layer_id: Annotated[int | None, BeforeValidator(_optional)] = None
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

    vision_num_hidden_layers: Annotated[Count, Field(le=MAX_LAYERS)] = 0
    vision_hidden_size: Count = 0
    vision_num_attention_heads: Count = 0
    vision_intermediate_size: Count = 0
    vision_patch_size: Positive = 14
    vision_downsample_ratio: Positive = 3
    vision_max_image_tokens: Annotated[Count, Field(ge=4)] = 1024
    vision_min_pixels: Count = 0

    weight_dtype: WeightFormat = "fp8"
    weight_block_size: Annotated[tuple[Positive, Positive], BeforeValidator(_block)] = (128, 128)
    expert_dtype: WeightFormat = "fp8"
    engram_embed_quant: EngramFormat = "mxfp8"
    module_formats: ModuleFormats = ()  # the matrices that differ from `usual_format`
    # Cache entries as designed; unset means the architecture's own (see ledger.caches).
    kv_format: CacheFormat = None
    index_format: CacheFormat = None
    window_format: CacheFormat = None

    @property
    def drafter(self) -> Literal["dspark", "mtp"] | None:
        """DSpark drafts a block in one pass; MTP drafts one token a pass."""
        if not self.num_nextn_predict_layers or self.architecture == "dense":
            return None
        return "dspark" if self.architecture == "v4.1" or self.dspark_block_size else "mtp"

    def usual_format(self, module: str, in_drafter: bool) -> str:
        """The format of a matrix that `module_formats` does not name."""
        if module not in EXPERTS:
            return "bf16" if module == HEAD else self.weight_dtype
        if in_drafter and self.expert_dtype == "nvfp4" and self.architecture != "mla":
            return "mxfp4"  # NVFP4 builds leave the drafter as released
        return self.expert_dtype

    @property
    def candidate_source(self) -> int | None:
        """The layer that picks candidate blocks; configs turn that off with -1."""
        layer = self.candidate_source_layer_id
        return layer if layer is not None and layer >= 0 else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, field in type(self).model_fields.items():
            if is_foreign(key, self.architecture) and getattr(self, key) != field.default:
                raise ValueError(
                    f"{key} is no part of the {self.architecture} architecture. "
                    "Leave it out, or start from a model that has it."
                )
        self._check_sizes()
        if self.architecture in ("v4.1", "v4"):
            self._check_ratios()
            self._check_layer_lists()
        if self.architecture == "v4.1":
            self._check_sources()
        return self

    def _check_sizes(self) -> None:
        needed = [*_REQUIRED[self.architecture]]
        needed += [key for part, keys in _PARTS.items() if getattr(self, part) for key in keys]
        if self.drafter and (self.architecture == "v4.1" or any(getattr(self, key) for key in _DSPARK)):
            needed += _DSPARK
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
        for part, whole in (
            ("o_groups", "num_attention_heads"),
            ("num_key_value_heads", "num_attention_heads"),
            ("vision_num_attention_heads", "vision_hidden_size"),
        ):
            parts, size = getattr(self, part), getattr(self, whole)
            if parts and size % parts:
                near = min((abs(n - parts), n) for n in range(1, 1025) if size % n == 0)[1]
                raise ValueError(f"{part} ({parts}) must divide {whole} ({size}). Try {near}.")
        if self.sliding_window and self.qk_rope_head_dim > self.head_dim:
            raise ValueError(f"qk_rope_head_dim is part of head_dim. Use at most {self.head_dim}.")

    def _check_ratios(self) -> None:
        layers = self.num_hidden_layers
        if len(self.compress_ratios) < layers or any(self.compress_ratios[layers:]):
            raise ValueError(
                f"compress_ratios has {len(self.compress_ratios)} entries for {layers} layers. "
                "Give one per layer, like 0*2,2*18,1*20 (ratio*layers); any further entries must be 0."
            )

    def _check_layer_lists(self) -> None:
        last = self.num_hidden_layers - 1
        for key in (
            "kv_source_layer_ids",
            "index_source_layer_ids",
            "engram_layer_ids",
            "dspark_target_layer_ids",
        ):
            layers = getattr(self, key)
            if len(set(layers)) < len(layers) or max(layers, default=0) > last:
                raise ValueError(f"{key} is {list(layers[:16])}. List layers from 0 to {last}, each once.")

    def _check_sources(self) -> None:
        ratios = self.compress_ratios
        if len(self.engram_layer_ids) != len(self.engram_num_embeddings):
            raise ValueError("engram_num_embeddings must have one size for each of engram_layer_ids.")
        for layer in self.index_source_layer_ids:
            if not ratios[layer]:
                raise ValueError(f"Layer {layer} is a source, but its compress ratio is 0. Unlist it.")
        for layer in set(self.kv_source_layer_ids) - set(self.index_source_layer_ids):
            raise ValueError(
                f"Layer {layer} writes a bank but selects nothing: add it to index_source_layer_ids."
            )
        for layer in range(self.num_hidden_layers):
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
