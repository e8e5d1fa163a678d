"""From what a search found to the figures of `plan`."""

from functools import partial
from math import ceil
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning import prices
from dsv41sim.planning.bills import purchase
from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.demand import HourlyCurve, demand_of
from dsv41sim.planning.fleet_sizes import fleet_sizes
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.headroom import Confirmed, confirmed
from dsv41sim.planning.search import FRONTIER_STEP, Found
from dsv41sim.planning.space import tries_cp
from dsv41sim.report.deploy.commands import start_script
from dsv41sim.report.launch import launch_command
from dsv41sim.report.results.plan import Plan
from dsv41sim.report.results.plan_figures import Option
from dsv41sim.report.results.simulate_summary import summarise
from dsv41sim.report.view import percent
from dsv41sim.spec.purchase import HOURS_PER_MONTH, Terms
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing import trust


def summarise_plan(goal: Goal, found: Found, pools: str, curve: HourlyCurve, terms: Terms) -> Plan:
    options, unproven = ([_option(goal, each) for each in held] for held in (found.options, found.unproven))
    short = found.shortfall
    nearest = _option(goal, short.nearest) if short and short.nearest else None
    best = options[0] if options else nearest
    served = resolve(best.pools[min(1, len(best.pools) - 1)]) if best else None
    limits: dict[str, Any] = {name: value for name, value in vars(goal.limits).items() if name != "keep_hits"}
    scenario = goal.given.model_copy(update=best.load if best else {})
    usd_per_hour = best.usd_per_hour if best else None
    tok_s, bought = prices.answer_tok_s(terms.api_tok_s, goal.limit_ms("tpot")), None
    if found.options and (not goal.seeks_load or curve.source or terms.reserved_price or terms.api_prices):
        candidate = found.options[0].candidate
        sizes = fleet_sizes(goal, candidate, with_smaller=curve.source is not None)
        bought = purchase(candidate, sizes, demand_of(goal, candidate.load, curve, terms), terms)
    return Plan(
        evaluated=found.evaluated,
        replays=found.replays,
        options=options,
        unproven=unproven,
        nearest=nearest,
        binding=short.binding if short else None,
        reason=short.reason if short else "",
        not_searched=_not_searched(goal, pools),
        api=prices.api_bill(served.model, scenario, usd_per_hour, tok_s, goal.pause_s) if served else None,
        purchase=bought,
        nearest_run=trust.nearest_run(served) if served else None,
        limits=limits | {"max_gpus": goal.max_gpus, "pools": pools, "margin": goal.with_margin},
        ranked_by="requests_s" if goal.seeks_load else "usd_per_hour",
        rejected_share=float((goal.lengths > served.scenario.max_context).mean())
        if served
        else goal.rejected_share,
        scenario=scenario,
        trace=None if goal.recorded is None else goal.recorded.name,
        notes=[] if goal.recorded is None else list(goal.recorded.notes),
        script=start_script(list(map(resolve, best.pools)), best.tiers.host_cache_gb)
        if best and options
        else "",
        _slo=goal.limits,
        _replay_frontier=partial(_frontier, goal, options, found.quicker),
    )


def _option(goal: Goal, held: Confirmed) -> Option:
    candidate, share, outcome = held.candidate, held.share, held.outcome
    notes = [f"This is {percent(share)} of the fleet, under as much of the load."] if share < 1 else []
    replay = summarise(held.experiment, held.experiment.cluster(), outcome, goal.limits, [], notes)
    load, output_tok_s = goal.load_fields(candidate.load), replay.output_tok_s / share
    requests_s = output_tok_s / max(float(outcome.trace.output_tokens.mean()), 1)
    if not goal.is_closed:
        requests_s, output_tok_s = candidate.load, candidate.load * (goal.given.output_tokens or 0)
    pools = [_pool(goal, pool.scenario, held, requests_s) for pool in candidate.pools]
    deployments, evidence = [resolve(pool) for pool in pools], candidate.evidence
    figures = {"ttft_ms": replay.ttft_ms.p50, "tpot_ms": replay.tpot_ms.p50, "output_tok_s": output_tok_s}
    intervals = {name: trust.interval(value, evidence.factor(name)) for name, value in figures.items()}
    if not goal.is_closed:  # the rate is given
        intervals["output_tok_s"] = trust.interval(output_tok_s, 1)
    fleet = candidate.fleet()
    price = fleet.usd_per_hour and round(fleet.usd_per_hour, 6)
    return Option(
        label=_label(deployments),
        pools=pools,
        tiers=held.experiment.tiers,
        load=load,
        n_gpus=candidate.n_gpus,
        nodes=fleet.nodes,
        usd_per_hour=price,
        usd_per_month=price and round(price * HOURS_PER_MONTH, 2),
        **figures,
        requests_s=requests_s,
        all_in_usd_per_million_output=price and prices.usd_per_million(price, 1, max(output_tok_s, 1e-9)),
        intervals=intervals,
        evidence=evidence,
        calibration=trust.calibration_note(deployments[0]),
        replay=replay,
        replayed_share=share,
        headroom=held.headroom,
        failover=held.failover,
        commands=[launch_command(deployment, candidate.host_cache_gb) for deployment in deployments],
    )


