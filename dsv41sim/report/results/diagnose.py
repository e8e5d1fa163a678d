"""The result of `diagnose`, and its view."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.startup import describe
from dsv41sim.planning.diagnosis.changes import Trial
from dsv41sim.planning.diagnosis.diagnosis import Diagnosis
from dsv41sim.planning.diagnosis.findings import Finding
from dsv41sim.planning.diagnosis.observed import Comparison
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.launch import launch_command
from dsv41sim.report.memory import setup
from dsv41sim.report.result import Result
from dsv41sim.report.serving import METRIC_LABELS, traffic_text
from dsv41sim.report.view import Block, Code, Table, number, percent
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing import trust

SHOWN = 3  # findings, changes and notes on the screen; the result holds them all
_LABELS = METRIC_LABELS | {
    "ttft_mean_ms": "Mean TTFT ms",
    "tpot_mean_ms": "Mean TPOT ms",
    "front_end_ms": "Front end ms",
    "accept_length": "Tokens per step",
    "hit_rate": "Prefix hits",
    "logged_kv_tokens": "KV tokens",
}
_SHOWN_IF_WORSE = ("front_end_ms", "logged_kv_tokens")
_CAUSES = {"kv pool": "the KV pool", "request cap": "the request cap", "host": "the host"}


@dataclass(frozen=True)
class Change:
    """A change of fields, taken alone, and what is predicted after it."""

    changes: dict[str, Any]
    cause: str  # that it relieves
    gain: float | None  # in latency or throughput: 0.5 is 1.5 times as fast. None if it starts the server
    ttft_mean_ms: float | None
    tpot_mean_ms: float | None
    output_tok_s: float | None
    cost: str
    command: str
    router_command: str | None  # to run in front, where the change needs a router


@dataclass(frozen=True)
class DiagnoseResult(Result):
    healthy: bool  # there are no findings
    as_expected: bool | None  # its speed is what its settings should give; None if speed was not judged
    findings: list[Finding]  # the costliest first
    changes: list[Change]  # the largest gain first
    comparisons: list[Comparison]
    evidence: trust.Evidence
    notes: list[str]
    scenario: Scenario
    _deployment: Deployment
    _now: dict[str, float]
    _traffic: str

    @property
    def ok(self) -> bool:
        return self.healthy

    def view(self) -> Sequence[Block]:
        found = [f"- {each.cause}: {each.text}" for each in self.findings]
        blocks: list[Block] = [
            "\n".join([self._verdict(), f"{setup(self._deployment)}: {self._traffic}."]),
            "\n".join(found[:SHOWN]),
        ]
        if self.comparisons:
            blocks.append(self._comparison_table())
        if self.changes:
            first = self.changes[0]
            blocks += [
                self._change_table(),
                Code("\n".join(filter(None, [first.command, first.router_command]))),
            ]
        notes = [f"Note: {note}" for note in self.notes[:SHOWN]]
        if any(len(listed) > SHOWN for listed in (self.findings, self.changes, self.notes)):
            notes.append("--json has the other findings, changes and notes.")
        return [*blocks, "\n".join(notes)]

    def charts(self) -> Sequence[Chart]:
        gains = {describe(each.changes): round(100 * each.gain) for each in self.changes if each.gain}
        return [Bars("Changes, each taken alone", "Predicted gain (%)", gains)] if gains else []

    def records(self) -> Sequence[Any]:
        return self.changes

    def _verdict(self) -> str:
        if self.healthy and self.as_expected:
            return "Healthy: it performs as it should, and nothing binds."
        if self.healthy:
            return "Nothing binds at this load. Its speed was not judged."
        first = self.findings[0]
        if first.speedup is None:
            return "It does not start."
        if first.cause == "unexplained":
            return "Slower than it should be, and nothing here explains why."
        cause = _CAUSES.get(first.cause, first.cause)
        return f"Held back by {cause}: without that, {first.speedup:,.1f} times as fast."

    def _comparison_table(self) -> Table:
        source, rows = self.comparisons[0].source, []
        for each in self.comparisons:
            if each.source != source or (each.metric in _SHOWN_IF_WORSE and each.shortfall == 1):
                continue
            values = (each.measured, each.expected, each.low, each.high)
            shown = percent if each.metric == "hit_rate" else number
            measured, expected, low, high = ("-" if value is None else shown(value) for value in values)
            normal = "-" if each.expected is None else f"{low} to {high}"
            verdict = "worse" if each.shortfall > 1 else ""
            rows.append([_LABELS.get(each.metric, each.metric), measured, expected, normal, verdict])
        return Table(
            ["", "Measured", "Expected", "Normal range", ""], rows, "" if source == "metrics" else source
        )

    def _change_table(self) -> Table:
        changes = self.changes[:SHOWN]
        if not self._now:
            return Table(
                ["Each of these starts it", "Cost"], [[describe(c.changes), c.cost] for c in changes]
            )
        rows: list[list[Any]] = [["as it is", "1.00x", *self._now.values(), ""]]
        rows += [
            [
                describe(c.changes),
                f"{1 + (c.gain or 0):,.2f}x",
                c.ttft_mean_ms,
                c.tpot_mean_ms,
                c.output_tok_s,
                c.cost,
            ]
            for c in changes
        ]
        return Table(["Predicted", "Speed", "TTFT ms", "TPOT ms", "Tokens/s", "Cost"], rows)


def diagnose_result(found: Diagnosis) -> DiagnoseResult:
    case = found.case
    times = [each for each in found.comparisons if each.expected and each.metric.endswith(("_ms", "_s"))]
    traffic = case.scenario.model_copy(update={"cached_tokens": round(case.hit_tokens)})
    text = traffic_text(traffic)
    return DiagnoseResult(
        healthy=not found.findings,
        as_expected=all(each.shortfall == 1 for each in times) if times else None,
        findings=found.findings,
        changes=[_change(trial) for trial in found.trials],
        comparisons=found.comparisons,
        evidence=trust.evidence(case.deployment),
        notes=list(dict.fromkeys(found.notes)),
        scenario=traffic,
        _deployment=case.deployment,
        _now=_predicted(case.figures) if case.memory.fits else {},
        _traffic=text.replace("at once", "users", 1) if case.pause_s else text,
    )


def _predicted(figures: dict[str, float]) -> dict[str, Any]:
    return {name: figures.get(name) for name in ("ttft_mean_ms", "tpot_mean_ms", "output_tok_s")}


def _change(trial: Trial) -> Change:
    deployment, timed = trial.case.deployment, isfinite(trial.speedup)
    router = deployment.engine.scheduling(deployment).router
    routers = {"router": router.command, "n_gpus": router.replica_command} if timed else {}
    return Change(
        changes=trial.changes,
        cause=trial.cause,
        gain=trial.speedup - 1 if timed else None,
        **_predicted(trial.case.figures if timed else {}),
        cost=trial.cost,
        command=launch_command(deployment),
        router_command=next((routers[field] for field in trial.changes if field in routers), None),
    )
