"""Timing of groups of calls, on a CPU or a CUDA device."""

import random
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import torch

Calls = Sequence[Callable[[], Any]]

METHODS = {
    "cpu": "One thread; process CPU time; calls in shuffled order; mean of the repeats after a warm-up.",
    "cuda": "CUDA events around the replay of a CUDA graph; cold L2; median of the repeats after a warm-up.",
}
# A graph's launch takes some microseconds, which must not be charged to one short kernel.
LEAST_GRAPH_US = 500
EVICTION_BYTES = 256 * 2**20  # twice the largest L2, which is Blackwell's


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
    """Each round of the calls follows a read that empties the L2 cache, whose own time is taken off."""
    _refuse_waits(calls)
    evict = torch.ones(EVICTION_BYTES // 4, device="cuda").sum
    rounds = ceil(LEAST_GRAPH_US / _graph_us([evict, *calls], repeats))
    return (_graph_us([evict, *calls] * rounds, repeats) - _graph_us([evict] * rounds, repeats)) / rounds


def _refuse_waits(calls: Calls) -> None:
    """Fail before a capture would. One that breaks midway leaves torch's stream, allocator and random
    generator in capture mode, and every later step would fail with it."""
    for call in calls:  # compiles kernels and fills lazy tables, which may wait
        call()
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        for call in calls:
            call()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise RuntimeError(
            "an operator waits for this GPU, so a CUDA graph cannot hold it. torch's grouped product does "
            "so on GPUs for which it has no kernel: use an H100, H200 or B200."
        ) from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _graph_us(calls: Calls, repeats: int) -> float:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # cuBLAS sets up a workspace for each stream that it meets
        for call in calls:
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        results = [call() for call in calls]  # kept, or each call would overwrite the last one's in L2
    del results
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(1 + repeats)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(np.median([start.elapsed_time(end) for start, end in pairwise(marks)])) * 1e3
