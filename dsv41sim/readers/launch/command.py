"""What `--command` reads: the pools of a launch line or file, and the one that is asked about."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dsv41sim.engines.base import Engine
from dsv41sim.engines.registry import all_engines, load_engine
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.config import load_model
from dsv41sim.readers.launch.find import find_servers
from dsv41sim.readers.launch.flags import grouped
from dsv41sim.readers.launch.interpret import Reading, complete, interpret, with_replicas
from dsv41sim.readers.launch.releases import accepting_release, dated_settings, image_release, pinned_releases
from dsv41sim.readers.launch.server import MAX_FILE_CHARACTERS, FoundServer, Place
from dsv41sim.readers.launch.settings import field_of, full_name, stated_by
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.scenario import DEFAULT_MODEL, Scenario

REMARK = "# no flag sets this, so use a checkpoint or patch that does:"
MAX_SERVERS = 256
_RANK_FLAGS = ("--node-rank", "--data-parallel-start-rank", "--data-parallel-rank")
# Dynamo's own flags, which it does not hand to the engine.
_ROLE_SWITCHES = {"--is-prefill-worker": "prefill", "--is-decode-worker": "decode"}
_ROLES = ("prefill", "decode")
# Its front end's conditional disaggregation, as a flag or a variable. Dynamo 1.6.1 has this default.
_CONDITIONAL = re.compile(r"(?<!no-)router-conditional-disagg|DYN_ROUTER_CONDITIONAL_DISAGG\w*")
_PLAINLY_ON = re.compile(r"--router-conditional-disagg(?![\w-])")
DYNAMO_LOCAL_PREFILL_TOKENS = 2048


@dataclass(frozen=True)
class Pool:
    """Servers with the same settings."""

    names: list[str]
    reading: Reading

    @property
    def role(self) -> str:
        return str(self.reading.fields.get("role", "both"))


def parse_command(command: PathLike, given: Mapping[str, Any] = {}, server: object = None) -> Reading:
    """The scenario fields of a launch line, a file's text or a file. `given` has those set beside it."""
    pools = _pools(command, given, server)
    if len(pools) > 1 and "role" in given:
        pools = [pool for pool in pools if pool.role == str(given["role"]).lower()] or pools
    if len(pools) > 1:
        together = " `simulate` takes the pools together." if _is_split(pools) else ""
        raise InputError(
            f"The launch file has {len(pools)} different servers ({_listed(pools)}). "
            f"Choose one with --server, by number, name or role.{together}"
        )
    return complete(pools[0].reading)


def parse_pools(command: PathLike, given: Mapping[str, Any] = {}) -> list[Reading]:
    """The pools of a file that splits prefill from decode; none for any other."""
    pools = _pools(command, given, None)
    return [complete(pool.reading) for pool in pools] if _is_split(pools) else []


def local_prefill_tokens(command: PathLike) -> int:
    """The new tokens below which the file's Dynamo front end lets a prompt skip the prefill pool."""
    text = re.sub(r"(?m)(^|\s)#.*", "", _text(command)[0])
    plain = len(_PLAINLY_ON.findall(text))
    if len(_CONDITIONAL.findall(text)) > plain:
        raise InputError(
            "The launch file has settings of Dynamo's conditional disaggregation, which are not read. Give "
            f"--local-prefill-tokens its eff_isl_threshold ({DYNAMO_LOCAL_PREFILL_TOKENS} by default), "
            "or 0 if it is off."
        )
    return DYNAMO_LOCAL_PREFILL_TOKENS if plain else 0


def _is_split(pools: list[Pool]) -> bool:
    return sorted(pool.role for pool in pools if pool.role != "vision") == sorted(_ROLES)


def _listed(pools: list[Pool]) -> str:
    return "; ".join(f"{number}: {_described(pool)}" for number, pool in enumerate(pools[:12], 1))


def _described(pool: Pool) -> str:
    fields = pool.reading.fields
    sizes = [f"{name} {fields[name]}" for name in ("tp", "dp", "pp") if fields.get(name, 1) > 1]
    return ", ".join([pool.names[0][:40], *({pool.role} - {"both", pool.names[0]}), *sizes])


