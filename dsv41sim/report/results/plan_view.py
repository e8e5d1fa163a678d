"""A plan in words: one screen for the terminal, and all of it for a page or a notebook."""

from collections import Counter
from collections.abc import Sequence
from math import inf

import numpy as np

from dsv41sim.memory.resolve import resolve
from dsv41sim.planning.confirm import MAX_REJECTED
from dsv41sim.planning.headroom import Headroom
from dsv41sim.report import purchase
from dsv41sim.report.deploy.commands import abridged, first_commands
from dsv41sim.report.results.plan_figures import Option, PlanFigures
from dsv41sim.report.serving import counted, traffic_text
from dsv41sim.report.view import Block, Code, Table, as_text, number, percent, usd

SCREEN_LINES, SCREEN_COLUMNS = 30, 80
USUAL_OPTIONS = 3  # more were asked for, and are shown whatever room they take
_GIVES_WAY = {
    "ttft": "TTFT",
    "tpot": "TPOT",
    "throughput": "throughput",
    "cache": "the cache",
    "context": "the context",
}


def screen(plan: PlanFigures) -> list[Block]:
    """The fullest form that fits. The other options give way first, and then most of the start script."""
    if not plan.options:
        return details(plan)
    best, *others = plan.options
    lines = [
        f"{_headline(plan)} {_rent_text(best)}",
        _held_text(plan),
        f"{', '.join(f'{name} {number(ms)} ms' for name, ms in _latencies(plan, best).items())}. "
        f"Headroom{' with the spares down' if best.failover else ''}: {headroom_text(best.headroom)}.",
        *_cautions(plan),
        purchase.brief(plan.purchase) if plan.purchase else _api_text(plan),
    ]
    next_best = [f"Next: {_offer(plan, option)}." for option in others]
    compares = len(plan.options) > USUAL_OPTIONS or len({each.nodes[0].gpu for each in plan.options}) > 1
    forms = [
        ["\n".join(filter(None, [*lines, *more])), best.replay.workload_table(), launch]
        for launch in (_launch(plan), _launch(plan, in_brief=True))
        for more in ([next_best] if compares else [next_best, []])
    ]
    heights = [as_text(form, SCREEN_COLUMNS).count("\n") + 1 for form in forms]
    return min(zip(heights, forms, strict=True), key=lambda pair: max(pair[0], SCREEN_LINES))[1]


def details(plan: PlanFigures) -> list[Block]:
    if not plan.options:
        nearest = [_table(plan, [plan.nearest])] if plan.nearest else []
        return [f"No plan. {plan.reason}", *nearest, f"Not searched: {'; '.join(plan.not_searched)}."]
    best = plan.options[0]
    return [
        f"{_headline(plan)}\n{_rent_text(best)}\n{_held_text(plan)}",
        _table(plan, plan.options),
        best.replay.workload_table(),
        *(purchase.summary(plan.purchase) if plan.purchase else [_api_text(plan)]),
        _launch(plan),
        "\n".join(_cautions(plan)),
    ]


def headroom_text(headroom: Headroom | None) -> str:
    if headroom is None:
        return "-"
    if headroom.gives_way is None:
        return f"over {headroom.more_load:+.0%}"
    return f"{headroom.more_load:+.0%}, then {_GIVES_WAY[headroom.gives_way]}"


def _headline(plan: PlanFigures) -> str:
    best, bill = plan.options[0], ""
    if best.usd_per_hour is not None:
        bill = f", at {usd(best.usd_per_hour)}/hour (${best.usd_per_month:,.0f} a month)"
    if bill and plan.purchase and plan.purchase.terms.reserved_price:
        bill += " on demand"
    if plan.ranked_by == "requests_s":
        return f"Most load: {number(best.requests_s)} requests/s on {best.label}{bill}."
    peak = " for the peak" if plan.purchase and plan.purchase.curve else ""
    return f"{'Cheapest' if bill else 'Fewest GPUs'}{peak}: {best.label}{bill}."


def _rent_text(option: Option) -> str:
    sizes = sorted(Counter(node.gpus for node in option.nodes).items(), reverse=True)
    machines = " and ".join(f"{counted(count, 'machine')} of {counted(gpus, 'GPU')}" for gpus, count in sizes)
    idle = sum(node.gpus for node in option.nodes) - option.n_gpus
    ram_gb = max(node.needed_host_gb for node in option.nodes)
    text = f"It takes {machines}, with {'up to ' if len(sizes) > 1 else ''}{ram_gb:,.0f} GiB of host RAM"
    text += " each." if len(option.nodes) > 1 else "."
    if idle and option.usd_per_hour is not None:
        text += f" That includes {counted(idle, 'idle GPU')}; gpus_per_node can rent smaller machines."
    return text


