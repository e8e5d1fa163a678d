"""The one place where a scenario's traffic is checked and its defaults are filled in."""

from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import DEFAULT_WORKLOAD, load_workload, with_workload

DEFAULT_CONTEXT = 128 * 1024  # positions, where a figure needs a sequence and none is given
VARIATION = 0.25  # of a mean length, either way, where lengths are varied
REPLAY_WORKLOAD = "coding-agent"
LOAD_FIELDS = ("arrivals", "concurrency", "users", "request_rate")
LENGTH_FIELDS = ("workload", "input_tokens", "cached_tokens", "output_tokens", "images", "lengths")
TRAFFIC_FIELDS = ("input_tokens", "cached_tokens", "output_tokens", "images", "concurrency", "request_rate")


def with_traffic(scenario: Scenario) -> Scenario:
    """Every traffic field set. With none given that is the default workload; else one user, uncached."""
    default = load_workload(DEFAULT_WORKLOAD)
    if scenario.users:
        scenario = _users_in_flight(scenario)
    cached = scenario.cached_tokens or 0
    arrivals = scenario.arrivals or ("poisson" if scenario.request_rate else "closed")
    untouched = not any(getattr(scenario, field) for field in TRAFFIC_FIELDS)
    if arrivals == "poisson" and not scenario.request_rate:
        raise InputError("Poisson arrivals need request_rate. Give it, or use arrivals closed.")
    if arrivals != "poisson" and scenario.request_rate and not scenario.concurrency:
        raise InputError(f"{arrivals} arrivals need concurrency. Give it, or use arrivals poisson.")
    if arrivals == "poisson" and scenario.role not in (None, "both"):
        raise InputError(f"A {scenario.role} pool is timed on one fixed batch. Give concurrency, not a rate.")
    users = scenario.concurrency or (default.concurrency if untouched else 1)
    fields = {
        "input_tokens": scenario.input_tokens or cached + default.input_tokens,
        "cached_tokens": cached,
        "output_tokens": scenario.output_tokens
        or (1 if scenario.role == "prefill" else default.output_tokens),
        "images": scenario.images or 0,
        "arrivals": arrivals,
        "concurrency": None if arrivals == "poisson" else users,
        "request_rate": scenario.request_rate if arrivals == "poisson" else None,
        "lengths": scenario.lengths or ("varied" if scenario.workload or arrivals == "poisson" else "fixed"),
    }
    return scenario.model_copy(update=fields)


def _users_in_flight(scenario: Scenario) -> Scenario:
    """Users who never pause are requests in flight. How many of the others are takes a replay to find."""
    if scenario.workload and load_workload(scenario.workload).tool_s:
        raise InputError(
            f"Users of {scenario.workload} pause between turns, so their load takes a replay. "
            "Use `simulate`, or give concurrency: the requests in flight."
        )
    return scenario.model_copy(update={"concurrency": scenario.users, "users": None})


def generated_traffic(scenario: Scenario) -> Scenario:
    """`with_traffic` for a replay, whose defaults are a coding agent's lengths and a busy server."""
    if not any(getattr(scenario, name) for name in LENGTH_FIELDS):
        scenario = scenario.model_copy(update={"workload": REPLAY_WORKLOAD})
    scenario = with_workload(without(scenario, "role"))
    if users := scenario.users:
        as_clients = with_traffic(scenario.model_copy(update={"users": None, "concurrency": users}))
        return as_clients.model_copy(update={"users": users, "concurrency": None})
    if not (scenario.concurrency or scenario.request_rate):
        scenario = scenario.model_copy(update={"concurrency": load_workload(DEFAULT_WORKLOAD).concurrency})
    return with_traffic(scenario)


def without(scenario: Scenario, *names: str) -> Scenario:
    return scenario.model_copy(update=dict.fromkeys(names))
