"""A server's settings under the names that its engine's table has, and what could not be read."""

import re

from dsv41sim.engines.base import Engine
from dsv41sim.engines.flags import Flag
from dsv41sim.engines.launch import Stated, UnknownValue
from dsv41sim.engines.registry import all_engines
from dsv41sim.errors import InputError, nearest
from dsv41sim.readers.launch.documents import load_documents
from dsv41sim.readers.launch.flags import arguments_of, grouped, store, typed
from dsv41sim.readers.launch.server import FoundServer
from dsv41sim.readers.launch.unknown import MARK, described, is_unknown, name_in
from dsv41sim.spec.scenario import Scenario

TYPO_LIKENESS = 0.9
_SWITCH = re.compile(
    r"--(enable|disable|no|trust|skip|use|enforce|is)-.*|--headless|--async-scheduling|.*-only"
)
_HOLDS_FLAGS = re.compile(r"(?i)@|.*(args|flags?|opts|options|params)")
_OPTIONAL = re.compile(r"(?i)@|.*(extra|additional).*")
# The scenario field that stands for a setting which is not one itself.
_SUPPLIED_BY = {"drafter": "draft_tokens", "verified_tokens": "draft_tokens", "graphs": "max_graph_tokens"}
_SHARED_FIELDS = ("tp", "dp", "ep", "mem_fraction", "max_context", "max_batched_tokens", "max_requests")


def stated_by(server: FoundServer, engine: Engine) -> Stated:
    stated = Stated()
    groups = [[full_name(engine, name), *values] for name, *values in grouped(server.arguments)]
    groups[0] = [word for word in groups[0] if word not in ("serve", "start")]
    for _, path, *_ in [group for group in groups if group[0] == "--config" and group[1:]]:
        groups = _configured(path, server, engine, stated) + groups
    for name, *values in groups:
        values = _without_strays(name, values, engine, stated)
        if name == "--config" or (name in _spellings(engine, "model") and not values):
            continue
        _check_spelling(name, engine, stated, server.is_mapping)
        value = typed(name, values[0], engine.launch.syntax.binary_capitals) if values else True
        if values and name in _spellings(engine, "model"):
            value = values[0]
        elif name in engine.launch.syntax.list_flags and values[1:]:
            value = next(filter(is_unknown, values), None) or [typed(name, each) for each in values]
        store(stated.settings, name, value)
    known = {flag.name for flag in engine.flags}
    for name, text in server.place.environment.items():
        stated.settings[name] = typed(name, text) if name in known else ""
    stated.settings = {
        full_name(engine, name): UnknownValue(value, described(value)) if is_unknown(value) else value
        for name, value in stated.settings.items()
    }
    return stated


def full_name(engine: Engine, name: str) -> str:
    """The table's name for a short flag, an alias, or a prefix that argparse would accept."""
    if not name.startswith("-"):
        return name
    spellings = {each: flag.name for flag in engine.flags for each in (flag.name, *flag.aliases)}
    syntax = engine.launch.syntax
    flag, dot, key = name.partition(".")
    bare = flag.lstrip("-").replace("_", "-")
    # Pasting turns two dashes into one, and one into two.
    flag = next((each for each in (flag, f"-{bare}") if each in spellings or each in syntax.short_flags), "")
    name = (
        syntax.short_flags.get(flag, flag or (f"--{bare}" if len(bare) > 3 else name.partition(".")[0]))
        + dot
        + key
    )
    longer = {full for each, full in spellings.items() if each.startswith(name) and "." not in each}
    is_prefix = len(longer) == 1 and len(name) > 8 and not syntax.knows(name)
    return spellings.get(name) or (longer.pop() if is_prefix else name)


def field_of(name: str, engine: Engine) -> str | None:
    """The scenario field that gives what this setting, or any key inside it, would."""
    flags = [flag for flag in engine.flags if any(f"{each}.".startswith(f"{name}.") for each in _names(flag))]
    fields = (_SUPPLIED_BY.get(flag.field, flag.field) for flag in flags)
    return next((each for each in fields if each in Scenario.model_fields), None)


