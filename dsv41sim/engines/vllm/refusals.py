"""Combinations of settings that vLLM refuses."""

from collections.abc import Iterator

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.layout import nearest, stages, uneven_drafter
from dsv41sim.spec.model import Model


def refusals(deployment: Deployment) -> Iterator[str]:
    if deployment.scenario.verify == "adaptive":
        yield from _adaptive(deployment)
    yield from _uneven_experts(deployment)
    if deployment.model.architecture != "v4.1":
        return
    if deployment.layout.pp > 1:
        yield from _pipeline(deployment)
    if deployment.layout.cp > 1:
        yield from _context_parallel(deployment)
    if deployment.gpu.is_amd and deployment.scenario.redundant_experts and not deployment.fuses_experts:
        yield "On ROCm, vLLM needs moe_backend aiter_mega_moe for redundant_experts. Set it, or use none."


def _uneven_experts(deployment: Deployment) -> Iterator[str]:
    """MegaMoE needs equal shares (models/deepseek_v4/nvidia/model.py). With copies, EPLB evens them out."""
    scenario, model, layout = deployment.scenario, deployment.model, deployment.layout
    if not deployment.fuses_experts or scenario.redundant_experts:
        return
    if model.n_routed_experts % layout.ep:
        yield (
            f"ep {layout.ep} does not divide {model.n_routed_experts} experts, which {scenario.moe_backend} "
            "refuses. Use another ep, or leave out moe_backend."
        )
    has_dspark = scenario.draft_tokens and model.drafter == "dspark"
    if has_dspark and (refusal := uneven_drafter(layout, model, 0, "MegaMoE")):
        yield refusal


def _adaptive(deployment: Deployment) -> Iterator[str]:
    """See `_validate_adaptive_verification` in config/vllm.py."""
    obstacles = {
        "with pipeline stages": deployment.layout.pp > 1,
        "without graphs": deployment.scenario.max_graph_tokens == 0,
        f"on {deployment.gpu.name}": deployment.gpu.generation == "ampere",
    }
    for obstacle in filter(obstacles.get, obstacles):
        yield f"vLLM refuses adaptive verification {obstacle}. Use verify fixed."


def _pipeline(deployment: Deployment) -> Iterator[str]:
    """Stages that share a bank need a relay, which only FlashMLA has (nvidia/model.py)."""
    scenario, model, pp = deployment.scenario, deployment.model, deployment.layout.pp
    if _splits_at_sources(model, pp):
        return
    obstacles = {
        f"on {deployment.gpu.name}": deployment.gpu.generation != "blackwell",
        f"with kv_dtype {scenario.kv_dtype}": deployment.formats.main in ("fp8", "bf16"),
        "with a drafter": scenario.draft_tokens > 0,
        "with cp": scenario.cp > 1,
        f"with role {scenario.role}": scenario.role in ("prefill", "decode"),
    }
    for obstacle in filter(obstacles.get, obstacles):
        other = nearest(pp, [n for n in range(1, pp) if _splits_at_sources(model, n)])
        yield f"pp {pp} splits layers that share a bank, which vLLM refuses {obstacle}. Use pp {other}."


def _context_parallel(deployment: Deployment) -> Iterator[str]:
    """See the checks of PCP in models/deepseek_v41/nvidia/model.py and amd/model.py."""
    scenario, gpu = deployment.scenario, deployment.gpu
    obstacles = {
        f"on {gpu.name}": gpu.generation == "ampere",
        f"with role {scenario.role}": scenario.role in ("prefill", "decode"),
        f"with moe_backend {scenario.moe_backend}": deployment.fuses_experts,
        "with adaptive verification": scenario.verify == "adaptive",
        "with both drafts and pipeline stages": scenario.draft_tokens > 0 and scenario.pp > 1,
        "with prefix caching and no bounded replay": scenario.prefix_caching and not scenario.bounded_replay,
    }
    if gpu.is_amd:
        obstacles |= {
            "on ROCm with prefix caching": scenario.prefix_caching,
            "on ROCm with the vision tower": scenario.vision,
            "on ROCm with drafts": scenario.draft_tokens > 0,
            "on ROCm with pipeline stages": scenario.pp > 1,
            "on ROCm with dp above cp": scenario.dp > scenario.cp,
        }
    for obstacle in filter(obstacles.get, obstacles):
        yield f"vLLM refuses context parallelism {obstacle}. Change that, or use cp 1."


def _splits_at_sources(model: Model, pp: int) -> bool:
    return all(stage.start in model.kv_source_layer_ids for stage in stages(model, pp)[1:])
