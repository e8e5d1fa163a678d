"""A short replay, for the loads that the closed form cannot follow. `estimate` and `sweep` both answer here.

With a few clients, short answers and long prompts, an answer either meets another's prefill or does not.
Its TPOT then has two values far apart, and which of them is the median depends on the exact order of events.
The same holds for short answers that prompts stall, and behind a tokeniser that is always busy.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.queueing.closed_loop import in_waves
from dsv41sim.queueing.load import QUANTILES, Load, Steady
from dsv41sim.queueing.steady import steady
from dsv41sim.queueing.summary import BUSY_TOKENISER, tokeniser_use
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.step import StepModel

if TYPE_CHECKING:
    from dsv41sim.simulation.cluster import Cluster
    from dsv41sim.simulation.outcome import Outcome

# The loads on one replica that are replayed.
MAX_CLIENTS = 16
MAX_ANSWER_TOKENS = 1000  # of all those clients together
MIN_PREFILL_SHARE = 0.4  # of the time, in steps with prompts
MAX_CLIENTS_IN_STEP, MIN_SHARE_IN_STEP = 4, 0.8
MAX_STALLED_STEPS = 32  # of an answer, in an engine whose prompts stall decoding
MAX_CROWD = 256  # clients, of such answers or behind a busy tokeniser
# The length of a replay.
REQUESTS, MIN_WAVES = 200, 4
MAX_CHUNKS = 4000

_REPLAYED = ("ttft_quantiles_ms", "tpot_quantiles_ms", "ttft_mean_ms", "tpot_mean_ms", "request_rate")


def answer(started: Sequence[Started], steps: StepModel, load: Load, mode: str, kinds: Any = None) -> Steady:
    """The closed form's state, with a replay's latencies and rate where it needs them.

    `started` has the deployment of each point, or one for them all.
    """
    state = steady(steps, load, mode, kinds)
    if mode != "closed":
        return state
    points = np.flatnonzero(_needs_replay(steps, load, state)).tolist()
    if not points:
        return state
    shape, clusters, done = state.request_rate.shape, {}, []
    found = {name: getattr(state, name).copy() for name in _REPLAYED}
    for point in points:
        own = Load(**{name: np.broadcast_to(value, shape)[point] for name, value in vars(load).items()})
        server = started[point % len(started)]
        if id(server) not in clusters:
            clusters[id(server)] = _one_replica(server)
        outcome = _replay(clusters[id(server)], steps.take([point % len(steps.layout.dp)]), own)
        if not outcome.served.all():  # the longest of varied prompts may be past max_context
            continue
        done.append(point)
        for name, times_ms in (("ttft", outcome.ttft_ms), ("tpot", outcome.tpot_ms)):
            measured_ms = times_ms[outcome.measured & ~np.isnan(times_ms)]
            found[f"{name}_quantiles_ms"][:, point] = np.quantile(measured_ms, QUANTILES.ravel())
            found[f"{name}_mean_ms"][point] = measured_ms.mean()
        found["request_rate"][point] = outcome.tokens_per_s()[1] / own.output_tokens
    return replace(state, **found, replayed=np.isin(np.arange(shape[0]), done))


def _needs_replay(steps: StepModel, load: Load, state: Steady) -> Any:
    clients, tokens, prefill_share = load.concurrency, load.output_tokens, state.prefill_step_share
    short_answers = (clients <= MAX_CLIENTS) & (clients * tokens <= MAX_ANSWER_TOKENS)
    # Prompts that each have a rank may run in step or in turn, whatever the answers' length.
    own_ranks = clients <= np.minimum(steps.layout.dp, MAX_CLIENTS_IN_STEP)
    least_share = np.where(short_answers, MIN_PREFILL_SHARE, np.where(own_ranks, MIN_SHARE_IN_STEP, np.inf))
    stalled = (steps.scheduling.mixes == 0) & ~in_waves(steps, load) & (prefill_share > MIN_PREFILL_SHARE)
    stalled = stalled & (tokens <= MAX_STALLED_STEPS * steps.drafting.accept_length)
    crowded = (stalled | (tokeniser_use(steps, load, state) > BUSY_TOKENISER)) & (clients <= MAX_CROWD)
    affordable = load.requests <= np.maximum(_affordable_requests(steps, load), MIN_WAVES * clients)
    return (clients > 1) & (tokens > 1) & ((prefill_share > least_share) | crowded) & affordable


def _affordable_requests(steps: StepModel, load: Load) -> Any:
    chunks = np.ceil((load.input_tokens - load.cached_tokens + 1) / steps.scheduling.chunk_tokens)
    return np.minimum(MAX_CHUNKS // chunks, REQUESTS)


def _one_replica(started: Started) -> "Cluster":
    from dsv41sim.simulation.cache.tiers import CacheTiers
    from dsv41sim.simulation.cluster import Cluster
    from dsv41sim.simulation.pool import WorkerPool

    deployment, memory = started
    scenario = deployment.scenario.model_copy(update={"n_gpus": deployment.layout.gpus})
    tiers = CacheTiers(gpu_cache=scenario.prefix_caching)
    pool = WorkerPool(replace(deployment, scenario=scenario), memory, tiers)
    return Cluster(pool, None, None, tiers, scenario.router or "engine")


def _replay(cluster: "Cluster", steps: StepModel, load: Load) -> "Outcome":
    from dsv41sim.simulation.experiment import Experiment

    counts = ("input_tokens", "cached_tokens", "output_tokens", "images", "concurrency")
    fields: dict[str, Any] = {name: round(getattr(load, name)) for name in counts}
    fields |= {"requests": round(load.requests) or None, "lengths": "varied" if load.varied else "fixed"}
    requests = max(_affordable_requests(steps, load).item(), MIN_WAVES * load.concurrency)
    return Experiment((), Scenario(**fields), requests=int(requests)).run(cluster)
