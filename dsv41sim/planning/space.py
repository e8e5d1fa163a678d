"""The deployments that a plan tries. What the user fixes is not searched."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from dsv41sim.engines.defaults import default_drafts
from dsv41sim.engines.layout import Layout
from dsv41sim.engines.registry import all_engines, load_engine
from dsv41sim.errors import InputError
from dsv41sim.ledger.weights import tensors
from dsv41sim.memory.resolve import resolve, scenario_model
from dsv41sim.memory.startup import Started, runnable
from dsv41sim.spec.gpu import GIB, Gpu, gpu_names, load_gpu
from dsv41sim.spec.scenario import Scenario

REPLICA_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
TP_SIZES = (1, 2, 4, 8)
CHUNKS = (None, 2048, 8192)  # None is the engine's default
BALANCED_EP = 16  # from here one spare expert on each rank is worth its memory
MAX_PREFILL_GPUS = 8  # wider prefill ranks only wait for each other


@dataclass
class Space:
    """One GPU and engine: the replicas that start, by role, and why others did not."""

    pools: dict[str, list[Started]] = field(default_factory=dict)
    refusals: Counter[str] = field(default_factory=Counter)  # by the engine
    failures: Counter[str] = field(default_factory=Counter)  # for lack of memory


def hardware(given: Scenario) -> list[tuple[str, str]]:
    """Pairs of GPU and engine. GPUs without a price cannot be ranked, so they must be asked for."""
    if given.usd_per_gpu_hour and not given.gpu:
        raise InputError("usd_per_gpu_hour is the price of one kind of GPU. Name it with gpu.")
    if given.gpu and not (given.usd_per_gpu_hour or load_gpu(given.gpu).usd_per_hour):
        raise InputError(f"{given.gpu} has no list price. Give yours with usd_per_gpu_hour.")
    if given.engine_version and not given.engine:
        raise InputError("engine_version is a release of one engine. Name it with engine.")
    gpus = [given.gpu] if given.gpu else [name for name in gpu_names() if load_gpu(name).usd_per_hour]
    engines = [given.engine] if given.engine else [each.name for each in all_engines() if each.has_server]
    return list(product(gpus, engines))


def space(given: Scenario, length: int, roles: tuple[str, ...], max_gpus: int, allow_patches: bool) -> Space:
    """`given` names the GPU and the engine, and has its traffic. Replicas must serve `length` tokens."""
    found = Space({role: [] for role in roles})
    seen = set()
    for role in roles:
        for trial in _trials(given, role, max_gpus, found):
            try:
                deployment, memory = runnable(trial, length)
            except InputError as error:
                found.refusals[str(error)] += 1
                continue
            scenario = deployment.scenario
            key = (role, deployment.layout, *(getattr(scenario, name) for name in _SEARCHED))
            if deployment.needs_patch and not allow_patches:
                found.refusals[f"{deployment.engine.label} needs a patch to run on {scenario.gpu}."] += 1
            elif not memory.serves(length):
                flaw = (
                    f"{memory.danger} would kill it" if memory.dies_on(length) else "its cache is too small"
                )
                found.failures[memory.reason or f"For a request of {length + 1:,} tokens, {flaw}."] += 1
            elif key not in seen:
                seen.add(key)
                found.pools[role].append((deployment, memory))
    return found


_SEARCHED = (
    "redundant_experts",
    "engram",
    "draft_tokens",
    "max_batched_tokens",
    "max_requests",
    "prefill_wait_steps",
)


def _trials(given: Scenario, role: str, max_gpus: int, found: Space) -> Iterator[Scenario]:
    model, engine = scenario_model(given), load_engine(str(given.engine))
    most_drafts = default_drafts(model) if model.drafter else 0
    drafts = sorted({0, (most_drafts + 1) // 2, most_drafts})
    if given.accept_length:  # a stated length belongs to the stock number of drafts
        drafts = [most_drafts if given.accept_length > 1 else 0]
    base = given.model_copy(update={"role": role, "n_gpus": None})
    if role != "both":  # a pool's batch follows from the search
        base = base.model_copy(update={"arrivals": "closed", "concurrency": None, "request_rate": None})
    largest = min(max_gpus, MAX_PREFILL_GPUS) if role == "prefill" and not given.dp else max_gpus
    for layout in _layouts(base, largest, found):
        choices: dict[str, Any] = {
            "engram": ("host", "gpu") if model.engram_layer_ids else (None,),
            "draft_tokens": drafts[-1:] if role == "prefill" else drafts,
            "max_batched_tokens": {"both": CHUNKS, "prefill": (None, CHUNKS[-1])}.get(role, (None,)),
            "redundant_experts": (layout.ep, None) if layout.ep >= BALANCED_EP else (None,),
            # The engines balance their ranks blind to caches, so hits need a router that names ranks.
            "router": (
                "prefix_aware" if layout.dp > 1 and role != "decode" and given.cached_tokens else None,
            ),
        }
        choices |= engine.plan_choices(role, layout)
        free = {name: values for name, values in choices.items() if getattr(given, name) is None}
        for values in product(*free.values()):
            yield base.model_copy(update=layout._asdict() | dict(zip(free, values, strict=True)))


def _layouts(given: Scenario, max_gpus: int, found: Space) -> list[Layout]:
    """Layouts that the engine accepts, and whose GPUs could hold the experts or dense weights at all."""
    gpu, pp = load_gpu(str(given.gpu)), given.pp or 1
    backbone_bytes = sum(
        tensor.bytes for tensor in tensors(scenario_model(given)) if tensor.group == "backbone"
    )
    room_bytes = gpu.memory_bytes + (given.cpu_offload_gb or 0) * GIB
    layouts = []
    for tp, dp, ep in _shapes(given, gpu):
        if tp * dp * pp > max_gpus:
            continue
        try:
            layout = resolve(given.model_copy(update={"tp": tp, "dp": dp, "ep": ep, "engram": "host"})).layout
        except InputError as error:
            found.refusals[str(error)] += 1
            continue
        if layout.gpus * room_bytes > backbone_bytes:
            layouts.append(layout)
        else:
            found.failures[f"The weights do not fit on {layout.gpus} x {gpu.name}."] += 1
    return list(dict.fromkeys(layouts))


def _shapes(given: Scenario, gpu: Gpu) -> Iterator[tuple[int, int, int]]:
    """(tp, dp, ep), up to four nodes or racks. TP and DP are mixed only up to 16 GPUs."""
    for tp, dp in product([given.tp] if given.tp else TP_SIZES, [given.dp] if given.dp else REPLICA_SIZES):
        size = tp * dp
        usual = (min(tp, dp) == 1 or size <= 16) and size <= 4 * gpu.scale_up_domain
        if usual or given.dp or given.ep or (given.tp and size <= 4 * gpu.scale_up_domain):
            for ep in [given.ep] if given.ep else [1, size] if dp == 1 else [size]:
                yield tp, dp, ep
