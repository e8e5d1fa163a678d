"""The traffic that a scenario describes: one workload's, or a mix of several."""

from dataclasses import replace
from math import ceil

import numpy as np

from dsv41sim.readers.traces.prefixes import Paths
from dsv41sim.readers.traces.trace import NO_SESSION, Trace, build_trace
from dsv41sim.simulation.traffic import (
    NOMINAL_TOKEN_S,
    conversation_requests,
    conversation_traffic,
    uniform_requests,
    uniform_traffic,
)
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import Workload, load_workload, workload_parts


def generated_trace(traffic: Scenario, requests: int | None, seed: int) -> Trace:
    """`traffic` has all its fields set."""
    if len(parts := workload_parts(traffic.workload)) > 1:
        return _mixed(traffic, parts, requests, seed)
    return _one(traffic, load_workload(traffic.workload) if traffic.workload else None, requests, seed)


def _one(traffic: Scenario, workload: Workload | None, requests: int | None, seed: int) -> Trace:
    """Turns of a conversation share a prefix, so traffic that is said to have no hits is not made of them."""
    denied = workload and workload.cached_tokens and traffic.cached_tokens == 0
    if workload and workload.growth_tokens and traffic.arrivals != "burst" and not denied:
        return conversation_traffic(traffic, workload, requests, seed)
    return uniform_traffic(traffic, requests, seed)


def _mixed(traffic: Scenario, parts: dict[str, float], requests: int | None, seed: int) -> Trace:
    """Each workload arrives at its share of one rate. Clients take conversations in that order."""
    workloads = {name: load_workload(name) for name in parts}
    if traffic.concurrency:
        workloads = {name: each.model_copy(update={"tool_s": 0}) for name, each in workloads.items()}
    cycle_s = sum(
        parts[name] * (each.tool_s + each.output_tokens * NOMINAL_TOKEN_S) for name, each in workloads.items()
    )
    clients = traffic.users or traffic.concurrency or 0
    rate = clients / cycle_s if clients else traffic.request_rate or 1
    is_burst = traffic.arrivals == "burst"
    count = uniform_requests(traffic, requests)
    if any(each.growth_tokens for each in workloads.values()) and not is_burst:
        count = requests or conversation_requests(ceil(rate * cycle_s))
    counts = np.diff(np.rint(count * np.cumsum([0, *parts.values()]))).astype(int)
    traces = []
    for number, (name, workload) in enumerate(workloads.items()):
        lengths = workload.model_dump(include={"input_tokens", "cached_tokens", "output_tokens", "images"})
        own = Scenario.parse(lengths | {"request_rate": rate * parts[name], "lengths": traffic.lengths})
        kind = None if is_burst else workload
        traces.append(_one(own, kind, max(int(counts[number]), 1), seed * len(parts) + number))
    return _merged(traces, tuple(parts))


def _merged(traces: list[Trace], names: tuple[str, ...]) -> Trace:
    """No two of them share a conversation or a prefix."""

    def column(name: str) -> np.ndarray:
        return np.concatenate([getattr(trace, name) for trace in traces])

    part = np.repeat(np.arange(len(traces)), [len(trace) for trace in traces])
    session, arrival_s = column("session"), column("arrival_s")
    spans = [trace.paths.spans * (len(traces), 1) + (number, 0) for number, trace in enumerate(traces)]
    merged = build_trace(
        f"generated {' and '.join(names)} traffic",
        arrival_s,
        column("input_tokens"),
        column("output_tokens"),
        cached_tokens=column("cached_tokens"),
        images=column("images"),
        session=np.where(session == NO_SESSION, NO_SESSION, session * len(traces) + part),
        pause_s=column("pause_s"),
        paths=Paths(np.concatenate(spans), np.concatenate([trace.paths.counts for trace in traces])),
    )
    return replace(merged, workloads=names, workload=part[np.argsort(arrival_s, kind="stable")])
