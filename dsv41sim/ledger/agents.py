"""The arithmetic of agent work that needs no hardware: effort, Amdahl's law and critical paths."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from dsv41sim.ledger.numeric import Number

# Output tokens by reasoning effort, against effort 25. The V4.1 report (section 5.3) gives 2.5 times
# at 100, and under half of that at 60 to 80: taken here as half, at 70.
EFFORT_GROWTH = ((25, 1.0), (70, 1.25), (100, 2.5))


def effort_growth(effort: float) -> float:
    """Output tokens against effort 25: geometric between the reported points, and on below them."""
    (start, low), (end, high) = EFFORT_GROWTH[:2] if effort <= EFFORT_GROWTH[1][0] else EFFORT_GROWTH[1:]
    return low * (high / low) ** ((effort - start) / (end - start))


def amdahl_gain(share: Number, speedup: Number) -> Number:
    """How many times as fast the whole becomes when a share of it speeds up."""
    return 1 / (1 - share + share / speedup)


def critical_path(times: Mapping[str, float], after: Mapping[str, Sequence[str]]) -> list[str]:
    """The chain of tasks that ends last, when each starts as soon as those it comes after are done."""
    end: dict[str, float] = {}
    waited_for: dict[str, str | None] = {}
    for task in TopologicalSorter({task: after.get(task, ()) for task in times}).static_order():
        latest = waited_for[task] = max(after.get(task, ()), key=end.__getitem__, default=None)
        end[task] = times[task] + (0 if latest is None else end[latest])
    path = [max(end, key=end.__getitem__)]
    while (before := waited_for[path[-1]]) is not None:
        path.append(before)
    return path[::-1]
