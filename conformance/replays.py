"""The same requests through `simulate` and through an engine's scheduler, with the same step times."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import pandas as pd

import dsv41sim
from conformance import client, ours
from conformance.scenarios import Fields
from conformance.traffic import Turn, write_trace

JUDGED = ["hit_rate", "ttft_p50_ms", "ttft_p99_ms", "tpot_p50_ms", "tpot_p99_ms"]


@dataclass(frozen=True)
class Replay:
    command: str
    figures: pd.DataFrame  # a row for each figure; the columns are ours, engine and gap


def _figures(runs: Sequence[pd.DataFrame]) -> dict[str, float]:
    requests = pd.concat(runs)
    found = {"hit_rate": requests.hit_tokens.sum() / requests.input_tokens.sum()}
    for name in ("ttft", "tpot"):
        found |= {f"{name}_p{p}_ms": requests[f"{name}_ms"].quantile(p / 100) for p in (50, 99)}
    return found | {"preemptions": sum(run.attrs["preemptions"] for run in runs)}


def _both_sides(
    fields: Fields, turns: list[Turn], clients: int | None, shift_s: float = 0
) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """The command, our requests and the engine's."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        write_trace(turns, path)
        simulation = dsv41sim.simulate(path, **fields, **{ours.USERS: clients})
        times = ours.Times(simulation, path, clients)
    rng = Random(0)
    times.other_host_s = [time_s + rng.uniform(0, shift_s) for time_s in times.other_host_s]
    requests = simulation.to_frame()
    assert simulation.completed == len(turns)
    assert list(requests.input_tokens) == [turn.input_tokens for turn in turns]
    openings_s = list(requests.arrival_s[:clients]) if clients else None

    fit = dsv41sim.fit(simulation.pools[0])
    question = fit.command, fit.kv_bytes, turns, openings_s, times
    answer = client.ask(fields["engine"], fields["gpu"], "replay.replay", *question)
    assert "refused" not in answer, f"{fit.command}\n{answer['refused']}"
    seen = pd.DataFrame(answer["records"]).assign(input_tokens=requests.input_tokens)
    assert seen.notna().all(axis=None), "the engine left requests unanswered"
    seen["ttft_ms"] = 1e3 * (seen.first_token_s - seen.arrival_s)
    seen["tpot_ms"] = 1e3 * (seen.finish_s - seen.first_token_s) / (requests.output_tokens - 1)
    requests.attrs["preemptions"], seen.attrs["preemptions"] = simulation.preemptions, answer["preemptions"]
    return fit.command, requests, seen


def replay(fields: Fields, runs: Sequence[list[Turn]], clients: int | None, shift_s: float = 0) -> Replay:
    """The figures are over all requests of all runs.

    With `shift_s` the engine runs again, each request up to that much later, to show its gap from itself.
    """
    commands, simulated, seen = zip(*(_both_sides(fields, turns, clients) for turns in runs), strict=True)
    figures = pd.DataFrame({"ours": _figures(simulated), "engine": _figures(seen)})
    figures["gap"] = figures.ours / figures.engine - 1
    if shift_s:
        shifted = _figures([_both_sides(fields, turns, clients, shift_s)[2] for turns in runs])
        figures["own_gap"] = pd.Series(shifted) / figures.engine - 1
    return Replay(commands[0], figures.fillna(0))