def _pool(goal: Goal, server: Scenario, held: Confirmed, requests_s: float) -> Scenario:
    """With the load that `estimate` and `fit` need. A pool of one role has its mean batch."""
    outcome, load = held.outcome, goal.load_fields(held.candidate.load)
    in_flight = outcome.in_flight / held.share
    if server.role == "prefill":
        in_flight = min(in_flight, requests_s * outcome.percentiles(outcome.ttft_ms).mean / 1e3)
    if server.role != "both" or "users" in load:
        load = {"concurrency": server.n_gpus if server.role == "vision" else max(1, ceil(in_flight))}
    return server.model_copy(update=load)


def _label(deployments: list[Deployment]) -> str:
    n_gpus = sum(deployment.scenario.n_gpus for deployment in deployments)
    layouts = " + ".join(
        f"{each.replicas} x {each.layout} {each.scenario.role}".removesuffix(" both").replace("one GPU ", "")
        for each in deployments
    )
    first, drafts = deployments[0], max(each.scenario.draft_tokens for each in deployments)
    return f"{n_gpus} x {first.gpu.name}, {first.engine.title}, {layouts}, {drafts or 'no'} drafts"


def _frontier(goal: Goal, options: list[Option], quicker: list[Candidate]) -> list[Option]:
    if goal.seeks_load:
        return []
    replayed = (confirmed(goal, each, in_full=False, with_headroom=False) for each in quicker)
    options = [*options, *(_option(goal, held) for held in replayed if held)]

    def price(option: Option) -> float:
        return option.usd_per_hour or option.n_gpus

    found: list[Option] = []
    for option in sorted(options, key=lambda each: (price(each), each.tpot_ms)):
        if not found or (
            price(option) > price(found[-1]) and option.tpot_ms < FRONTIER_STEP * found[-1].tpot_ms
        ):
            found.append(option)
    return found


def _not_searched(goal: Goal, pools: str) -> list[str]:
    """What the user might try next."""
    given, count = goal.given, "other than" if goal.given.n_gpus else "above"
    lengths = ("workload", "input_tokens", "cached_tokens", "output_tokens", "images", "lengths", "requests")
    not_settings = {
        *lengths,
        "arrivals",
        "concurrency",
        "users",
        "request_rate",
        "model",
        "overrides",
        "n_gpus",
    }
    fixed = [
        name for name in given.set_fields() if name not in {*not_settings, "usd_per_gpu_hour", "calibration"}
    ]
    left_out = {
        f"GPU counts {count} {goal.max_gpus}": True,
        f"other values of {', '.join(fixed)}": fixed,
        "split pools" if pools == "one" else "one pool": pools != "any",
        "split pools beside spare nodes": pools == "any" and given.n_gpus and goal.spare_nodes,
        "pp": not given.pp,
        "cp": not given.cp and not tries_cp(given),
        "other weight and KV formats": not (given.expert_dtype or given.kv_dtype),
        "offloaded weights": given.cpu_offload_gb is None,
        "DeepInfer and patched engines": not given.engine,
        "SSD tiers": goal.replays_cache,
    }
    return [name for name, applies in left_out.items() if applies]
