"""What a deployment's page takes for granted, in words for whoever pays for it."""

from collections.abc import Sequence

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.resolve import resolve
from dsv41sim.report.view import number, usd
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.spec.purchase import HOURS_PER_MONTH
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo
from dsv41sim.timing import trust
from dsv41sim.timing.inputs import accepted_tokens

TERMS = (
    "TTFT is the time to a request's first token, and TPOT the time for each later one. "
    f"A month is {HOURS_PER_MONTH} hours of rent, busy or not. Staff, storage, network and tax are left out."
)


def bill(usd_per_hour: float | None) -> dict[str, str]:
    if usd_per_hour is None:
        return {}
    return {"Per hour": usd(usd_per_hour), "Per month": f"${usd_per_hour * HOURS_PER_MONTH:,.0f}"}


def price_lines(pools: Sequence[Scenario]) -> list[str]:
    """One line for each kind of GPU."""
    kinds = {(pool.gpu, pool.usd_per_gpu_hour): pool for pool in pools}
    return [_price_line(resolve(pool)) for pool in kinds.values()]


def _price_line(deployment: Deployment) -> str:
    gpu, price = deployment.gpu, deployment.usd_per_gpu_hour
    if price is None:
        return f"{gpu.name} has no price, so costs are left out."
    if deployment.scenario.usd_per_gpu_hour:
        return f"{gpu.name} costs {usd(price)} per GPU-hour: the price that was given for this run."
    dated = f"the rental price of {gpu.price_date}" if gpu.price_date else "an undated price"
    source = f" {gpu.source}" if gpu.source else ""
    return f"{gpu.name} costs {usd(price)} per GPU-hour: {dated}, not a quote.{source}"


def pool_lines(pools: Sequence[Scenario]) -> list[str]:
    """The model, engine and evidence of each pool."""
    deployments = [resolve(pool) for pool in pools]
    notes = dict.fromkeys(filter(None, map(trust.calibration_note, deployments)))
    return [*map(_pool_line, deployments), *notes]


def _pool_line(deployment: Deployment) -> str:
    scenario, evidence = deployment.scenario, trust.pool_evidence(deployment)
    name = "Servers" if scenario.role == "both" else f"{scenario.role.capitalize()} servers"
    changes = "".join(f", {key}={value}" for key, value in scenario.overrides.items())
    drafts = f"{scenario.draft_tokens} draft tokens" if scenario.draft_tokens else "no speculation"
    if scenario.draft_tokens and scenario.role != "prefill":
        drafts += f", taken to yield {number(accepted_tokens(deployment))} tokens a step"
    engram = f", Engram tables on {scenario.engram}" if deployment.model.engram_layer_ids else ""
    return (
        f"{name}: {deployment.model.name}{changes} on {scenario.n_gpus} x {deployment.gpu.name}, "
        f"{deployment.engine.label}, {deployment.replicas} x {deployment.layout}{engram}, {drafts}. "
        f"Evidence: {evidence.level}; {evidence.why}."
    )


def replay_lines(tiers: CacheTiers, routing: str, limits: Slo) -> list[str]:
    places = {
        "spare GPU memory": tiers.gpu_cache,
        f"{tiers.host_cache_gb:,g} GB of DRAM a replica, which comes with the GPUs": tiers.host_cache_gb,
        f"{tiers.store_gb:,g} GB of SSD, at ${tiers.usd_per_store_gb_hour:g} per GB-hour": tiers.store_gb,
    }
    kept = "; ".join(place for place, used in places.items() if used) or "no cache"
    lines = [f"{routing} The cache starts empty. Prefixes are kept in {kept}.".strip()]
    if limits.limited:
        lines.append(f"The limits are {limits}.")
    return lines
