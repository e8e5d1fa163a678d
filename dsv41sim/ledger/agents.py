"""The arithmetic of agent work that needs no hardware: effort, Amdahl's law and critical paths."""

from collections.abc import Mapping, Sequence
from functools import reduce
from graphlib import TopologicalSorter

from dsv41sim.ledger.numeric import Number, maximum, minimum

# Output tokens by reasoning effort, against effort 25. The V4.1 report (section 5.3) gives 2.5 times
# at 100, and under half of that at 60 to 80: taken here as half, at 70.
EFFORT_GROWTH = ((25, 1.0), (70, 1.25), (100, 2.5))


def effort_growth(effort: Number) -> Number:
    """Output tokens against effort 25: geometric between the reported points, and on below them."""
    (first, low), (knee, middle), (last, high) = EFFORT_GROWTH
    below, above = minimum(effort, knee) - first, maximum(effort, knee) - knee
    return low * (middle / low) ** (below / (knee - first)) * (high / middle) ** (above / (last - knee))


def amdahl_gain(share: Number, speedup: Number) -> Number:
    """How many times as fast the whole becomes when a share of it speeds up."""
    return 1 / (1 - share + share / speedup)


def end_times(times: Mapping[str, Number], after: Mapping[str, Sequence[str]]) -> dict[str, Number]:
    """When each task ends, if it starts as soon as those that it comes after are done."""
    end: dict[str, Number] = {}
    for task in TopologicalSorter({task: after.get(task, ()) for task in times}).static_order():
        end[task] = times[task] + reduce(maximum, (end[each] for each in after.get(task, ())), 0)
    return end


def critical_path(times: Mapping[str, float], after: Mapping[str, Sequence[str]]) -> list[str]:
    """The chain of tasks that ends last."""
    end = end_times(times, after)
    path = [max(end, key=end.__getitem__)]
    while before := after.get(path[-1]):
        path.append(max(before, key=end.__getitem__))
    return path[::-1]