def _pools(command: PathLike, given: Mapping[str, Any], wanted: object) -> list[Pool]:
    text, folder = _text(command)
    servers = find_servers(text, Place(folder))
    if not servers:
        programs = " or ".join(f"`{each.launch.syntax.program}`" for each in _serving_engines())
        raise InputError(
            f"The command starts no engine that is known here. Give the line or file with {programs}, "
            "or with an engine's image."
        )
    if len(servers) > MAX_SERVERS:
        raise InputError(f"The launch file starts over {MAX_SERVERS} servers. Give one server's command.")
    servers = [
        server for server in servers if not (_joins_another(server) or _only_embeds(server))
    ] or servers
    remark = text.replace("\n# ", " ").partition(REMARK[2:])[2].partition("\n")[0]
    remarked = dict(re.findall(r"\b(\w{1,30})=(\w+)", remark))
    pinned = pinned_releases(text)
    overruled = given if wanted is None else {}  # servers keep their numbers, whatever is set beside them
    members: list[tuple[Reading, list[FoundServer]]] = []
    for server, role in zip(servers, _roles(servers), strict=True):
        try:
            reading = _read(server, role, given, remarked, pinned)
        except InputError as error:
            reading = Reading({"role": role or "both"}, [], refusal=str(error))
        same = (
            found for other, found in members if _settles(other, overruled) == _settles(reading, overruled)
        )
        if (alike := next(same, None)) is None:
            members.append((reading, [server]))
        else:
            alike.append(server)
    pools = [_pool(reading, alike, given) for reading, alike in members]
    return pools if wanted is None else _named(pools, str(wanted).strip().lower())


def _text(command: PathLike) -> tuple[str, str]:
    """The text, and the folder that the files which it names lie in."""
    text = os.fspath(command) if isinstance(command, os.PathLike) else str(command)
    is_file = os.path.isfile(os.path.expanduser(text.replace("\0", " ")))
    if is_file or isinstance(command, os.PathLike) or (len(text.split()) == 1 and set(text) & set("./")):
        return read_text(text, MAX_FILE_CHARACTERS), os.path.dirname(os.path.expanduser(text)) or "."
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"The launch text is longer than {MAX_FILE_CHARACTERS:,} characters. Trim it.")
    return text.encode(errors="replace").decode(), "."


def _flags(server: FoundServer) -> dict[str, str]:
    return {name.replace("_", "-"): "".join(values[:1]) for name, *values in grouped(server.arguments)}


def _joins_another(server: FoundServer) -> bool:
    """Whether this is a later node or rank of a server that spans several."""
    flags = _flags(server)
    return "--headless" in flags or any(
        re.fullmatch(r"[1-9]\d*", flags.get(each, "")) for each in _RANK_FLAGS
    )


def _only_embeds(server: FoundServer) -> bool:
    """An embedding or ranking server often stands beside the one that generates."""
    flags = _flags(server)
    return "--is-embedding" in flags or flags.get("--runner", flags.get("--task")) in (
        "pooling",
        "embed",
        "score",
    )


def _roles(servers: list[FoundServer]) -> list[str | None]:
    """Roles that Dynamo's flags or the servers' names give. A lone `decode` service serves everything."""
    roles: list[str | None] = []
    for server in servers:
        flags = _flags(server)
        said = [role for switch, role in _ROLE_SWITCHES.items() if switch in flags]
        said += [role for role in _ROLES if role == flags.get("--disaggregation-mode")]
        said += [role for role in _ROLES if role in server.place.name.lower() and len(servers) > 1]
        roles.append(next(iter(said), None))
    if "prefill" not in roles:
        return [None] * len(servers)
    return [role or "decode" for role in roles] if "decode" not in roles else roles


