"""A search with spare nodes: size the fleet that must remain, add the spares, and replay their failure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from dsv41sim.errors import InputError
from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.headroom import Confirmed, confirmed
from dsv41sim.planning.no_plan import Shortfall
from dsv41sim.planning.search import Found
from dsv41sim.planning.spares import failover, on_best_machines, with_spare_replicas
from dsv41sim.progress import tracked
from dsv41sim.spec.gpu import gpu_names, load_gpu

# Where the rush after a failure breaks the limits, these are tried: more machines, or else less load.
MORE_MACHINES = (1, 2, 4)
LOAD_SHARES = (1, 0.9, 0.8, 0.65, 0.5)


def search_with_spares(
    goal: Goal, gpus: Sequence[str], splits: list[bool], search: Callable[[Goal, list[bool]], Found]
) -> Found:
    """`search`'s options with their spares, in order again. Those that the failure breaks are left out."""
    if not goal.spare_nodes:
        return search(goal, splits)
    working, splits = _without_spares(goal, gpus, splits)
    found, count = search(working, splits), "n_gpus" if goal.given.n_gpus else "max_gpus"
    if short := found.shortfall:
        return replace(found, shortfall=replace(short, reason=f"{short.reason} Spare nodes come on top."))
    held = found.options
    if len(splits) > 1 and all(each.candidate.decoding is not each.candidate.pools[0] for each in held):
        held = [*held, *search(working, [False]).options[:1]]  # one pool may bear the failure better

    def cost(each: Confirmed) -> float:
        fleet = each.candidate.fleet()
        return -each.candidate.load if goal.seeks_load else fleet.usd_per_hour or fleet.billed_gpus

    def spared(chosen: list[Confirmed]) -> list[Confirmed]:
        each_held = tracked(chosen, "Failing nodes", len(chosen))
        return sorted(filter(None, (_spared(goal, each, each is held[0]) for each in each_held)), key=cost)

    if not (options := spared(held)[: len(found.options)]):
        reason = (
            f"{held[0].candidate.n_gpus} GPUs hold this load, but within {goal.max_gpus} no option held it "
            f"through the loss of spare_nodes {goal.spare_nodes}. Raise {count}."
        )
        return replace(found, options=[], unproven=[], shortfall=Shortfall(count, reason, held[0]))
    guesses = [each for each in spared(found.unproven) if cost(each) < cost(options[0])]
    return replace(found, options=options, unproven=guesses)


def _without_spares(goal: Goal, gpus: Sequence[str], splits: list[bool]) -> tuple[Goal, list[bool]]:
    """What to search. Where `n_gpus` is given, the spares are among them, and each pool needs its own."""
    given = goal.given
    if given.requests or given.arrivals == "burst":
        raise InputError("Spare nodes are planned for a lasting load. Leave out requests and burst arrivals.")
    if not given.n_gpus:
        return goal, splits
    node_gpus = given.gpus_per_node or max(load_gpu(name).node_gpus for name in gpus or gpu_names())
    left = given.n_gpus - goal.spare_nodes * node_gpus * (2 if splits[0] else 1)
    if left < 1:
        raise InputError(
            f"spare_nodes {goal.spare_nodes} leaves none of {given.n_gpus} GPUs, at {node_gpus} a node. "
            "Raise n_gpus, or give a smaller gpus_per_node."
        )
    return replace(goal, given=given.model_copy(update={"n_gpus": left}), max_gpus=left), splits[:1]


def _spared(goal: Goal, working: Confirmed, in_full: bool) -> Confirmed | None:
    """Its headroom stays that of the working fleet, so it is there with the nodes down."""
    for candidate in _candidates(goal, working.candidate):
        if candidate.n_gpus > goal.max_gpus:
            break
        failed = failover(goal, candidate, goal.spare_nodes)
        if failed.holds and (whole := confirmed(goal, candidate, in_full, with_headroom=False)):
            room = working.headroom
            room = room and replace(room, more_load=round(room.load / candidate.load - 1, 4))
            return replace(whole, headroom=room, failover=failed)
    return None


def _candidates(goal: Goal, working: Candidate) -> Iterator[Candidate]:
    if not goal.given.n_gpus:
        yield (least := on_best_machines(working, goal.spare_nodes))
        # Lost prefixes are computed again, so it is the pool that prefills that needs more.
        front, *rest = least.pools
        (on_a_machine, *_) = least.fleet().lost_replicas(1)
        for more in MORE_MACHINES:
            yield replace(least, pools=(front._replace(replicas=front.replicas + more * on_a_machine), *rest))
        return
    whole = with_spare_replicas(working, [pool.replicas for pool in working.pools], goal.spare_nodes)
    for share in LOAD_SHARES if goal.seeks_load else (1,):
        load = working.load if share == 1 else float(f"{share * working.load:.3g}")
        yield replace(whole, load=load, sessions=share * working.sessions)
