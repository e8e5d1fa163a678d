"""The most agents that a deployment's prefix cache keeps."""

from collections.abc import Callable
from concurrent.futures import Executor
from math import sqrt

from dsv41sim.simulation.cluster import Cluster
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.outcome import Outcome
from dsv41sim.simulation.sweep import LoadPoint, load_point
from dsv41sim.spec.slo import Slo

STEP = 1.06  # between the load that holds and the one that does not
MOST_AGENTS = 32_768
FILLED_SHARE = 1.25  # of the room, by sessions at their mean length, at which the search starts
EVEN_STEPS = 5  # on the way down; then each is twice the last
LEAST_REQUESTS = 2500  # of a replay that collapses, so that it shows how far hits fall


def find_cliff(
    experiment: Experiment, limits: Slo, executor: Executor | None, progress: Callable[[int], None]
) -> tuple[list[LoadPoint], Outcome]:
    """Replays by rising load, and the outcome of the last that held or else of the first.

    A collapse ends a replay early, so the search starts at about the cache's size and comes from above.
    """
    outcomes: dict[int, Outcome] = {}
    held, failed = 0, MOST_AGENTS + 1
    agents, step = _room_in_sessions(experiment, experiment.cluster()), STEP
    while failed > held * STEP + 1 and held < MOST_AGENTS:
        agents = min(max(agents, held + 1), failed - 1)
        trial = experiment.at(agents)
        outcomes[agents] = (
            executor.submit(_until_collapse, trial).result() if executor else _until_collapse(trial)
        )
        progress(len(outcomes))
        if outcomes[agents].cache_collapsed:
            failed = agents
        else:
            held = agents
        if held and failed <= MOST_AGENTS:
            agents = round(sqrt(held * failed))
        else:
            agents = round(held * step if held else failed / step)
            step = step**2 if len(outcomes) >= EVEN_STEPS or held else step
    points = [load_point(outcomes[load], limits, load) for load in sorted(outcomes)]
    return points, outcomes[held or min(outcomes)]


def _until_collapse(experiment: Experiment) -> Outcome:
    return experiment.run(stop=lambda so_far: len(so_far.trace) >= LEAST_REQUESTS and so_far.cache_collapsed)


def _room_in_sessions(experiment: Experiment, cluster: Cluster) -> int:
    pool, tiers = cluster.front, cluster.tiers
    tokens = pool.deployment.ranks * pool.memory.kv_tokens * tiers.gpu_cache
    tier_bytes = 1e9 * max(tiers.host_cache_gb * pool.replicas, tiers.store_gb)
    sessions = max(tokens, tier_bytes / pool.bytes_per_token) / experiment.trace.input_tokens.mean()
    if pool.config.window_tails and not tier_bytes:
        sessions = min(
            sessions, pool.deployment.ranks * pool.deployment.scenario.swa_prefix_tails or sessions
        )
    return round(FILLED_SHARE * sessions)
