"""vLLM's servers on a network, behind vllm-router."""

from collections.abc import Iterator

from dsv41sim.engines import deploy, routers
from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import Address, RouterCommand, Service
from dsv41sim.engines.flags import Settings
from dsv41sim.engines.release import release_number
from dsv41sim.spec.gpu import GIB

FIRST_V41_RELEASE = "0.30.0"
# For tool calls and for reasoning (tool_parsers/, reasoning/).
_PARSERS = {
    "v4.1": ("deepseek_v41", "deepseek_v41"),
    "v4": ("deepseek_v4", "deepseek_v4"),
    "v3.2": ("deepseek_v32", "deepseek_v3"),
    "v3": ("deepseek_v3", "deepseek_v3"),
}


class VllmService(Service[Deployment]):
    def image(self, deployment: Deployment) -> str:
        name = "vllm-openai-rocm" if deployment.gpu.is_amd else "vllm-openai"
        release = deploy.image_release(deployment.scenario.engine_version, deployment.engine.version)
        return f"vllm/{name}:v{release}"

    def parsers(self, deployment: Deployment) -> Settings:
        names = _PARSERS.get(deploy.model_family(deployment.model))
        if names is None or deployment.scenario.role == "vision":
            return {}
        tools, reasoning = names
        return {
            "--enable-auto-tool-choice": True,
            "--tool-call-parser": tools,
            "--reasoning-parser": reasoning,
        }

    def reachable(self, deployment: Deployment, own_host: str, bind: str) -> Settings:
        settings: Settings = {"--host": bind}
        if deployment.nodes > 1:
            settings["VLLM_HOST_IP"] = own_host
        if deployment.scenario.role in ("prefill", "decode"):
            settings["VLLM_NIXL_SIDE_CHANNEL_HOST"] = own_host
        if _takes_images(deployment):
            settings["--ec-transfer-config.ec_ip"] = own_host
        return settings

    def ports(self, deployment: Deployment, head: Address, node_rank: int) -> Settings:
        settings: Settings = {"--port": head.port}
        if deployment.scenario.role in ("prefill", "decode"):  # each attention rank adds its number
            settings["VLLM_NIXL_SIDE_CHANNEL_PORT"] = head.port + deploy.KV_TRANSFER
        if _takes_images(deployment):
            settings["--ec-transfer-config.ec_port"] = head.port + deploy.IMAGE_TRANSFER
        if deployment.layout.dp > 1:
            settings["--data-parallel-rpc-port"] = head.port + deploy.RPC
        if deployment.nodes > 1:
            settings |= {
                "--node-rank": node_rank,
                "--master-addr": head.host,
                "--master-port": head.port + deploy.RENDEZVOUS,
            }
        return settings | ({"--headless": True} if node_rank else {})

    def kv_tier(self, deployment: Deployment, rank_bytes: float, gpu_kv_bytes: float) -> Settings:
        rank_bytes *= self.kv_tier_copies(deployment)
        if deployment.scenario.role == "both":
            return {"--kv-offloading-size": round(rank_bytes / GIB, 3)}
        # That flag would put its connector in the place of NIXL's.
        size = {"cpu_bytes_to_use": round(rank_bytes)}
        connectors = [
            {"kv_connector": "NixlConnector", "kv_role": "kv_producer"},
            {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": size},
        ]
        return {
            "--kv-transfer-config.kv_connector": "MultiConnector",
            "--kv-transfer-config.kv_connector_extra_config": {"connectors": connectors},
        }

    def kv_tier_copies(self, deployment: Deployment) -> int:
        """Its tensor-parallel workers share one region of /dev/shm, but not beside a pipeline or `cp`."""
        layout = deployment.layout
        return layout.tp // deployment.kv_shards if layout.pp > 1 or layout.cp > 1 else 1

    def answers_http(self, node_rank: int) -> bool:
        return node_rank == 0

    def router(self, pools: routers.Pools) -> RouterCommand:
        return routers.vllm_router(pools)

    def obstacles(self, deployment: Deployment) -> Iterator[str]:
        is_early = release_number(deployment.engine.version) < release_number(FIRST_V41_RELEASE)
        if is_early and deployment.model.architecture == "v4.1":
            yield f"Before vLLM {FIRST_V41_RELEASE}, only nightly images ran V4.1. Raise engine_version."


def _takes_images(deployment: Deployment) -> bool:
    """Whether a vision pool sends it encoded images."""
    return deployment.scenario.role == "prefill" and bool(deployment.scenario.images)


SERVICE = VllmService()
