"""SGLang: its defaults and its memory. Paths in comments are those of its source, under srt/."""

from collections.abc import Iterator
from typing import Any

from dsv41sim.engines import scratch
from dsv41sim.engines.base import Deployment, Engine
from dsv41sim.engines.defaults import Defaults, Setup, given_or, moe_backend
from dsv41sim.engines.kv_pool import KvPool
from dsv41sim.engines.layout import (
    Layout,
    Sharding,
    check_layout,
    divisors,
    filled_layout,
    require_ep,
    require_even_experts,
)
from dsv41sim.engines.release import AUTO
from dsv41sim.engines.sglang import kv_pool, limits, refusals
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import GIB, Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

IMAGE_RESERVE_GIB = 0.1  # kept out of the KV budget for image features
UNBOUNDED_SCORE_BYTES = 6  # FP32 scores and a BF16 copy
PLANNED_RANK_REQUESTS = 128  # its default of 256 is shared by all the attention ranks


class Sglang(Engine):
    pads_pages: bool  # it budgets for the padding of pages
    refreshes_prefixes: bool  # those of waiting requests, so that they are evicted last
    logits_cap_gib: float | None  # None: a chunk's indexer scores are held all at once

    def layout(self, given: Scenario, model: Model, gpu: Gpu) -> Layout:
        layout = filled_layout(given, model, given.tp or given.cp, given.dp)
        unsharded = (
            given.ep is None and given.moe_backend in (None, AUTO) and refusals.off_tile(model, gpu, layout)
        )
        if unsharded or self.fuses_experts(given.moe_backend):  # MegaMoE overrides --ep-size
            layout = layout._replace(ep=layout.stage_gpus)
        check_layout(layout, given, model)
        if layout.cp > 1 and (layout.cp != layout.tp or layout.dp > 1):
            raise InputError(
                f"SGLang's context parallelism takes the whole TP group. Use tp {layout.cp} and dp 1."
            )
        if layout.pp > 1 and model.architecture == "v4.1":
            raise InputError("SGLang refuses pipeline parallelism for this model. Use pp 1.")
        require_ep(layout, divisors(layout.stage_gpus), self.title)
        require_even_experts(layout, model.n_routed_experts, given.redundant_experts or 0)
        return layout

    def defaults(self, setup: Setup) -> Defaults:
        given, layout = setup.given, setup.layout
        chunk, requests = limits.step_limits(setup, self.limits_on(setup.gpu))
        backend = moe_backend(setup, self)
        if (
            given.moe_backend is None
            and setup.gpu.generation == "hopper"
            and refusals.off_tile(setup.model, setup.gpu, layout)
        ):
            backend = "marlin"
        replays = (
            self.bounded_replay
            and layout.cp == 1
            and 1 in (layout.tp, layout.dp)
            and not (
                setup.gpu.is_amd
                and (setup.role == "decode" or (layout.dp > 1 and self.fuses_experts(backend)))
            )
        )
        return Defaults(
            bounded_replay=setup.model.architecture == "v4.1" and given_or(given.bounded_replay, replays),
            moe_backend=backend,
            mem_fraction=given.mem_fraction or limits.static_fraction(setup, chunk, requests),
            max_batched_tokens=chunk,
            max_requests=requests,
            max_graph_tokens=limits.graph_tokens(setup, requests, self.fuses_experts(backend)),
            swa_prefix_tails=limits.prefix_tails(setup, requests),
        )

    def refusals(self, deployment: Deployment) -> Iterator[str]:
        return refusals.refusals(deployment)

    def pairing_refusal(self, prefill: Deployment, decode: Deployment) -> str | None:
        drafts = decode.model.drafter == "dspark" and decode.scenario.draft_tokens
        if drafts and prefill.layout.tp != decode.layout.tp:
            return (
                f"With DSpark, SGLang needs the same tp in both pools, not {prefill.layout.tp} and "
                f"{decode.layout.tp}. Make them equal, or use draft_tokens 0."
            )
        return None

    def required_settings(self, deployment: Deployment) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if deployment.scenario.moe_backend == "marlin":
            settings["--moe-runner-backend"] = "marlin"
        if _shared_expert_off_block(deployment):
            settings["SGLANG_SHARED_EXPERT_TP1"] = 1
        return settings

    def notes(self, given: Scenario, deployment: Deployment) -> Iterator[str]:
        if deployment.scenario.moe_backend == "marlin" and given.moe_backend is None:
            shards = deployment.layout.expert_shards
            yield f"SGLang's default kernel refuses experts sharded {shards} ways; Marlin is assumed."
        if _shared_expert_off_block(deployment):
            yield (
                f"SGLang cannot shard the shared expert over {deployment.layout.stage_gpus} GPUs, so it "
                "starts only with SGLANG_SHARED_EXPERT_TP1=1."
            )

    def skips_decoder(self, deployment: Deployment) -> bool:
        return deployment.scenario.bounded_replay

    def plan_choices(self, role: str, layout: Layout) -> dict[str, tuple[Any, ...]]:
        return {"max_requests": (None, PLANNED_RANK_REQUESTS)} if layout.dp > 1 else {}

    def sharding(self, deployment: Deployment) -> Sharding:
        layout = deployment.layout
        whole = deployment.fuses_experts or _shared_expert_off_block(deployment)
        return Sharding(
            attention=1 if layout.cp > 1 else layout.tp,
            shared_expert=1 if whole else layout.stage_gpus,
            vision=1,
            engram_projection=1,
            engram_tables=layout.stage_gpus,
            engram_host_copies=1,
            expands_dense=False,
        )

    def scratch(self, deployment: Deployment) -> dict[str, float]:
        scenario = deployment.scenario
        decode_tokens = scenario.max_requests * (1 + scenario.draft_tokens)
        step_tokens = decode_tokens if scenario.role == "decode" else scenario.max_batched_tokens
        return scratch.usual_scratch(deployment, step_tokens, scratch.live_token_bytes(deployment), 0)

    def startup_logit_bytes(self, deployment: Deployment) -> int:
        return 0

    def kv_budget_bytes(self, deployment: Deployment, taken_bytes: float, scratch_bytes: float) -> float:
        """Its fraction covers weights and KV alone, so scratch must fit in the rest."""
        scenario = deployment.scenario
        image_bytes = IMAGE_RESERVE_GIB * GIB if scenario.vision else 0
        return scenario.mem_fraction * deployment.usable_bytes - taken_bytes - image_bytes

    def kv_pool(self, deployment: Deployment) -> KvPool:
        return kv_pool.separate_pools(deployment, self.pads_pages)

    def least_kv_bytes(self, deployment: Deployment, pool: KvPool) -> float:
        """It starts with any pool that admits a request, and rejects those that it cannot hold."""
        if not pool.window_ratio:
            return pool.page_bytes
        window_pages = deployment.model.sliding_window // pool.page_tokens + 2
        return window_pages / pool.window_ratio * pool.page_bytes

    def logged_tokens(self, deployment: Deployment, pool: KvPool, pages: int) -> int:
        return pages * pool.page_tokens

    def longest_prompt_tokens(self, deployment: Deployment, spare_bytes: float) -> int | None:
        scenario, model = deployment.scenario, deployment.model
        if scenario.role == "decode":
            return None
        if spare_bytes < 0:  # not even one chunk's activations have room
            return 0
        if not model.index_topk or (self.logits_cap_gib and self.logits_cap_gib * GIB <= spare_bytes):
            return None
        per_position = UNBOUNDED_SCORE_BYTES * scenario.max_batched_tokens / scratch.indexed_ratio(model)
        longest = int(spare_bytes / per_position)
        return longest if longest < scenario.max_context else None


def _shared_expert_off_block(deployment: Deployment) -> bool:
    """Whether its shards would split the blocks of its FP8 scales (layers/quantization/fp8.py)."""
    model = deployment.model
    if not (model.sliding_window and model.n_routed_experts) or deployment.fuses_experts:
        return False
    block = refusals.SCALE_BLOCK if model.architecture == "v4.1" else 128
    return model.moe_intermediate_size % (block * deployment.layout.stage_gpus) != 0


ENGINE = Sglang
