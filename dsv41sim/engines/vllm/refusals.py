"""Combinations of settings that vLLM refuses."""

from collections.abc import Iterator

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.layout import nearest, stages
from dsv41sim.spec.model import Model


def refusals(deployment: Deployment) -> Iterator[str]:
    model, pp = deployment.model, deployment.layout.pp
    if (
        model.architecture == "v4.1"
        and deployment.scenario.draft_tokens
        and not _splits_at_sources(model, pp)
    ):
        other = nearest(pp, [n for n in range(1, pp) if _splits_at_sources(model, n)])
        yield (
            f"pp {pp} splits layers that share a bank, and vLLM then refuses the drafter. "
            f"Use pp {other}, or draft_tokens 0."
        )


def _splits_at_sources(model: Model, pp: int) -> bool:
    return all(stage.start in model.kv_source_layer_ids for stage in stages(model, pp)[1:])
