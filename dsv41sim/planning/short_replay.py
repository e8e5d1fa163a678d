"""A short replay, for the loads that the closed form cannot follow. `estimate` and `sweep` both answer here.

With a few clients, short answers and long prompts, an answer either meets another's prefill or does not.
Its TPOT then has two values far apart, and which of them is the median depends on the exact order of events.
The same holds for short answers that prompts stall, and behind a tokeniser that is always busy. It holds less
strongly where prompts fill most of the time and hold up other ranks, and a large sweep does not replay those.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.queueing.closed_loop import in_waves
from dsv41sim.queueing.load import QUANTILES, Load, Steady, new_tokens
from dsv41sim.queueing.steady import steady
from dsv41sim.queueing.summary import BUSY_TOKENISER, tokeniser_use
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.step import StepModel

if TYPE_CHECKING:
    from dsv41sim.simulation.cluster import Cluster
    from dsv41sim.simulation.outcome import Outcome

# Loads on one replica where the closed form can be many times off. Shares are of the time with prompts.
MAX_CLIENTS = 16
MAX_ANSWER_TOKENS = 1000  # of all those clients together
MIN_PREFILL_SHARE = 0.4
MAX_STALLED_STEPS = 32  # of an answer, in an engine whose prompts stall decoding
MAX_CROWD = 256  # clients, of such answers or behind a busy tokeniser
# Loads where it can be twice off or more, if one prompt holds up other ranks or all answers.
MIN_HEAVY_SHARE = 0.75
FEW_CLIENTS, FEW_CLIENTS_PER_RANK = 8, 3
FEW_STEPS = 16  # of an answer; or where prompts stall it, for each chunk of a prompt
MAX_STALLED_CLIENTS = 64
MIN_RUNNING = 1.5  # requests, with the one that arrives at random
MAX_OPTIONAL_REPLAYS, MAX_POINTS = 100, 2000  # of these loads, and of all that are answered together
# The length of a replay.
MAX_REQUESTS, MAX_CHUNKS, MIN_WAVES = 4000, 400_000, 4

_LATENCIES = ("ttft_quantiles_ms", "tpot_quantiles_ms", "ttft_mean_ms", "tpot_mean_ms")


def answer(started: Sequence[Started], steps: StepModel, load: Load, mode: str, kinds: Any = None) -> Steady:
    """The closed form's state, with a replay's latencies and rate where it needs them.

    `started` has the deployment of each point, or one for them all.
    """
    state = steady(steps, load, mode, kinds)
    points = np.flatnonzero(_replays(steps, load, state, mode)).tolist()
    if not points:
        return state
    shape, clusters, done = state.request_rate.shape, {}, []
    found = {name: getattr(state, name).copy() for name in (*_LATENCIES, "request_rate")}
    for point in points:
        own = Load(**{name: np.broadcast_to(value, shape)[point] for name, value in vars(load).items()})
        server = started[point % len(started)]
        if id(server) not in clusters:
            clusters[id(server)] = _one_replica(server)
        outcome = _replay(clusters[id(server)], steps.take([point % len(steps.layout.dp)]), own, mode)
        if not outcome.served.all():  # the longest of varied prompts may be past max_context
            continue
        done.append(point)
        for name, times_ms in (("ttft", outcome.ttft_ms), ("tpot", outcome.tpot_ms)):
            measured_ms = times_ms[outcome.measured & ~np.isnan(times_ms)]
            found[f"{name}_quantiles_ms"][:, point] = np.quantile(measured_ms, QUANTILES.ravel())
            found[f"{name}_mean_ms"][point] = measured_ms.mean()
        if mode != "poisson":
            found["request_rate"][point] = outcome.tokens_per_s()[1] / own.output_tokens
    return replace(state, **found, replayed=np.isin(np.arange(shape[0]), done))


def _replays(steps: StepModel, load: Load, state: Steady, mode: str) -> Any:
    """Which points are replayed. Where prompts stall all answers, the closed form follows waves exactly."""
    if mode not in ("closed", "poisson"):
        return False
    stalls = steps.scheduling.mixes == 0
    heavy = (stalls | (steps.layout.dp > 1)) & (state.prefill_step_share > MIN_HEAVY_SHARE)
    if mode == "poisson":
        needed, optional = False, heavy & (state.running > MIN_RUNNING) & ~state.saturated
    else:
        loose = ~(stalls & in_waves(steps, load))
        needed = (load.concurrency > 1) & _far_off(steps, load, state, loose)
        optional = (load.concurrency > 1) & loose & heavy & _meets_few_prompts(steps, load) & ~needed
    possible = (load.output_tokens > 1) & (load.requests <= _affordable_requests(steps, load))
    if optional.size > MAX_POINTS or np.count_nonzero(optional & possible) > MAX_OPTIONAL_REPLAYS:
        return needed & possible
    return (needed | optional) & possible


def _far_off(steps: StepModel, load: Load, state: Steady, loose: Any) -> Any:
    clients, tokens = load.concurrency, load.output_tokens
    few = (clients <= MAX_CLIENTS) & (clients * tokens <= MAX_ANSWER_TOKENS)
    stalled = (steps.scheduling.mixes == 0) & (tokens <= MAX_STALLED_STEPS * steps.drafting.accept_length)
    short_answers = loose & (few | stalled) & (state.prefill_step_share > MIN_PREFILL_SHARE)
    return (short_answers | (tokeniser_use(steps, load, state) > BUSY_TOKENISER)) & (clients <= MAX_CROWD)


def _meets_few_prompts(steps: StepModel, load: Load) -> Any:
    """Whether an answer meets so few prompts, or groups of them, that no average stands for it."""
    clients, answer_steps = load.concurrency, load.output_tokens / steps.drafting.accept_length
    few = clients <= np.maximum(FEW_CLIENTS, FEW_CLIENTS_PER_RANK * steps.layout.dp)
    stalled = (steps.scheduling.mixes == 0) & (clients <= MAX_STALLED_CLIENTS)
    short = answer_steps <= FEW_STEPS * np.where(stalled, _chunks(steps, load), 1)
    return (few | short) & (clients <= MAX_CROWD)


def _chunks(steps: StepModel, load: Load) -> Any:
    return np.ceil(new_tokens(steps, load) / steps.scheduling.chunk_tokens)


def _affordable_requests(steps: StepModel, load: Load) -> Any:
    return np.clip(MAX_CHUNKS // _chunks(steps, load), MIN_WAVES * load.concurrency, MAX_REQUESTS)


def _one_replica(started: Started) -> "Cluster":
    from dsv41sim.simulation.cache.tiers import CacheTiers
    from dsv41sim.simulation.cluster import Cluster
    from dsv41sim.simulation.pool import WorkerPool

    deployment, memory = started
    scenario = deployment.scenario.model_copy(update={"n_gpus": deployment.layout.gpus})
    tiers = CacheTiers(gpu_cache=scenario.prefix_caching)
    pool = WorkerPool(replace(deployment, scenario=scenario), memory, tiers)
    return Cluster(pool, None, None, tiers, scenario.router or "engine")


def _replay(cluster: "Cluster", steps: StepModel, load: Load, mode: str) -> "Outcome":
    """The very replay of `simulate`, where that is affordable."""
    from dsv41sim.simulation.experiment import Experiment
    from dsv41sim.simulation.traffic import uniform_requests

    counts = ("input_tokens", "cached_tokens", "output_tokens", "images")
    fields: dict[str, Any] = {name: round(getattr(load, name)) for name in counts}
    fields |= {"requests": round(load.requests) or None, "lengths": "varied" if load.varied else "fixed"}
    if mode == "poisson":
        traffic = Scenario(**fields, request_rate=load.request_rate)
    else:
        traffic = Scenario(**fields, concurrency=round(load.concurrency))
    requests = min(uniform_requests(traffic, None), int(_affordable_requests(steps, load).item()))
    return Experiment((), traffic, requests=requests).run(cluster)
