"""The kernels and graphs of a DeepInfer step."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kernels import Kernels, expert_kernel, release_kernels

DECODER_ROWS = 140


def kernels(deployment: Deployment) -> Kernels:
    engine, model, gpu = deployment.engine, deployment.model, deployment.gpu
    return Kernels(
        **release_kernels(engine, engine.version, gpu, model),
        experts=expert_kernel("native", gpu, model),
        collective="fused" if gpu.generation == "blackwell" else "all_to_all",
        decoder_rows=DECODER_ROWS,
        prompt_graph_tokens=0,
        decoder_graph_tokens=0,
        cp_within_rank=False,
        # Assumed, since a rack's GPUs can share host memory only by handles that map huge pages.
        engram_reads="huge_pages" if gpu.is_rack else "scattered",
    )
