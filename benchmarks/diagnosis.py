"""How often `diagnose` names a planted fault first, and how often it calls a healthy server healthy.

python -m benchmarks.diagnosis [FIRST_SEED [SERVERS]]. The rules were written on seeds below 2,000.
"""

import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, log
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory

import numpy as np

import dsv41sim
from benchmarks.simulated_server import Server, Slowness
from dsv41sim.memory.startup import runnable
from dsv41sim.report.launch import launch_command
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import generated_traffic
from dsv41sim.timing import trust
from dsv41sim.timing.speculation import accept_length, position_rates, tokens_per_step

FAULTS = ("request cap", "kv pool", "lost prefixes", "prefill", "acceptance", "host", "unexplained")
LAYOUTS = [("b200", 4, 1), ("b200", 8, 1), ("b200", 1, 4), ("b300", 4, 1), ("h200", 4, 1), ("h200", 8, 1)]
LAYOUTS += [("h200", 1, 8), ("gb200", 4, 1)]
MAX_DRAWS = 100
STATED = ("gpu", "workload", "router")  # beside the command
# The replay alone decides what is healthy and what is a fault, by these.
HEALTHY_QUEUE_SHARE = 0.15  # of the mean latency, at the most
FAULT_SLOWDOWN = 1.25  # of the mean latency, at the least
ACCEPTANCE_SPREAD, MEMORY_SPREAD_BYTES = 0.1, 1.5 * 2**30


@dataclass(frozen=True)
class Setup:
    settings: dict  # which the launch command states
    traffic: dict
    hidden: dict  # the true acceptance and memory
    slowness: Slowness

    def replayed(self, seed):
        scenario = Scenario.parse(self.settings | self.hidden | {"tune_limits": False})
        clients = self.traffic.get("users") or self.traffic.get("concurrency") or 64
        requests = (20 if "workload" in self.traffic else 10) * max(clients, 30)
        return Server(
            scenario, generated_traffic(Scenario.parse(self.traffic)), self.slowness, requests, seed
        )


def between(rng, low, high):
    return float(np.exp(rng.uniform(log(low), log(high))))


def random_setup(rng):
    """A server as `estimate` would start it, off the model by the error that `estimate` states for it."""
    gpu, tp, dp = LAYOUTS[rng.integers(len(LAYOUTS))]
    drafts, clients = int(rng.choice([0, 3, 5, 5])), round(between(rng, 8, 160))
    settings = {"gpu": gpu, "engine": str(rng.choice(["vllm", "sglang"])), "tp": tp, "dp": dp}
    settings |= {"draft_tokens": drafts, "max_context": 2**18, "engram": "host"}
    kind = rng.choice(["closed", "benchmark", "rate", "agents"])
    traffic = {
        "input_tokens": round(between(rng, 500, 32000)),
        "output_tokens": round(between(rng, 200, 2000)),
    }
    traffic |= {"concurrency": clients, "lengths": "fixed" if kind == "benchmark" else "varied"}
    if kind == "benchmark":
        traffic["requests"] = 8 * clients
    if kind == "agents":
        traffic = {"workload": "coding-agent", "users": clients}
        settings |= {"router": "prefix_aware"} if dp > 1 else {}
    lengths = {"input_tokens": traffic.get("input_tokens", 77000)}
    deployment, _ = runnable(Scenario.parse(settings | lengths))
    settings |= dict(deployment.chosen) | {"mem_fraction": deployment.scenario.mem_fraction}
    if kind == "rate":
        rate = dsv41sim.estimate(settings | traffic).requests_s
        traffic |= {"concurrency": None, "request_rate": rate * rng.uniform(0.4, 0.8)}
    evidence, z80 = trust.evidence(deployment), NormalDist().inv_cdf(0.9)
    step_spread, ttft_spread = (log(evidence.factor(name)) / z80 for name in ("step_ms", "ttft_ms"))
    decode, prompts, front_end = np.exp(rng.normal(0, [step_spread, step_spread, ttft_spread]))
    hidden = {"unexplained_bytes": round(rng.normal(0, MEMORY_SPREAD_BYTES))}
    if drafts:
        hidden["accept_length"] = min(
            accept_length(drafts) * rng.lognormal(0, ACCEPTANCE_SPREAD), drafts + 0.9
        )
    return Setup(settings, traffic, hidden, Slowness(decode, decode * prompts, front_end))


def tuned(setup, seed):
    """The engines' default chunks and graphs are often faults themselves, so replays choose better ones."""
    server = setup.replayed(seed)
    rows = (1 + setup.settings["draft_tokens"]) * min(server.deployment.scenario.max_requests, 256)
    for field, value in (
        ("max_graph_tokens", rows),
        ("max_batched_tokens", 8192),
        ("max_batched_tokens", 16384),
    ):
        if getattr(server.deployment.scenario, field) < value:
            with suppress(dsv41sim.InputError):
                trial = replace(setup, settings=setup.settings | {field: value})
                if (other := trial.replayed(seed)).latency_ms < 0.95 * server.latency_ms:
                    setup, server = trial, other
    return setup, server


