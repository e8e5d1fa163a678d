"""Placing experts on GPUs: copy the hottest, pack the heaviest first, then swap.

`loads` is always (layers, experts). A placement is (layers, gpus, slots): the expert in each slot,
or EMPTY where the experts do not fill the GPUs evenly.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

EMPTY = -1
SWAPS = 32
# A search for a swap compares slots pairwise. With this many a GPU, packing alone is even enough.
MAX_SWAP_SLOTS = 128


def in_order(layers: int, experts: int, gpus: int) -> Ints:
    """Experts in order of id, as engines lay them out without a balancer."""
    each, extra = divmod(experts, gpus)
    held = each + (np.arange(gpus) < extra)
    filled = np.arange(held[0]) < held[:, None]
    layout = np.full(filled.shape, EMPTY)
    layout[filled] = np.arange(experts)
    return np.broadcast_to(layout, (layers, *layout.shape))


def place(loads: Floats, gpus: int, redundant: int, swaps: int = SWAPS) -> Ints:
    """An even placement with `redundant` extra copies a layer, refined by up to `swaps` swaps."""
    layers = []
    for load in loads:
        copies = _replicate(load, redundant, gpus)
        # The appended zero is what the index EMPTY reads.
        copy_load = np.append(load / copies, 0.0)
        layers.append(_swap(_pack(copy_load, copies, gpus), copy_load, swaps))
    return np.array(layers)


def slot_loads(loads: Floats, placement: Ints) -> Floats:
    """The load on each slot, shaped as `placement`. An expert's copies share its load evenly."""
    layers, experts = loads.shape
    # Column 0 of each layer stands for EMPTY.
    index = placement + 1 + (experts + 1) * np.arange(layers)[:, None, None]
    padded = np.hstack([np.zeros((layers, 1)), loads]).ravel()
    return padded[index] / np.bincount(index.ravel())[index]


def imbalance(loads: Floats, placement: Ints) -> Floats:
    """Each layer's largest GPU load over its mean GPU load."""
    gpu_loads = slot_loads(loads, placement).sum(axis=2)
    return gpu_loads.max(axis=1) / gpu_loads.mean(axis=1)


def least_imbalance(loads: Floats, placement: Ints) -> Floats:
    """What no packing of these copies can beat: the heaviest one over the mean GPU load, or 1."""
    slots = slot_loads(loads, placement)
    return np.maximum(slots.max(axis=(1, 2)) / slots.sum(axis=2).mean(axis=1), 1)


def _replicate(load: Floats, redundant: int, gpus: int) -> Ints:
    """Copies of each expert. Each extra one goes to the expert whose copies are heaviest."""
    copies = [1] * len(load)
    # An expert with a copy on every GPU gains nothing from another, so it waits behind the rest.
    heap = [(False, -weight, expert) for expert, weight in enumerate(load.tolist())]
    heapq.heapify(heap)
    for _ in range(redundant):
        expert = heap[0][2]
        copies[expert] += 1
        count = copies[expert]
        heapq.heapreplace(heap, (count >= gpus, -float(load[expert]) / count, expert))
    return np.array(copies)


def _pack(copy_load: Floats, copies: Ints, gpus: int) -> Ints:
    """Heaviest expert first, with its copies on the lightest GPUs that have a free slot."""
    slots = -(-int(copies.sum()) // gpus)
    held: list[list[int]] = [[] for _ in range(gpus)]
    open_gpus = [(0.0, gpu) for gpu in range(gpus)]
    weights, counts = copy_load.tolist(), copies.tolist()
    for expert in np.argsort(-copy_load[:-1], kind="stable").tolist():
        left = counts[expert]
        while left:
            # Taking the GPUs out together keeps an expert's copies apart.
            chosen = [heapq.heappop(open_gpus) for _ in range(min(left, len(open_gpus)))]
            left -= len(chosen)
            for total, gpu in chosen:
                held[gpu].append(expert)
                if len(held[gpu]) < slots:
                    heapq.heappush(open_gpus, (total + weights[expert], gpu))
    return np.array([experts + [EMPTY] * (slots - len(experts)) for experts in held])


def _swap(layout: Ints, copy_load: Floats, swaps: int) -> Ints:
    """Trade a slot of the busiest GPU for whichever other slot lowers it most, while one does."""
    for _ in range(swaps if layout.shape[1] <= MAX_SWAP_SLOTS else 0):
        weights = copy_load[layout]
        totals = weights.sum(axis=1)
        busiest = totals.argmax()
        if totals[busiest] <= totals.mean() * (1 + 1e-5):
            break
        # Axes: the busiest GPU's slot, the other GPU, that GPU's slot.
        moved = weights[busiest][:, None, None] - weights
        gain = np.minimum(moved, (totals[busiest] - totals)[:, None] - moved)
        # No trade may bring two copies of an expert together.
        same = layout[busiest][:, None, None] == layout
        gain[same.any(axis=2)] = 0
        gain[:, same.any(axis=0)] = 0
        mine, gpu, theirs = np.unravel_index(gain.argmax(), gain.shape)
        if gain[mine, gpu, theirs] <= 0:
            break
        layout[busiest, mine], layout[gpu, theirs] = layout[gpu, theirs], layout[busiest, mine]
    return layout