def _names(flag: Flag) -> tuple[str, ...]:
    return flag.name, *flag.aliases


def _spellings(engine: Engine, wanted: str | None = None) -> list[str]:
    return [each for flag in engine.flags if wanted in (None, flag.field) for each in _names(flag)]


def _configured(path: str, server: FoundServer, engine: Engine, stated: Stated) -> list[list[str]]:
    """The flags of a `--config` file, which those on the command line overrule."""
    text = server.place.read(path)
    if text is None:
        stated.hidden.append(f"the --config file {path[:80]} is not here")
        return []
    documents = load_documents(text, path) or [{}]
    if not isinstance(documents[0], dict):
        raise InputError(f"{path} is not a --config file. Write it as `flag: value` lines.")
    return [[full_name(engine, name), *values] for name, *values in grouped(arguments_of(documents[0]))[1:]]


def _without_strays(name: str, values: list[str], engine: Engine, stated: Stated) -> list[str]:
    """A flag's own values. After them may stand an unset variable, or a flag that has lost its dashes."""
    own: list[str] = []
    is_conditional = bool(values) and values[0].startswith("$(")
    for value in values:
        variable = name_in(value) if MARK.fullmatch(value) else ""
        takes_no_more = (own or _SWITCH.fullmatch(name)) and not is_conditional
        bare = re.sub(r"^\W+|[=\s].*", "", value)
        meant = field_of(full_name(engine, f"--{bare}"), engine) if len(bare) > 1 else None
        if variable and _OPTIONAL.fullmatch(variable):
            stated.optional.append(f"any flag may come from {described(value)}")
        elif variable and (takes_no_more or _HOLDS_FLAGS.fullmatch(variable)):
            stated.hidden.append(f"any flag may come from {described(value)}")
        elif meant and meant != "model" and (takes_no_more or name == "--model") and "/" not in value:
            stated.unread[meant] = f"{bare[:40]} looks like a flag, but does not begin with two dashes"
            break
        else:
            own.append(value)
        for glued in re.findall(r"(?<=\S)--[a-z-]{2,60}$", value):
            if meant := field_of(full_name(engine, glued), engine):
                stated.unread[meant] = f"{glued} has no space before it"
    if len(own) > 1 and (meant := field_of(name, engine)) and not any(map(is_unknown, own)):
        if own[0].startswith("{"):
            raise InputError(f"{name} is not valid JSON. Put it in single quotes, whole.")
        if not re.fullmatch(r"[\\.\u2026\s]*", "".join(own[1:])):
            stated.unread[meant] = f"{name} is followed by {len(own)} words, where it takes one"
    return own


def _check_spelling(name: str, engine: Engine, stated: Stated, is_mapping: bool) -> None:
    """One engine's flags are often handed to the other, which then does not start."""
    flag = name.partition(".")[0]
    own = [each.partition(".")[0] for each in _spellings(engine)]
    if flag in own or engine.launch.syntax.knows(flag) or flag.replace("--no-", "--") in own:
        return
    for other in all_engines():
        wanted = next((each.field for each in other.flags if flag in _names(each)), None)
        if wanted in _SHARED_FIELDS and other.has_server and engine.has_server and not is_mapping:
            raise InputError(
                f"{flag} is a flag of {other.title}, and {engine.title} refuses it. "
                f"Use {_spellings(engine, wanted)[0]}."
            )
        if wanted in _SHARED_FIELDS and is_mapping:
            stated.unread[wanted] = f"{flag[2:]} is not a setting of {engine.title}"
    unnumbered = full_name(engine, flag.rstrip("0123456789"))
    near = unnumbered if unnumbered in own else nearest(flag, own, TYPO_LIKENESS)
    if near and (meant := field_of(near, engine)):
        stated.unread[meant] = f"{flag[:60]} is not a flag of {engine.title}, but is like {near}"
