"""A short replay, for the loads that the closed form cannot follow. `estimate` and `sweep` both answer here.

With a few clients, short answers and long prompts, an answer either meets another's prefill or does not.
Its TPOT then has two values far apart, and which of them is the median depends on the exact order of events.
The same holds for short answers that prompts stall, and behind a tokeniser that is always busy. It holds less
strongly where prompts hold up other ranks, and in some short runs. A large sweep does not replay those.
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

# docs/method.md lists the loads that these bound. Clients are those of one replica.
MAX_CROWD = 256  # clients
MIN_PREFILL_SHARE, MIN_HEAVY_SHARE = 0.4, 0.75  # of the time, in steps with prompts
# Where the closed form can be many times off.
MAX_CLIENTS, MAX_ANSWER_TOKENS = 16, 1000  # the tokens are of all those clients together
MAX_STALLED_STEPS = 32  # of an answer, in an engine whose prompts stall decoding
# Where it can be twice off or more.
FEWEST_CLIENTS, FEW_CLIENTS, FEW_CLIENTS_PER_RANK, SOME_CLIENTS = 4, 8, 3, 64
FEW_STEPS = 16  # of an answer; with up to SOME_CLIENTS, for each chunk of a prompt
MIN_RUNNING = 1.5  # requests, with the one that arrives at random
MAX_OPTIONAL_REPLAYS, MAX_POINTS = 100, 2000  # of these loads, and of all that are answered together
# The length of a replay.
REQUESTS, WAVES, RANDOM_REQUESTS = 200, 10, 1000  # at first
MAX_REQUESTS, MAX_CHUNKS, MIN_WAVES = 4000, 400_000, 4
UNSURE_RATIO = 1.6  # of a latency's 70th percentile to its 30th, past which the median needs more requests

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
        for name, times_ms in zip(("ttft", "tpot"), _latencies_ms(outcome), strict=True):
            found[f"{name}_quantiles_ms"][:, point] = np.quantile(times_ms, QUANTILES.ravel())
            found[f"{name}_mean_ms"][point] = times_ms.mean()
        if mode != "poisson" or own.requests:
            found["request_rate"][point] = outcome.tokens_per_s()[1] / own.output_tokens
    return replace(state, **found, replayed=np.isin(np.arange(shape[0]), done))


def _replays(steps: StepModel, load: Load, state: Steady, mode: str) -> Any:
    """Which points are replayed. Where prompts stall all answers, the closed form follows waves exactly."""
    if mode not in ("closed", "poisson"):
        return False
    stalls, share, clients = steps.scheduling.mixes == 0, state.prefill_step_share, load.concurrency
    heavy = (stalls | (steps.layout.dp > 1)) & (share > MIN_HEAVY_SHARE)
    possible = (load.output_tokens > 1) & (load.requests <= _affordable_requests(steps, load))
    if mode == "poisson":
        needed = False
        optional = (load.requests > 0) | (heavy & (state.running > MIN_RUNNING) & ~state.saturated)
    else:
        possible = possible & (clients > 1) & (clients <= MAX_REQUESTS / MIN_WAVES)
        loose = ~(stalls & in_waves(steps, load)) & (share > MIN_PREFILL_SHARE)
        needed = (loose & _short_answers(steps, load)) | (tokeniser_use(steps, load, state) > BUSY_TOKENISER)
        needed = needed & (clients <= MAX_CROWD)
        # In a run of two waves, the median lies between the opening burst's requests and the others.
        between = (clients <= FEWEST_CLIENTS) | (np.round(load.requests / clients) == 2)
        optional = loose & (between | (heavy & _meets_few_prompts(steps, load)))
        # Ranks that are served in turn drift apart, and a last wave that is not full meets the one before.
        in_turn = (steps.scheduling.round_robin > 0) & (steps.layout.dp > 1)
        optional = (optional | in_turn | (np.round(load.requests) % clients > 0)) & ~needed
    if optional.size > MAX_POINTS or np.count_nonzero(optional & possible) > MAX_OPTIONAL_REPLAYS:
        return needed & possible
    return (needed | optional) & possible


def _short_answers(steps: StepModel, load: Load) -> Any:
    clients, tokens = load.concurrency, load.output_tokens
    stalled = (steps.scheduling.mixes == 0) & (tokens <= MAX_STALLED_STEPS * steps.drafting.accept_length)
    return stalled | ((clients <= MAX_CLIENTS) & (clients * tokens <= MAX_ANSWER_TOKENS))


def _meets_few_prompts(steps: StepModel, load: Load) -> Any:
    """Whether an answer meets so few prompts, or groups of them, that no average stands for it."""
    clients, answer_steps = load.concurrency, load.output_tokens / steps.drafting.accept_length
    few = clients <= np.maximum(FEW_CLIENTS, FEW_CLIENTS_PER_RANK * steps.layout.dp)
    prompt_steps = _chunks(steps, load) * np.where(clients <= SOME_CLIENTS, FEW_STEPS, 2)
    return few | (answer_steps <= np.maximum(FEW_STEPS, prompt_steps))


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
    """A short one or, if that leaves a median unsure, the very replay of `simulate`, where affordable."""
    from dsv41sim.simulation.experiment import Experiment
    from dsv41sim.simulation.traffic import uniform_requests

    counts = ("input_tokens", "cached_tokens", "output_tokens", "images")
    fields: dict[str, Any] = {name: round(getattr(load, name)) for name in counts}
    fields |= {"requests": round(load.requests) or None, "lengths": "varied" if load.varied else "fixed"}
    if mode == "poisson":
        traffic = Scenario(**fields, request_rate=load.request_rate)
    else:
        traffic = Scenario(**fields, concurrency=round(load.concurrency))
    most = min(uniform_requests(traffic, None), int(_affordable_requests(steps, load).item()))
    first = RANDOM_REQUESTS if mode == "poisson" else max(REQUESTS, WAVES * round(load.concurrency))
    outcome = Experiment((), traffic, requests=min(first, most)).run(cluster)
    if first >= most or load.requests or not outcome.served.all():
        return outcome
    middles = (np.quantile(times_ms, [0.3, 0.7]) for times_ms in _latencies_ms(outcome))
    if all(high < UNSURE_RATIO * low for low, high in middles):
        return outcome
    return Experiment((), traffic, requests=most).run(cluster)


def _latencies_ms(outcome: "Outcome") -> list[Any]:
    """The measured TTFTs and TPOTs."""
    return [each[outcome.measured & ~np.isnan(each)] for each in (outcome.ttft_ms, outcome.tpot_ms)]
