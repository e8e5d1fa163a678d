"""The two-way table between scenario fields and an engine's own settings.

A setting is named as it is typed: `--max-num-seqs`, a key inside a JSON argument
(`--engram-config.cpu_offload`), or an environment variable. A switch has the value True.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field

from dsv41sim.errors import InputError
from dsv41sim.spec.record import Record

Settings = dict[str, Any]
_SIZES = ("tp", "pp", "dp", "ep", "cp", "draft_tokens", "verified_tokens")  # others are computed from these
_SWITCHES = ("bounded_replay", "prefix_caching")


class Flag(Record):
    """One scenario field as one setting."""

    field: str
    name: str
    aliases: tuple[str, ...] = ()
    values: dict[str | bool, Any] | None = None  # field value -> setting; None: the same value
    needs: dict[str, Any] = Field(default_factory=dict)  # settings that must go with it
    unit: Literal["rank", "replica", "request"] = "rank"  # what the engine counts a limit over
    drafter: str | None = None  # printed only for this kind of drafter
    read_only: bool = False  # another release's spelling: understood, never printed


def write_flags(flags: Iterable[Flag], fields: Mapping[str, Any]) -> Settings:
    """The settings that give `fields`. A value with no setting is the engine's default."""
    settings: Settings = {}
    for flag in flags:
        value = fields.get(flag.field)
        if flag.read_only or value is None or flag.drafter not in (None, fields.get("drafter")):
            continue
        if flag.values is not None:
            if value not in flag.values:
                continue
            value = flag.values[value]
        elif flag.unit == "replica":
            value *= fields.get("dp") or 1
        elif flag.unit == "request":
            value //= 1 + fields.get("draft_tokens", 0)
        settings |= {**flag.needs, flag.name: value}
    return settings


def read_flags(flags: Iterable[Flag], settings: Settings, fields: dict[str, Any]) -> list[str]:
    """Move what the table knows from `settings` into `fields`; return notes on odd values."""
    notes = []
    used = set()
    for flag in flags:
        if flag.name not in settings:
            continue
        value = settings[flag.name]
        if flag.field == "draft_tokens" and flag.drafter not in (None, fields.get("drafter")):
            used |= {flag.name, *flag.needs}  # the engine ignores another drafter's count
            continue
        if flag.values is not None:
            matches = [field for field, known in flag.values.items() if _same(known, value)]
            if not matches and not isinstance(value, bool):
                continue
            if matches:
                fields[flag.field] = matches[0]
        elif flag.field in _SIZES:
            fields[flag.field] = whole_number(flag.name, value, least=int(flag.field != "draft_tokens"))
        elif value is True and flag.field not in _SWITCHES:
            raise InputError(f"{flag.name} is followed by no value. Give it one, or leave it out.")
        elif flag.unit == "rank":
            fields[flag.field] = value
        elif (count := whole_number(flag.name, value, least=-1)) <= 0:
            notes.append(f"{flag.name} {count} is not modelled; the default is used.")
        elif flag.unit == "replica":
            fields[flag.field] = max(1, count // fields.get("dp", 1))
        else:
            fields["graph_requests"] = count  # in tokens once the drafts are known
        used |= {flag.name, *flag.needs}
    for name in used:
        settings.pop(name, None)
    return notes


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an integer, or an InputError that names the setting."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        given = "nothing" if value is True else repr(value)[:40]
        raise InputError(f"{name} needs a whole number from {max(least, 0)} up, but is followed by {given}.")
    return value


def _same(known: Any, value: Any) -> bool:
    spellings = {"1": "true", "0": "false"}  # environment variables spell booleans either way
    first, second = str(known).lower(), str(value).lower()
    return spellings.get(first, first) == spellings.get(second, second)
