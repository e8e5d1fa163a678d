"""SGLang's servers on a network, and their router."""

from collections.abc import Iterator

from dsv41sim.engines import deploy, routers
from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import Address, RouterCommand, Service
from dsv41sim.engines.flags import Settings
from dsv41sim.engines.release import release_number

FIRST_V41_RELEASE = "0.5.21"
# For tool calls and for reasoning (function_call/function_call_parser.py, parser/reasoning_parser.py).
_PARSERS = {
    "v4.1": ("deepseekv41", "deepseek-v41"),
    "v4": ("deepseekv4", "deepseek-v4"),
    "v3.2": ("deepseekv32", "deepseek-v3"),
    "v3": ("deepseekv3", "deepseek-v3"),
}
_ROCM_TAGS = {"cdna3": "-rocm720-mi30x", "cdna4": "-rocm720-mi35x"}


class SglangService(Service[Deployment]):
    def image(self, deployment: Deployment) -> str:
        build = _ROCM_TAGS.get(deployment.gpu.generation, "")
        release = deploy.image_release(deployment.scenario.engine_version, deployment.engine.version)
        return f"lmsysorg/sglang:v{release}{build}"

    def parsers(self, deployment: Deployment) -> Settings:
        names = _PARSERS.get(deploy.model_family(deployment.model))
        return {"--tool-call-parser": names[0], "--reasoning-parser": names[1]} if names else {}

    def reachable(self, deployment: Deployment, own_host: str, bind: str) -> Settings:
        tells_others = deployment.scenario.role != "both" or deployment.nodes > 1
        return {"--host": bind} | ({"SGLANG_HOST_IP": own_host} if tells_others else {})

    def ports(self, deployment: Deployment, head: Address, node_rank: int) -> Settings:
        settings: Settings = {"--port": head.port}
        if deployment.scenario.role == "prefill":
            settings["--disaggregation-bootstrap-port"] = head.port + deploy.BOOTSTRAP
        if deployment.nodes > 1:
            settings |= {"--node-rank": node_rank, "--dist-init-addr": head.at(deploy.RENDEZVOUS)}
        return settings

    def kv_tier(self, deployment: Deployment, rank_bytes: float, gpu_kv_bytes: float) -> Settings:
        """For V4 and later it takes no size, only a multiple of the GPU's pool."""
        ratio = rank_bytes / deployment.layout.pp / deployment.kv_shards / gpu_kv_bytes
        return {"--enable-hierarchical-cache": True, "--hicache-ratio": max(round(ratio, 2), 0.01)}

    def kv_tier_copies(self, deployment: Deployment) -> int:
        """Each GPU's process keeps its own."""
        return deployment.layout.tp // deployment.kv_shards

    def answers_http(self, node_rank: int) -> bool:
        return True

    def router(self, pools: routers.Pools) -> RouterCommand:
        """sglang-router 0.3.2 neither counts the ranks of `--attn-dp-size` nor names one as 1.0 reads it."""
        pool = pools.get("both")
        if pool and pool.deployment.layout.dp > 1:
            return routers.vllm_router(pools)
        return routers.sglang_router(pools)

    def obstacles(self, deployment: Deployment) -> Iterator[str]:
        is_early = release_number(deployment.engine.version) < release_number(FIRST_V41_RELEASE)
        if is_early and deployment.model.architecture == "v4.1":
            yield f"Before SGLang {FIRST_V41_RELEASE}, only preview images ran V4.1. Raise engine_version."
        scenario = deployment.scenario
        if scenario.role == "prefill" and scenario.dp > 1 and scenario.router == "prefix_aware":
            yield "No released router names the attention ranks of SGLang's split pools. Use router engine."


SERVICE = SglangService()
