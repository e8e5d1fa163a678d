"""Servers in Dockerfiles, compose files and systemd units."""

import json
import posixpath
import re
import shlex
from dataclasses import replace
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.launch.documents import copies, mapping, sequence, variables, word
from dsv41sim.readers.launch.programs import mount, run_container, run_script
from dsv41sim.readers.launch.server import FoundServer, Place
from dsv41sim.readers.launch.shell.script import Script

_HERE_DOCUMENT = re.compile(r"""(?ims)^(COPY|RUN)\b([^\n]*?)<<-?["']?(\w+)["']?([^\n]*)\n(.*?)(?:^\3$|\Z)""")


def split_words(text: str) -> list[str]:
    """A command as Docker splits it, with no shell."""
    try:
        return shlex.split(re.sub(r"\\\s", " ", re.sub(r"(?m)^[ \t]*#.*", "", text)))
    except ValueError:
        raise InputError("A command in the launch file has no closing quotation mark. Add it.") from None


def _filled(text: str, values: dict[str, str], place: Place) -> str:
    """`text` with `$NAME` and `${NAME:-default}` filled in. Nothing else in it is special, bar `$$`."""
    expander = Script(replace(place, environment=values)).expander
    pattern = r"\$\$|\$[A-Za-z_]\w*|\$\{(?:[^{}]|\{[^{}]*\})*\}"
    return re.sub(pattern, lambda found: "$" if found[0] == "$$" else expander.inside(found[0]), text)


def in_dockerfile(text: str, place: Place) -> list[FoundServer]:
    for _, before, _, after, body in _HERE_DOCUMENT.findall(text):
        for path in (before + after).split()[-1:]:
            place.written[posixpath.basename(path)] = body
    text = re.sub(r"(?m)^[ \t]*(#.*)?\n", "", _HERE_DOCUMENT.sub("", text) + "\n").replace("\\\n", " ")
    arguments: dict[str, str] = {}
    stages: dict[str, tuple[Place, dict[str, list[str]]]] = {}
    stage, start = "", dict[str, list[str]]()
    for instruction, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(.*)", text):
        known = arguments | place.environment
        match instruction.upper():
            case "FROM":
                stages[stage] = place, start
                words = [each for each in _filled(rest, known, place).split() if each[:2] != "--"] or [""]
                fresh = replace(place, image=words[0], environment={}, mounts={})
                place, inherited = stages.get(words[0] or "scratch", (fresh, {}))
                stage, start = words[-1], dict(inherited)
            case "ARG":
                arguments |= variables([_filled(each, known, place) for each in split_words(rest)])
            case "ENV":
                name, _, value = rest.partition(" ")
                pairs = split_words(rest) if "=" in name else [f"{name}={value.strip().strip(chr(34))}"]
                place = place.with_environment(variables([_filled(each, known, place) for each in pairs]))
            case "COPY" | "ADD" if len(paths := [each for each in rest.split() if each[:2] != "--"]) == 2:
                into_folder = paths[1].endswith("/") and "." in posixpath.basename(paths[0])[1:]
                target = paths[1] + posixpath.basename(paths[0]) if into_folder else paths[1]
                place = replace(place, mounts=place.mounts | {target: paths[0]})
            case "ENTRYPOINT" | "CMD":
                start[instruction.upper()] = _exec_form(rest)
    return run_container(start.get("ENTRYPOINT"), start.get("CMD", []), place)


def _exec_form(text: str) -> list[str]:
    if not re.match(r"\[\s*[\"'\]]", text):
        return ["sh", "-c", text]
    try:
        return [word(each) for each in json.loads(text)]
    except ValueError:
        raise InputError(
            "The Dockerfile's CMD or ENTRYPOINT is not a JSON list. Use double quotes, and commas between."
        ) from None


def in_compose(document: dict[str, Any], host: Place) -> list[FoundServer]:
    values = (host.read_variables(".env") if host.read(".env") else {}) | host.environment
    services = mapping(_interpolated(document["services"], values, host))
    servers: dict[str, list[FoundServer]] = {}  # by profile
    for name in services:
        service = _extended(services, name)
        environment: dict[str, str] = {}
        for entry in sequence(service.get("env_file")):
            environment |= host.read_variables(word(mapping(entry).get("path", entry)))
        passed = {key: values[key] for key in map(word, _keys(service.get("environment"))) if key in values}
        mounts: dict[str, str] = {}
        for volume in sequence(service.get("volumes")):
            is_long = isinstance(volume, dict)
            mounts |= mount(f"{volume.get('source')}:{volume.get('target')}" if is_long else word(volume))
        for entry in map(mapping, sequence(service.get("configs"))):
            config = mapping(document, "configs", word(entry.get("source")))
            if "content" in config:
                host.written[word(entry.get("target"))] = _filled(word(config["content"]), values, host)
            mounts[word(entry.get("target", "/config"))] = word(config.get("file"))
        place = replace(
            host,
            name=str(name),
            image=word(service.get("image")),
            environment=environment | passed | variables(service.get("environment")),
            mounts=mounts,
            copies=copies(mapping(service, "deploy").get("replicas", service.get("scale"))),
        ).with_labels(variables(service.get("labels")))
        found = run_container(_words(service.get("entrypoint")), _words(service.get("command")) or [], place)
        if found:
            servers.setdefault(word(service.get("profiles")), []).extend(found)
    are_alternatives = len(servers.keys() - {""}) > 1
    return [
        replace(server, beside_others=False) if profile and are_alternatives else server
        for profile, found in servers.items()
        for server in found
    ]


def _keys(value: Any) -> list[Any]:
    return list(value) if isinstance(value, dict | list) else []


def _extended(services: dict[Any, Any], name: Any) -> dict[str, Any]:
    service = mapping(services, name)
    parent = word(mapping(service, "extends").get("service", service.get("extends")))
    if not parent or parent == name:
        return service
    base = _extended(services, parent)
    environment = variables(base.get("environment")) | variables(service.get("environment"))
    return base | service | {"environment": environment}


def _interpolated(value: Any, values: dict[str, str], place: Place) -> Any:
    if isinstance(value, dict):
        return {key: _interpolated(item, values, place) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolated(item, values, place) for item in value]
    return _filled(value, values, place) if isinstance(value, str) and "$" in value else value


def _words(value: Any) -> list[str] | None:
    if value is None:
        return None
    return split_words(value) if isinstance(value, str) else [word(each) for each in sequence(value)]


def in_unit(text: str, place: Place) -> list[FoundServer]:
    text = re.sub(r"(?m)^[ \t]*[#;].*\n", "", text).replace("\\\n", " ")
    for line in re.findall(r"(?m)^Environment=(.*)", text):
        place = place.with_environment(variables(split_words(line)))
    for path in re.findall(r"(?m)^EnvironmentFile=-?(.*)", text):
        place = place.with_environment(place.read_variables(path.strip()))
    return run_script("\n".join(re.findall(r"(?m)^ExecStart=[-@+!]?(.*)", text)), place)
