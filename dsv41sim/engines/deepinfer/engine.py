"""DeepInfer: its layouts, defaults and memory. These rules were read from its source, and never run."""

from collections.abc import Iterator
from typing import Any

from dsv41sim.engines import scratch
from dsv41sim.engines.base import Deployment, Engine
from dsv41sim.engines.defaults import Defaults, Setup, given_or, moe_backend, step_limits
from dsv41sim.engines.kv_pool import KvPool, fullest, padded_page_bytes, round_up
from dsv41sim.engines.layout import (
    Layout,
    Sharding,
    check_layout,
    filled_layout,
    require_cp_within_dp,
    require_ep,
)
from dsv41sim.errors import InputError
from dsv41sim.ledger.counts import ring_slots
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

BLOCK_BYTES = 1152
STATE_SLOTS = 1.2  # per running request


class DeepInfer(Engine):
    mem_fraction: float
    logits_cap_gib: float

    def layout(self, given: Scenario, model: Model, gpu: Gpu) -> Layout:
        layout = filled_layout(given, model, given.tp or 1, given.dp or given.cp)
        if given.dp == 1 and given.ep and not given.cp:  # one stream of requests over all the expert ranks
            layout = layout._replace(dp=given.ep, cp=given.ep)
        ranks = layout.stage_gpus
        if layout.tp > 1:
            raise InputError(f"DeepInfer has no tensor parallelism. Use tp 1 with dp {ranks} and ep {ranks}.")
        if layout.pp > 1:
            raise InputError("DeepInfer refuses pipeline parallelism for this model. Use pp 1.")
        check_layout(layout, given, model)
        require_cp_within_dp(layout, self.title)
        require_ep(layout, (ranks,), self.title)
        return layout

    def defaults(self, setup: Setup) -> Defaults:
        given = setup.given
        chunk, requests = step_limits(setup, self, request_rows=setup.rows)
        return Defaults(
            bounded_replay=given_or(given.bounded_replay, self.bounded_replay),
            moe_backend=moe_backend(setup, self),
            mem_fraction=given.mem_fraction or self.mem_fraction,
            max_batched_tokens=chunk,
            max_requests=requests,
            max_graph_tokens=given_or(given.max_graph_tokens, setup.rows * requests),
            swa_prefix_tails=0,
        )

    def refusals(self, deployment: Deployment) -> Iterator[str]:
        yield from ()

    def pairing_refusal(self, prefill: Deployment, decode: Deployment) -> str | None:
        return None

    def required_settings(self, deployment: Deployment) -> dict[str, Any]:
        return {}

    def notes(self, given: Scenario, deployment: Deployment) -> Iterator[str]:
        layout = deployment.layout
        if layout.cp > (given.cp or 1):
            yield f"dp 1 with ep {layout.ep} is taken as {layout.cp} ranks that share each prompt (cp)."

    def skips_decoder(self, deployment: Deployment) -> bool:
        return deployment.scenario.bounded_replay

    def plan_choices(self, role: str, layout: Layout) -> dict[str, tuple[Any, ...]]:
        """Its defaults suit offline work."""
        return {"bounded_replay": (True,), "prefill_wait_steps": (None, 16, 2) if role == "both" else (2,)}

    def sharding(self, deployment: Deployment) -> Sharding:
        return Sharding(
            attention=1,
            shared_expert=1,
            vision=1,
            engram_projection=1,
            engram_tables=deployment.layout.dp,
            engram_host_copies=1,
            expands_dense=False,
        )

    def scratch(self, deployment: Deployment) -> dict[str, float]:
        score_bytes = scratch.score_bytes(deployment, self.logits_cap_gib)
        tokens, token_bytes = deployment.scenario.max_batched_tokens, scratch.live_token_bytes(deployment)
        return scratch.usual_scratch(deployment, tokens, token_bytes, score_bytes)

    def startup_logit_bytes(self, deployment: Deployment) -> int:
        return 0

    def kv_budget_bytes(self, deployment: Deployment, taken_bytes: float, scratch_bytes: float) -> float:
        return scratch.budget_after_scratch(deployment, taken_bytes, scratch_bytes)

    def kv_pool(self, deployment: Deployment) -> KvPool:
        """Blocks for the banks, and a fixed state for each request that is budgeted twice."""
        scenario, page, stage = (
            deployment.scenario,
            deployment.kv_record.page_tokens,
            fullest(deployment.cache_stages),
        )
        ring_bytes = ring_slots(deployment.model, scenario.draft_tokens) * stage.window_entry_bytes
        pending_bytes = stage.pending_bytes * (scenario.draft_tokens + 2) / 2
        state_bytes = (stage.layers + stage.draft_layers) * ring_bytes + pending_bytes
        slots = int(STATE_SLOTS * scenario.max_requests) + 1
        page_bytes = round_up(padded_page_bytes(stage, page, 1, 1), BLOCK_BYTES)
        return KvPool(page, page_bytes, 2 * slots * round_up(state_bytes, BLOCK_BYTES))

    def least_kv_bytes(self, deployment: Deployment, pool: KvPool) -> float:
        return pool.bytes_for(deployment.scenario.max_context, peak=True)

    def logged_tokens(self, deployment: Deployment, pool: KvPool, pages: int) -> int:
        return pages * pool.page_tokens

    def longest_prompt_tokens(self, deployment: Deployment, spare_bytes: float) -> int | None:
        return None  # it counts the scores before it sizes the cache


ENGINE = DeepInfer
