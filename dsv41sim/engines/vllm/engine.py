"""vLLM: its defaults and its memory. Paths in comments are those of its source."""

from collections.abc import Iterator
from math import ceil
from typing import Any

from pydantic import Field

from dsv41sim.engines import scratch
from dsv41sim.engines.base import Deployment, Engine
from dsv41sim.engines.defaults import Defaults, Setup, given_or, moe_backend, step_limits
from dsv41sim.engines.flags import write_flags
from dsv41sim.engines.kernels import release_kernels
from dsv41sim.engines.kv_pool import KvPool
from dsv41sim.engines.layout import (
    Layout,
    Sharding,
    check_layout,
    filled_layout,
    require_cp_within_dp,
    require_ep,
    require_even_experts,
    stages,
)
from dsv41sim.engines.vllm import kv_pool, refusals
from dsv41sim.ledger.caches import index_entry_bytes
from dsv41sim.ledger.weights import engram_lookups
from dsv41sim.spec.gpu import Generation, Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

GATHERED_REQUESTS = 4  # whose banks are unpacked to BF16 at a time
USUAL_GRAPH_TOKENS = 512
# These borrow the indexer's workspace for their activations (fused_moe/modular_kernel.py).
WORKSPACE_KERNELS = ("marlin", "humming", "deep_gemm", "flashinfer_cutlass")
FIXED_CACHE_FRACTION = 0.92  # where the cache cannot grow into the memory that is left after warm-up