def _read(
    server: FoundServer,
    role: str | None,
    given: Mapping[str, Any],
    remarked: dict[str, str],
    pinned: dict[str, str],
) -> Reading:
    engine = load_engine(server.engine or _engine_name(server, given))
    stated, place = stated_by(server, engine), server.place
    stated.role = role
    fields: dict[str, Any] = {"role": role} if role else {}
    fields |= place.planned
    if place.gpu:
        try:
            fields["gpu"] = load_gpu(re.sub(r"(?i)\.ya?ml$", "", place.gpu)).name
        except InputError:
            stated.unread["gpu"] = f"the node's GPU, {place.gpu[:60]}, is no preset's name"
    # A release that is asked for, or that of another engine, leaves the file's own aside.
    is_asked_engine = str(given.get("engine", engine.name)).strip().lower() == engine.name
    release = None
    if is_asked_engine and "engine_version" in given:
        release = Scenario.parse_field("engine_version", given["engine_version"])
    elif is_asked_engine:
        release = pinned.get(engine.name) or image_release(place.image, engine, stated)
    dated = dated_settings(engine, stated) if is_asked_engine else {}
    reading = interpret(engine, stated, place, given)
    notes = [*server.notes, *reading.notes]
    is_stock = given.get("model", reading.fields.get("model", DEFAULT_MODEL)) == DEFAULT_MODEL
    architecture = load_model(DEFAULT_MODEL).architecture if is_stock and dated else ""
    release = accepting_release(engine, dated, release, architecture, notes) or release
    if release:
        fields["engine_version"] = release
    if engine.has_server and is_asked_engine:
        fields["moe_backend"] = "auto"  # unless a flag names one; none is chosen on the user's behalf
    if is_asked_engine and any(flag.field == "rust_frontend" for flag in engine.flags):
        fields["rust_frontend"] = False  # unless its variable is set
    return replace(reading, fields=fields | reading.fields | remarked, notes=notes)


def _engine_name(server: FoundServer, given: Mapping[str, Any]) -> str:
    if "engine" in given:
        return str(Scenario.parse({"engine": given["engine"]}).engine)
    if server.is_mapping:
        engines = _serving_engines()
        flags = _flags(server)
        known = [sum(bool(field_of(full_name(each, flag), each)) for flag in flags) for each in engines]
        if known.count(max(known)) == 1:
            return engines[known.index(max(known))].name
    subject = f"The image {server.place.image[:80]}" if server.place.image else "The command"
    options = " or ".join(f"--engine {each.name}" for each in _serving_engines())
    raise InputError(f"{subject} names no engine that is known here. Give {options}.")


def _serving_engines() -> list[Engine]:
    return [engine for engine in all_engines() if engine.has_server]


def _settles(reading: Reading, given: Mapping[str, Any]) -> object:
    """What a server's reading decides. Servers that agree in it are replicas of one pool."""
    own = {name: value for name, value in reading.fields.items() if name not in given or name == "role"}
    return own, set(reading.unread), reading.replicas, reading.refusal


def _pool(reading: Reading, servers: list[FoundServer], given: Mapping[str, Any]) -> Pool:
    names = [each.place.name or "server" for each in servers]
    if reading.refusal:
        return Pool(names, reading)
    # A loop that starts the very same command again is a sweep, and adds no replica.
    distinct = {
        repr((each.typed, each.arguments, each.place.environment, each.place.name)): each for each in servers
    }
    beside = [each.place for each in distinct.values() if each.beside_others]
    places = beside + [each.place for each in distinct.values() if not each.beside_others][:1]
    # Pods that all say that they are the first node each lead a replica.
    pods = 1 if _flags(servers[0]).get("--node-rank") == "0" else reading.nodes
    count = sum(max(1, place.copies // (pods if place.copies_are_pods else 1)) for place in places)
    unread = dict(reading.unread)
    if any(place.copies < 0 for place in places) and "n_gpus" not in given:
        unread["n_gpus"] = "the number of replicas is not stated"
    fields = with_replicas(reading.fields, count * reading.replicas)
    return Pool(names, replace(reading, fields=fields, unread=unread))


def _named(pools: list[Pool], wanted: str) -> list[Pool]:
    for number, pool in enumerate(pools, 1):
        if wanted == str(number) or wanted in map(str.lower, pool.names):
            return [pool]
    found = [pool for pool in pools if wanted == pool.role or wanted in " ".join(pool.names).lower().split()]
    if not found:
        raise InputError(f"The file has no server {wanted[:40]!r}. Give --server one of: {_listed(pools)}.")
    return found
