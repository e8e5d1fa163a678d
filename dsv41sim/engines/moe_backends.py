"""Where an expert kernel cannot run, by the table in its engine's release."""

from dsv41sim.engines.layout import Layout
from dsv41sim.engines.release import AUTO, Release
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model


def moe_refusal(name: str, engine: Release, model: Model, gpu: Gpu, layout: Layout) -> str | None:
    if name == AUTO:
        return None
    if not model.n_routed_experts:
        return f"{model.name} has no routed experts. Leave out moe_backend."
    backend = engine.moe_backend(name)
    # The table says where kernels run MXFP4 experts. For other formats, only the name is checked.
    if backend is None or (model.expert_dtype == "mxfp4" and gpu.generation not in backend.generations):
        names = [each.name for each in engine.moe_backends if gpu.generation in each.generations]
        others = " or ".join(names or [AUTO])
        return f"{engine.label} has no moe_backend {name[:40]!r} on {gpu.name}. Use {others}."
    if not backend.fused:
        return None
    if not model.sliding_window or model.expert_dtype not in ("mxfp4", *backend.other_dtypes):
        return f"{name} does not run the {model.expert_dtype} experts of {model.name}. Leave out moe_backend."
    if layout.expert_shards > 1 or layout.ep == 1:
        way_out = f"Use ep {layout.stage_gpus}, or leave" if layout.stage_gpus > 1 else "Leave"
        return f"{name} needs whole experts on several GPUs. {way_out} out moe_backend."
    if layout.ep > gpu.scale_up_domain:
        return (
            f"{name} needs one NVLink domain, which joins {gpu.scale_up_domain} {gpu.name} GPUs and not "
            f"{layout.ep}. Use a smaller replica, or leave out moe_backend."
        )
    return None
