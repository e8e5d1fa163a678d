from dsv41sim.engines import routers
from dsv41sim.engines.deploy import Service


class ToyService(Service):
    def image(self, deployment):
        return f"toy/toy:v{deployment.engine.version}"

    def parsers(self, deployment):
        return {}

    def reachable(self, deployment, own_host, bind):
        return {"--host": bind}

    def ports(self, deployment, head, node_rank):
        return {"--port": head.port}

    def kv_tier(self, deployment, rank_bytes, gpu_kv_bytes):
        return {"--host-cache": rank_bytes}

    def kv_tier_copies(self, deployment):
        return 1

    def answers_http(self, node_rank):
        return True

    def router(self, pools):
        return routers.vllm_router(pools)

    def obstacles(self, deployment):
        return iter(())


SERVICE = ToyService()