class Vllm(Engine):
    mem_fraction: float
    graph_tokens: dict[Generation, int]  # the largest graph, if not USUAL_GRAPH_TOKENS
    prefill_graph_tokens: dict[Generation, int]  # where prompts get graphs whatever max_requests is
    decoder_skip: tuple[Generation, ...]  # where bounded replay also skips the decoder
    async_scheduling: bool  # one more batch is in flight than there are pipeline stages
    expands_dense: bool  # BF16 copies of FP8 weights on GPUs with slow MXFP8 kernels
    engram_over_dp: bool  # tables on the GPU are sharded over a node's DP ranks too
    activation_growth: dict[Generation, float] = Field(default_factory=dict)  # over the CUDA kernels'
    workspace_keys: int  # index keys gathered per position of the longest context
    logits_cap_gib: float
    startup_score_bytes: int  # per batched token and position, while the server starts

    def layout(self, given: Scenario, model: Model, gpu: Gpu) -> Layout:
        layout = filled_layout(
            given, model, given.tp, given.dp or given.cp, self.fuses_experts(given.moe_backend)
        )
        check_layout(layout, given, model)
        require_cp_within_dp(layout, self.title)
        require_ep(layout, (1, layout.stage_gpus), self.title)
        if given.redundant_experts:  # shares may be uneven unless it rebalances them
            require_even_experts(layout, model.n_routed_experts, given.redundant_experts)
        return layout

    def defaults(self, setup: Setup) -> Defaults:
        given = setup.given
        chunk, requests = step_limits(setup, self, request_rows=1)
        if not given.max_batched_tokens:
            chunk = min(chunk, requests * setup.max_context)
        # With cp and no prefix cache it turns replay off itself (models/deepseek_v41/attention.py).
        can_replay = setup.model.architecture == "v4.1" and (setup.layout.cp == 1 or setup.prefix_caching)
        kernels = release_kernels(self, self.version, setup.gpu, setup.model)
        return Defaults(
            bounded_replay=can_replay and given_or(given.bounded_replay, self.bounded_replay),
            moe_backend=moe_backend(setup, self),
            mem_fraction=given.mem_fraction or self._default_fraction(setup),
            max_batched_tokens=chunk,
            max_requests=requests,
            max_graph_tokens=self._largest_graph(setup, chunk, requests),
            swa_prefix_tails=0,
            rust_frontend=given_or(given.rust_frontend, kernels["fast_tokeniser"]),
        )

    def _default_fraction(self, setup: Setup) -> float:
        """NIXL can share a growing cache only in an NVIDIA rack that has IMEX (config/vllm.py)."""
        given, gpu = setup.given, setup.gpu
        transfers = setup.role in ("prefill", "decode") and (gpu.is_amd or not gpu.is_rack)
        if transfers or given.kv_cache_bytes or given.kv_cache_blocks:
            return min(self.mem_fraction, FIXED_CACHE_FRACTION)
        return self.mem_fraction

    def _largest_graph(self, setup: Setup, chunk: int, requests: int) -> int:
        """Sizes lie on a grid: 1, 2, 4, then every 8 to 256, then every 16. A whole chunk is one too."""
        generation = setup.gpu.generation
        usual = min(self.graph_tokens.get(generation, USUAL_GRAPH_TOKENS), 2 * setup.rows * requests)
        limit = given_or(setup.given.max_graph_tokens, self.prefill_graph_tokens.get(generation, usual))
        if limit >= chunk:
            return chunk
        if limit < 8:
            return max(size for size in (0, 1, 2, 4) if size <= limit)
        return limit - limit % (8 if limit < 256 else 16)

    def refusals(self, deployment: Deployment) -> Iterator[str]:
        return refusals.refusals(deployment)

    def pairing_refusal(self, prefill: Deployment, decode: Deployment) -> str | None:
        return None

    def required_settings(self, deployment: Deployment) -> dict[str, Any]:
        # AMD's images set this, and without it the experts run in Triton.
        settings: dict[str, Any] = {"VLLM_ROCM_USE_AITER": 1} if deployment.gpu.is_amd else {}
        if deployment.scenario.rust_frontend:
            settings |= write_flags(self.flags, {"rust_frontend": True})
        return settings

    def notes(self, given: Scenario, deployment: Deployment) -> Iterator[str]:
        scenario = deployment.scenario
        if scenario.bounded_replay and scenario.role != "decode" and (obstacle := _skip_obstacle(deployment)):
            yield f"vLLM does not skip the decoder {obstacle}, so prefill takes about twice the work."

    def skips_decoder(self, deployment: Deployment) -> bool:
        able = deployment.scenario.bounded_replay and deployment.gpu.generation in self.decoder_skip
        return able and _skip_obstacle(deployment) is None

    def plan_choices(self, role: str, layout: Layout) -> dict[str, tuple[Any, ...]]:
        return {}

    def sharding(self, deployment: Deployment) -> Sharding:
        layout, model, generation = deployment.layout, deployment.model, deployment.gpu.generation
        # Attention ranks share the Engram tables only within a node, and by whole hash heads.
        node_ranks, uneven = divmod(layout.dp, deployment.nodes)
        sharing_ranks = 1 if uneven else node_ranks
        table_gpus = layout.tp * (sharing_ranks if self.engram_over_dp else 1)
        heads = engram_lookups(model) or 1
        slow_mxfp8 = generation == "ampere" or (generation == "hopper" and layout.tp > 1)
        beside_experts = 1 if layout.sends_tokens_to_experts else layout.tp
        return Sharding(
            attention=layout.tp,
            shared_expert=beside_experts,
            vision=layout.tp,
            engram_projection=beside_experts,
            engram_tables=heads / ceil(heads / table_gpus),
            engram_host_copies=layout.dp // sharing_ranks,
            expands_dense=self.expands_dense and slow_mxfp8 and model.architecture == "v4.1",
        )

    def scratch(self, deployment: Deployment) -> dict[str, float]:
        tokens, workspace = deployment.scenario.max_batched_tokens, self._workspace_bytes(deployment)
        in_workspace = deployment.scenario.moe_backend in WORKSPACE_KERNELS
        if in_workspace:
            workspace = max(workspace, tokens * scratch.expert_token_bytes(deployment))
        growth = self.activation_growth.get(deployment.gpu.generation, 1)
        token_bytes = growth * scratch.live_token_bytes(deployment, with_experts=not in_workspace)
        indexer_bytes = workspace + scratch.score_bytes(deployment, self.logits_cap_gib)
        return scratch.usual_scratch(deployment, tokens, token_bytes, indexer_bytes)

    def _workspace_bytes(self, deployment: Deployment) -> float:
        """One workspace serves gathered index keys, unpacked banks and ROCm's decode scores."""
        scenario, model = deployment.scenario, deployment.model
        if not model.index_topk:
            return 0
        per_key = self.workspace_keys * index_entry_bytes(model, deployment.formats)
        if deployment.formats.main not in ("fp8", "bf16"):
            per_key = max(per_key, GATHERED_REQUESTS * 2 * (model.head_dim or model.kv_lora_rank))
        if deployment.gpu.is_amd:  # scores of every decoded row; early builds allow for every batched one
            rows = scenario.max_batched_tokens
            if not self.startup_score_bytes:
                rows = min(rows, scenario.max_requests * (1 + scenario.draft_tokens))
            per_key = max(per_key, scratch.FP32_BYTES * rows)
        return per_key * scratch.indexed_keys(deployment)

    def startup_logit_bytes(self, deployment: Deployment) -> int:
        if deployment.gpu.is_amd or deployment.model.architecture != "v4.1":
            return 0
        return (
            self.startup_score_bytes
            * deployment.scenario.max_batched_tokens
            * deployment.scenario.max_context
        )

    def kv_budget_bytes(self, deployment: Deployment, taken_bytes: float, scratch_bytes: float) -> float:
        return scratch.budget_after_scratch(deployment, taken_bytes, scratch_bytes)

    def kv_pool(self, deployment: Deployment) -> KvPool:
        return kv_pool.block_pool(deployment, deployment.layout.pp + int(self.async_scheduling))

    def least_kv_bytes(self, deployment: Deployment, pool: KvPool) -> float:
        """One request of the longest context, and a block that is always held back."""
        return pool.bytes_for(deployment.scenario.max_context, peak=True) + pool.page_bytes

    def logged_tokens(self, deployment: Deployment, pool: KvPool, pages: int) -> int:
        """The longest context, times the requests of that length that it could prefill at once."""
        context = deployment.scenario.max_context
        return int(pages / (pool.bytes_for(context, peak=True) / pool.page_bytes) * context)

    def longest_prompt_tokens(self, deployment: Deployment, spare_bytes: float) -> int | None:
        return None  # it counts the scores before it sizes the cache


def _skip_obstacle(deployment: Deployment) -> str | None:
    """See `_decoder_replay_supported` in models/deepseek_v41/nvidia/model.py."""
    model, (tp, pp, dp, ep, cp) = deployment.model, deployment.layout
    if stages(model, pp)[-1].start > max(model.kv_source_layer_ids, default=0):
        return "when a pipeline stage starts after the last KV source"
    if ep > 1 and tp > 1 and (dp > cp or deployment.fuses_experts) and not deployment.gpu.is_amd:
        return "when TP and EP are combined with DP or MegaMoE"
    return None


ENGINE = Vllm
