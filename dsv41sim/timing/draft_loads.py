"""Speculation at each load, from one request a rank to all that fit."""

import numpy as np

from dsv41sim.timing.draft_study import DraftStudy, LoadRow, break_even


def sweep_loads(
    study: DraftStudy, ranks: int, most: int, asked: int
) -> tuple[dict[int, LoadRow], list[int | None]]:
    """Rows by requests a rank, and the loads at which the best draft and the longest stop paying."""
    tpot_ms = study.tpot_ms(np.arange(1, most + 1))
    shown = sorted({*(2**power for power in range(most.bit_length())), asked, most})
    rows = {count: study.row(count, ranks, tpot_ms[:, count - 1]) for count in shown}
    break_evens = [break_even(tpot_ms[0], times, ranks) for times in (tpot_ms[1:].min(axis=0), tpot_ms[-1])]
    return rows, break_evens
