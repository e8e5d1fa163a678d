"""What `plan` returns for a trace, and how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dsv41sim.planning import prices
from dsv41sim.report.results.plan import Option, Plan, layout_label
from dsv41sim.report.view import Block, Table, percent
from dsv41sim.simulation.confirm import Confirmation


@dataclass(frozen=True)
class Finalist:
    screened: str  # the option as the trace's means sized it
    outcome: Confirmation


@dataclass(frozen=True)
class TracePlan(Plan):
    """A plan whose options, and their latencies, are those that held in a replay."""

    trace: str
    finalists: list[Finalist]
    notes: list[str]  # on how the trace was read

    def view(self) -> Sequence[Block]:
        rows = [
            [
                finalist.screened,
                _verdict(finalist.outcome),
                percent(finalist.outcome.replay.hit_rate),
                finalist.outcome.replay.ttft_ms.p90,
                finalist.outcome.replay.tpot_ms.p90,
            ]
            for finalist in self.finalists
        ]
        columns = ["Sized on the means", "In the replay", "Hits", "TTFT p90", "TPOT p90"]
        answer, *rest = super().view()
        if clients := self.scenario.concurrency:
            answer = f"{answer}\nThose {clients:,} are clients, who pause as the trace does between requests."
        return [
            answer,
            *rest,
            Table(columns, rows, f"Replays of {self.trace}") if rows else "",
            "\n".join(self.notes),
        ]


def replayed_option(option: Option, outcome: Confirmation) -> Option:
    """The option at the size that was replayed, with the replay's figures."""
    pools = [
        pool.model_copy(update={"n_gpus": n}) for pool, n in zip(option.pools, outcome.n_gpus, strict=True)
    ]
    replay, usd_per_hour = outcome.replay, option.usd_per_hour * sum(outcome.n_gpus) / option.n_gpus
    found = {
        "ttft_ms": replay.ttft_ms.p50,
        "tpot_ms": replay.tpot_ms.p50,
        "output_tok_s": replay.output_tok_s,
    }
    figures: dict[str, Any] = {
        name: value if value > 0 else getattr(option, name) for name, value in found.items()
    }
    ratios = {name: figures[name] / getattr(option, name) for name in figures}
    return replace(
        option,
        label=layout_label(pools),
        pools=pools,
        n_gpus=sum(outcome.n_gpus),
        usd_per_hour=usd_per_hour,
        requests_s=option.requests_s * ratios["output_tok_s"],
        all_in_usd_per_million_output=prices.usd_per_million(usd_per_hour, 1, figures["output_tok_s"]),
        intervals={
            name: (low * ratios[name], high * ratios[name]) for name, (low, high) in option.intervals.items()
        },
        **figures,
    )


def _verdict(outcome: Confirmation) -> str:
    if not outcome.reason:
        return "holds"
    return f"{outcome.reason}; {'holds' if outcome.holds else 'fails even'} on {sum(outcome.n_gpus)} GPUs"