def _held_text(plan: PlanFigures) -> str:
    scenario, replay = plan.scenario, plan.options[0].replay
    traffic = traffic_text(
        scenario.model_copy(update={"concurrency": scenario.concurrency or scenario.users})
    )
    if scenario.users:
        traffic = traffic.replace("at once", "users", 1)
    margin = ", with a margin for error" if plan.limits["margin"] else ""
    warm_up = f" after {number(replay.warm_up_s)} s of warm-up" if replay.warm_up_s else ""
    return (
        f"For {f'{plan.trace}: ' if plan.trace else ''}{traffic}. In a replay{warm_up} it "
        f"{f'held {plan._slo}' if plan._slo.limited else 'kept up'}{margin}."
    )


def _cautions(plan: PlanFigures) -> list[str]:
    """What a buyer must know, however little room there is."""
    best, found = plan.options[0], []
    if best.failover:
        found.append(purchase.failover_text(best.failover))
    if plan.rejected_share > MAX_REJECTED:
        found.append(
            f"It rejects {percent(plan.rejected_share)} of the requests, as longer than max_context."
        )
    for node in [each for each in best.nodes if each.needed_host_gb > (each.host_gb or inf)][:1]:
        needs = f"needs {node.needed_host_gb:,.0f} GiB of host RAM, and a usual one has {node.host_gb:,.0f}"
        found.append(f"Warning: a machine {needs}. Give host_gb to plan for yours.")
    found.append(f"Evidence: {best.evidence.level}; {best.evidence.why}.")
    better = "More" if plan.ranked_by == "requests_s" else "Cheaper"
    found += [f"{better}, but a guess: {_offer(plan, guess)}." for guess in plan.unproven[:1]]
    return [*found, *filter(None, dict.fromkeys(option.calibration for option in plan.options)), *plan.notes]


def _offer(plan: PlanFigures, option: Option) -> str:
    label = option.label if any(option is each for each in plan.unproven) else _label(option)
    if plan.ranked_by == "requests_s":
        return f"{number(option.requests_s)} requests/s on {label}"
    return f"{label}, at {usd(option.usd_per_hour)}/hour" if option.usd_per_hour else label


def _label(option: Option) -> str:
    return option.label + (" (a guess)" if option.evidence.level == "guess" else "")


def _api_text(plan: PlanFigures) -> str:
    if plan.api is None:
        return ""
    price = f"{usd(plan.api.usd_per_hour)}/hour (prices of {plan.api.price_date})"
    return f"DeepSeek's API would charge {price} for as much."


def _launch(plan: PlanFigures, in_brief: bool = False) -> Block:
    if plan.files:
        return f"Wrote {' and '.join(plan.files)}."
    best = plan.options[0]
    if in_brief:
        return Code(first_commands(list(map(resolve, best.pools)), best.tiers.host_cache_gb))
    return Code(abridged(plan.script))


def _latencies(plan: PlanFigures, option: Option) -> dict[str, float]:
    """Each at the percentile of its limit."""
    slo, outcome, found = plan._slo, option.replay._outcome, {}
    for name, own in (("TTFT", slo.ttft_percentile), ("TPOT", slo.tpot_percentile)):
        percentile, values = (
            own or 100 * slo.min_share,
            getattr(outcome, f"{name.lower()}_ms")[outcome.measured],
        )
        known = values[~np.isnan(values)]
        found[f"{name} p{percentile:g}"] = float(np.percentile(known, percentile)) if len(known) else np.nan
    return found


def _table(plan: PlanFigures, options: Sequence[Option]) -> Table:
    by_load = plan.ranked_by == "requests_s"
    rows = [
        [
            option.requests_s if by_load else usd(option.usd_per_hour) if option.usd_per_hour else "-",
            _label(option),
            *_latencies(plan, option).values(),
            headroom_text(option.headroom),
        ]
        for option in options
    ]
    latencies = [f"{name} ms" for name in _latencies(plan, options[0])]
    return Table(["Requests/s" if by_load else "Per hour", "Deployment", *latencies, "Headroom"], rows)
