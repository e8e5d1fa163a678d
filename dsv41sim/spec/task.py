"""One agent task. Its first prompt, and its output per turn, are the scenario's traffic fields."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import PathLike, read_yaml
from dsv41sim.spec.record import Count, Positive, Record, stored_fields

FORMAT_VERSION = 1
MAX_MEMBERS = 200
DEFAULT_EFFORT = 75
_EFFORT_NAMES = {"low": 50, "high": DEFAULT_EFFORT, "max": 100}  # as the model's prompt encoder has them
# An agent that comes back to a long transcript, with a new request and a screenshot.
DEFAULT_TRAFFIC = {"input_tokens": 211_000, "cached_tokens": 200_000, "output_tokens": 1000, "images": 1}

Seconds = Annotated[float, Field(ge=0, le=1e9)]


def _effort(value: Any) -> Any:
    word = str(value).lower()
    if word.isalpha() and word not in _EFFORT_NAMES:
        raise ValueError(f"{word[:20]!r} is no level. Use 1 to 100, or one of {', '.join(_EFFORT_NAMES)}.")
    return _EFFORT_NAMES.get(word, value)


class Task(Record):
    turns: Annotated[Positive, Field(le=10_000)] = Field(12, description="Model calls")
    tool_tokens: Count = Field(15_000, description="Text that each tool call returns")
    tool_images: Count = Field(0, description="Images that each tool call returns")
    tool_s: Seconds = Field(5, description="Seconds that each tool call takes")
    effort: Annotated[Positive, Field(le=100), BeforeValidator(_effort)] = Field(
        DEFAULT_EFFORT,
        description="Reasoning effort: 1 to 100, low, high or max; output_tokens is that at 75",
    )
    pauses: Count = Field(1, description="Times that the user is away, spread between the turns")
    pause_s: Seconds = Field(1800, description="Seconds of each pause, and of the one before the first turn")
    gpu_ttl_s: Seconds = Field(60, description="Seconds that an idle cache stays on the GPU")
    window_ttl_s: Seconds = Field(300, description="Seconds until its windows are dropped")
    bank_ttl_s: Seconds = Field(72 * 3600, description="Seconds until its banks are dropped")
    transfer_gb_s: float | None = Field(
        None, ge=1e-6, description="Bandwidth from the cache store to a GPU; the GPU's network link if unset"
    )


class Member(Task):
    """One agent of a team. What it leaves unset is the task's."""

    after: Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v or ())] = ()
    input_tokens: Positive | None = None
    cached_tokens: Count | None = None
    output_tokens: Positive | None = None
    images: Count | None = None


class _Team(Record):
    members: dict[str, dict[str, Any] | None]


def load_team(team: PathLike | Mapping[str, Any], task: Task) -> dict[str, Member]:
    """The members of a team file, or of a mapping from names to their fields."""
    origin = "team" if isinstance(team, Mapping) else team
    document = {"members": team} if isinstance(team, Mapping) else read_yaml(team)
    entries = _Team.parse(stored_fields(document, FORMAT_VERSION, origin), origin).members
    if not 1 <= len(entries) <= MAX_MEMBERS:
        raise InputError(f"{origin} has {len(entries):,} members. Give 1 to {MAX_MEMBERS}.")
    members = {
        name: Member.parse(dict(task) | (own or {}), f"{origin}, {name}") for name, own in entries.items()
    }
    for name in {name for member in members.values() for name in member.after} - members.keys():
        raise unknown("team member", name, members)
    try:
        TopologicalSorter({name: member.after for name, member in members.items()}).prepare()
    except CycleError as error:
        raise InputError(
            f"{origin}: {' -> '.join(error.args[1])} wait for each other. Cut the loop."
        ) from None
    return members
