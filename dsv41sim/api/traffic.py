"""From what users pass to the traffic that `cache` and `simulate` play."""

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.readers.traces.files import read_trace
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.simulation.traffic import at_random_times, faster, with_conversations
from dsv41sim.spec.record import parse_count
from dsv41sim.spec.scenario import Scenario

TraceLike = Trace | PathLike | None
Number = int | str | None


def whole(name: str, value: Number, least: int = 1) -> int | None:
    """A count as users write it."""
    try:
        count = None if value is None else parse_count(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if count is not None and count < least:
        raise InputError(f"{name} is {count}. Use at least {least}.")
    return count


def recorded_trace(
    trace: TraceLike,
    block_size: Number = None,
    conversations: Number = None,
    rate_scale: float | None = None,
    requests: Number = None,
    seed: int = 0,
    *,
    time_unit: str | None = None,
    date_order: str | None = None,
) -> Trace | None:
    """The trace, read and scaled."""
    if trace is None:
        if block_size or time_unit or date_order:
            raise InputError("block_size, time_unit and date_order describe a trace. Give one, or drop them.")
        if conversations is not None or rate_scale is not None:
            raise InputError(
                "conversations and rate_scale scale a trace. "
                "For generated traffic, set concurrency, users or request_rate."
            )
        return None
    if requests is not None:
        raise InputError(
            "requests sizes generated traffic. To make a trace smaller or larger, set conversations."
        )
    if not isinstance(trace, Trace):
        trace = read_trace(trace, whole("block_size", block_size), time_unit, date_order)
    if not trace.timed:
        if rate_scale is not None:
            raise InputError(f"{trace.name} has no times to scale. Set request_rate or concurrency instead.")
        trace = at_random_times(trace, seed)
    if count := whole("conversations", conversations):
        trace = with_conversations(trace, count, seed)
    return trace if rate_scale is None else faster(trace, rate_scale)


def require_load(trace: Trace, traffic: Scenario) -> None:
    """Refuse a trace without times, unless `traffic` says how fast to play it."""
    if not (trace.timed or traffic.concurrency or traffic.users or traffic.request_rate):
        raise InputError(
            f"{trace.name} has no times. Give the load to play it at with --request-rate or --concurrency, "
            f"or name its time column time_s or time_ms. {' '.join(trace.notes)}".strip()
        )
