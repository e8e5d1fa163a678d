"""Timing of groups of calls, on a CPU or a CUDA device."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import torch

Calls = Sequence[Callable[[], Any]]

METHODS = {
    "cpu": "One thread; process CPU time; calls in shuffled order; mean of the repeats after a warm-up.",
    "cuda": "CUDA events around the replay of a CUDA graph; median of the repeats after a warm-up.",
}
# A graph's launch takes some microseconds, which must not be charged to one short kernel.
LEAST_GRAPH_US = 500


def time_us(jobs: Sequence[Mapping[str, Calls]], device: str, repeats: int) -> list[dict[str, float]]:
    """For each named group of each job, the time of making all of its calls once."""
    if device == "cpu":
        return _cpu_us(jobs, repeats)
    return [{name: _cuda_us(calls, repeats) for name, calls in job.items()} for job in jobs]


def _cpu_us(jobs: Sequence[Mapping[str, Calls]], repeats: int) -> list[dict[str, float]]:
    """Jobs take turns, so that a machine whose speed drifts slows them all alike. A job's calls are
    shuffled, so that each finds the caches about as cold as it would inside a model. Means, unlike
    medians, add up from parts to a whole."""
    rng, found = random.Random(0), [dict.fromkeys(job, 0.0) for job in jobs]
    for weight in [0] + [1 / repeats] * repeats:
        for number in rng.sample(range(len(jobs)), len(jobs)):
            calls = [(name, call) for name, group in jobs[number].items() for call in group]
            for name, call in rng.sample(calls, len(calls)):
                start_ns = time.process_time_ns()
                call()
                found[number][name] += weight * (time.process_time_ns() - start_ns) / 1e3
    return found


def _cuda_us(calls: Calls, repeats: int) -> float:
    once_us = _graph_us(calls, repeats)
    rounds = ceil(LEAST_GRAPH_US / max(once_us, 5))
    return once_us if rounds == 1 else _graph_us([*calls] * rounds, repeats) / rounds


def _graph_us(calls: Calls, repeats: int) -> float:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # compiles kernels and fills lazy tables, which a capture cannot
        for call in calls:
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        for call in calls:
            call()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(1 + repeats)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(np.median([start.elapsed_time(end) for start, end in pairwise(marks)])) * 1e3