def planted(fault, setup, healthy, rng):
    """The set-up with one fault, or None if this one cannot have it."""
    deployment, memory, slow = healthy.deployment, healthy.memory, setup.slowness
    per_rank, agents = healthy.outcome.in_flight / deployment.ranks, "workload" in setup.traffic
    length = float(np.mean(healthy.outcome.trace.input_tokens + healthy.outcome.trace.output_tokens))

    def setting(**fields):
        return replace(setup, settings=setup.settings | fields)

    def pool_for(requests):
        if deployment.engine.name == "sglang":
            return setting(max_kv_tokens=round(requests * length))
        longest = int((healthy.outcome.trace.input_tokens + healthy.outcome.trace.output_tokens).max())
        return setting(
            kv_cache_bytes=round(requests * memory.pool.bytes_for(length)), max_context=longest + 1
        )

    if fault == "request cap":
        return setting(max_requests=ceil(per_rank * rng.uniform(0.15, 0.7)))
    if fault == "kv pool":
        return None if agents else pool_for(max(per_rank * rng.uniform(0.2, 0.7), 2))
    if fault == "lost prefixes" and agents:
        sessions = setup.traffic["users"] / deployment.ranks
        ways = [setting(prefix_caching=False), pool_for(max(sessions * rng.uniform(0.6, 0.9), 4))]
        ways += [setting(router="engine")] if deployment.ranks > 1 else []
        ways += [setting(swa_prefix_tails=ceil(sessions / 8))] if deployment.engine.name == "sglang" else []
        return ways[rng.integers(len(ways))]
    if fault == "prefill":
        return setting(max_batched_tokens=int(rng.choice([512, 1024])))
    if fault == "acceptance" and setup.settings["draft_tokens"]:
        usual = accept_length(setup.settings["draft_tokens"])
        return replace(
            setup, hidden=setup.hidden | {"accept_length": max(usual * rng.uniform(0.35, 0.7), 1.05)}
        )
    if fault == "host":
        if rng.random() < 0.5:
            return setting(max_graph_tokens=0)
        return replace(setup, slowness=replace(slow, front_end=slow.front_end * between(rng, 10, 100)))
    if fault == "unexplained":
        factor = rng.uniform(1.6, 3)
        return replace(
            setup, slowness=replace(slow, decode=slow.decode * factor, prefill=slow.prefill * factor)
        )
    return None


def drawn(seed, fault):
    """The first random server that the replay finds healthy, or that the fault then slows enough."""
    for attempt in range(MAX_DRAWS):
        rng = np.random.default_rng([seed, attempt, bool(fault)])
        try:
            setup = random_setup(rng)
            if fault == "lost prefixes" and "workload" not in setup.traffic:
                continue
            setup, healthy = tuned(setup, seed)
            queues = healthy.queue_ms > HEALTHY_QUEUE_SHARE * healthy.latency_ms
            if queues or healthy.outcome.cache_collapsed:
                continue
            if fault is None:
                return setup, healthy, rng
            if (faulty := planted(fault, setup, healthy, rng)) is None:
                continue
            server = faulty.replayed(seed)
        except dsv41sim.InputError:  # the engine refuses these settings, or does not start
            continue
        if server.latency_ms >= FAULT_SLOWDOWN * healthy.latency_ms:
            return faulty, server, rng
    raise RuntimeError(f"No server with the fault {fault} in {MAX_DRAWS} draws.")


def diagnosed(setup, server, rng):
    """From the launch command, the GPU's name, the workload's if there is one, and the metrics."""
    arrivals_s = server.outcome.columns["arrival_s"][server.outcome.under_load]
    early_s, late_s = np.quantile(arrivals_s, [0.25, 0.95])
    times_s = [late_s] if rng.random() < 0.3 else rng.permutation([early_s, late_s])
    if setup.traffic.get("requests"):  # around a benchmark, when the gauges show an idle server
        times_s = [0, server.end_s[-1] + 1]
    stated = {name: value for name, value in (setup.settings | setup.traffic).items() if name in STATED}
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.prom") for number in range(len(times_s))]
        for path, at_s in zip(paths, times_s, strict=True):
            path.write_text(server.scrape(at_s))
        return dsv41sim.diagnose(command=launch_command(server.deployment), metrics=paths, **stated)


def first_cause(result):
    return result.findings[0].cause if result.findings else "healthy"


def replayed_speedup(setup, server, change, seed):
    """What a change of settings really gains. A server that then fails to start gains nothing."""
    after = replace(setup, settings=setup.settings | change.changes)
    if (drafts := change.changes.get("draft_tokens")) is not None:
        now = setup.settings["draft_tokens"]
        rates = position_rates(now, setup.hidden["accept_length"]) if now else position_rates(drafts)
        accepted = tokens_per_step(rates[:drafts]) if drafts else None
        after = replace(after, hidden=after.hidden | {"accept_length": accepted})
    try:
        return server.latency_ms / after.replayed(seed).latency_ms
    except dsv41sim.InputError:
        return 0


def main(first_seed=2000, servers=100):
    gains = []
    for title, faults in (("Healthy", [None]), ("With a fault", FAULTS)):
        named = Counter()
        for seed in range(first_seed, first_seed + servers):
            fault = faults[seed % len(faults)]
            setup, server, rng = drawn(seed, fault)
            try:
                result = diagnosed(setup, server, rng)
            except dsv41sim.InputError:
                named[fault or "healthy", "nothing"] += 1
                continue
            named[fault or "healthy", first_cause(result)] += 1
            if fault and result.changes and "n_gpus" not in (change := result.changes[0]).changes:
                closed = bool(setup.traffic.get("concurrency"))
                gains.append((replayed_speedup(setup, server, change, seed), 1 + change.gain, closed))
        print(
            f"{title}: {sum(n for (truth, cause), n in named.items() if truth == cause)} of {servers} right"
        )
        for (truth, cause), times in sorted(named.items()):
            print(f"  {truth:14} named {cause:14} {times:3}", flush=True)
    real, predicted, closed = np.array(gains).T
    print(f"The first change lowers latency by 5% or more on {(real >= 1.05).sum()} of {len(real)} servers.")
    error = np.abs(predicted / np.maximum(real, 1e-9) - 1)[closed > 0]
    print(f"Its speed-up is off by {np.median(error):.0%} in the median, in {len(error)} closed loops.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
