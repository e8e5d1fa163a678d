"""Servers in Kubernetes manifests, Dynamo and llm-d resources, Helm values and mappings of flags.

These nest a container or its flags at many depths, so one walk carries down what the levels above say.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dsv41sim.readers.launch.docker import split_words
from dsv41sim.readers.launch.documents import copies, mapping, sequence, variables, word
from dsv41sim.readers.launch.flags import arguments_of, flag_name
from dsv41sim.readers.launch.machines import with_node
from dsv41sim.readers.launch.programs import (
    engine_of_image,
    has_settings,
    run_container,
    run_script,
    setting_names,
)
from dsv41sim.readers.launch.server import FoundServer, Place
from dsv41sim.readers.launch.unknown import UNSEEN, unknowable
from dsv41sim.spec.presets import engine_names

_DATA_KINDS = ("ConfigMap", "Secret")
_SKIPPED = ("metadata", "status", "initContainers", "lifecycle", "resources", "parallelism", "benchmark")
_MODEL_KEYS = (
    "modelURL",
    "modelArtifacts",
    "model",
    "model_id",
    "model_path",
    "modelName",
    "model_loading_config",
)
_EXTRA = re.compile(r"--(extra|additional)-(args|flags|arguments)")
_ROLE = re.compile(r"(?i)prefill|decode")


@dataclass(frozen=True)
class Context:
    """What the levels above a container say of it."""

    place: Place
    data: dict[str, dict[str, str]]  # of the file's ConfigMaps, by name
    engine: str | None = None
    model: str = ""
    layout: tuple[str, ...] = ()  # flags that a chart or an operator adds
    counts: tuple[tuple[str, Any], ...] = ()  # `prefill_workers` and the like


def in_manifests(documents: list[Any], place: Place) -> list[FoundServer]:
    items = [item for each in documents for item in sequence(mapping(each).get("items", each))]
    data = {
        word(mapping(item, "metadata").get("name")): variables(mapping(item, "data"))
        for item in items
        if mapping(item).get("kind") == "ConfigMap"
    }
    for entries in data.values():
        place.written.update(entries)
    return [
        server
        for item in items
        if mapping(item).get("kind") not in _DATA_KINDS
        for server in _walk(item, Context(place, data))
    ]


def _walk(node: Any, context: Context) -> Iterator[FoundServer]:
    context.place.budget.spend()
    if isinstance(node, list):
        for item in node:
            yield from _walk(item, context)
    if not isinstance(node, dict) or False in (node.get("create"), node.get("enabled")):
        return
    context = _entered(node, context)
    if found := _container(node, context) or _flag_map(node, context):
        yield from found
        return
    for key, value in node.items():
        # A LeaderWorkerSet's workers join its leader's server.
        if (
            key in _SKIPPED
            or str(key).endswith("Probe")
            or (key == "workerTemplate" and _leads(node, context))
        ):
            continue
        if isinstance(value, dict | list):
            yield from _walk(value, _under(str(key), node, context))
        elif key in ("run", "script", "cmd") and isinstance(value, str):
            yield from run_script(value, context.place)


def _leads(node: dict[str, Any], context: Context) -> bool:
    return any(_walk(node.get("leaderTemplate"), context))


def _under(key: str, parent: dict[str, Any], context: Context) -> Context:
    """A key may name a service, a pool or an engine."""
    place = context.place
    service = mapping(parent, key)
    if _ROLE.search(key) or "componentType" in service or "extraPodSpec" in service:
        count = dict(context.counts).get(f"{key}_workers")
        place = replace(place, name=key, copies=copies(count))
    more = variables(dict(context.counts).get(f"{key}_environment"))
    return replace(context, place=place.with_environment(more), engine=_engine_in(key) or context.engine)


def _engine_in(text: str) -> str | None:
    return next((name for name in engine_names() if name in text.lower()), None)


def _entered(node: dict[str, Any], context: Context) -> Context:
    place = context.place
    if "kind" in node:
        place = replace(place, name=word(mapping(node, "metadata").get("name")))
    elif "replicaCount" in node and "name" in node:
        place = replace(place, name=word(node["name"]))
    labels = mapping(node, "metadata", "labels")
    # They stand beside a pod's spec, so a nodeSelector in it has the last word on the GPU.
    place = place.with_labels(variables(labels))
    roles = [word(value) for key, value in labels.items() if str(key).endswith("role")]
    for role in (*roles, word(node.get("subComponentType"))):
        if _ROLE.fullmatch(role) and role not in place.name.lower():
            place = replace(place, name=f"{place.name} {role}".strip())
    for key in ("replicas", "replicaCount"):
        if key in node:
            is_group = "leaderWorkerTemplate" in node or "multinode" in node
            place = replace(place, copies=copies(node[key]), copies_are_pods=not is_group)
    if "workerTemplate" in node or "leaderTemplate" in node:
        place = place.with_environment({"LWS_GROUP_SIZE": word(node.get("size", 1)), "LWS_WORKER_INDEX": "0"})
    place = replace(with_node(node, place), image=_image(node) or place.image)
    said = " ".join(word(node.get(key)) for key in ("engine", "backend", "framework", "backendFramework"))
    siblings = (*mapping(node, "resources").items(), *node.items())
    return replace(
        context,
        place=_with_environment(node, place, context.data),
        engine=_engine_in(said[:100]) or context.engine,
        model=_model(node) or context.model,
        layout=_layout(mapping(node, "parallelism")) or context.layout,
        counts=(*context.counts, *((key, value) for key, value in siblings if _ROLE.match(str(key)))),
    )


def _image(node: dict[str, Any]) -> str:
    for holder in (node, mapping(node, "image"), mapping(node, "model")):
        if "repository" in holder:
            return f"{word(holder['repository'])}:{word(holder.get('tag')) or 'latest'}"
        for key in ("image", "container"):
            if isinstance(holder.get(key), str):
                return str(holder[key])
    return ""


def _model(node: dict[str, Any]) -> str:
    for value in (node[key] for key in _MODEL_KEYS if key in node):
        names = (
            [value.get(key) for key in ("uri", "model_source", "path", "id", "name")]
            if isinstance(value, dict)
            else [value]
        )
        for name in (each for each in names if isinstance(each, str)):
            return re.sub(r"^\w+://", "/", name.removeprefix("hf://"))
    return ""


def _layout(sizes: dict[str, Any]) -> tuple[str, ...]:
    """The `parallelism` of llm-d's chart and of KServe."""
    flags = {f"{key}-parallel-size": sizes[key] for key in ("tensor", "data", "pipeline") if key in sizes}
    return tuple(arguments_of(flags | ({"enable-expert-parallel": True} if sizes.get("expert") else {})))


def _with_environment(node: dict[str, Any], place: Place, data: dict[str, dict[str, str]]) -> Place:
    values = dict(place.environment)
    for entry in map(mapping, sequence(node.get("envFrom"))):
        found = data.get(
            word(mapping(entry, "configMapRef").get("name")), {} if "secretRef" in entry else UNSEEN
        )
        values |= {word(entry.get("prefix")) + name: value for name, value in found.items()}
    for key in ("env", "envs", "environment"):
        for entry in sequence(node.get(key)):
            name = word(mapping(entry).get("name"))
            if source := mapping(entry, "valueFrom"):
                reference = mapping(source, "configMapKeyRef")
                found = data.get(word(reference.get("name")), {})
                values[name] = found.get(word(reference.get("key")), unknowable(name))
            else:
                given = variables([entry] if name or isinstance(entry, str) else entry)
                values |= {name: _filled(text, values, place) for name, text in given.items()}
    return replace(place, environment=values)


def _filled(text: str, values: dict[str, str], place: Place) -> str:
    """Kubernetes fills in `$(NAME)` where the container's environment has it, and leaves it otherwise."""

    def value(found: re.Match[str]) -> str:
        filled = values.get(found[1], found[0]) if found[1] else "$"
        place.budget.spend(len(filled) // 20)
        return filled

    return re.sub(r"\$\$|\$\((\w+)\)", value, text)


def _container(node: dict[str, Any], context: Context) -> list[FoundServer]:
    place = context.place
    # llm-d's chart and KServe write the command themselves, and name the engine in these keys.
    variable = next((name for name in place.environment if name.endswith("_ADDITIONAL_ARGS")), "")
    extra = split_words(place.environment.get(variable, ""))
    charted = _engine_in(word(node.get("modelCommand")))
    if "name" in node and context.layout and extra:
        charted = charted or _engine_in(variable)
    if not (node.get("command") or node.get("args") or charted) or isinstance(node.get("args"), dict):
        return []
    command, arguments = (
        [_filled(word(each), place.environment, place) for each in sequence(node.get(key))]
        for key in ("command", "args")
    )
    if isinstance(node.get("args"), str) and not command:
        arguments = split_words(arguments[0])
    if charted and not command:
        return [FoundServer(charted, [*_model_flag(context), *context.layout, *arguments, *extra], place)]
    if isinstance(node.get("command"), str) and not arguments:
        return run_script(command[0], place)
    found = run_container(command or None, arguments, place)
    return [_completed(server, context) for server in found]


def _model_flag(context: Context) -> list[str]:
    return ["--model", context.model] if context.model else []


def _completed(server: FoundServer, context: Context) -> FoundServer:
    """Where no program is named, a chart or an operator writes the start of the command."""
    if server.engine:
        return server
    model = _model_flag(context) if "".join(server.arguments[:1]).startswith("-") else []
    return replace(server, engine=context.engine, arguments=[*model, *context.layout, *server.arguments])


def _flag_map(node: dict[str, Any], context: Context) -> list[FoundServer]:
    """An engine's `--config` file, or the same flags inside a recipe or a chart's values."""
    flags = {flag_name(key): value for key, value in node.items()}
    extra = [each for name in flags if _EXTRA.fullmatch(name) for each in sequence(flags[name])]
    words = [each for item in extra for each in _extra_words(item)]
    if not (setting_names() & set(flags) or has_settings(words)):
        return []
    for name, value in list(flags.items()):
        inner = {flag_name(key): item for key, item in mapping(value).items()}
        if name not in setting_names() and setting_names() & set(inner):  # flags in groups
            flags = {key: item for key, item in flags.items() if key != name} | inner
    dropped = (
        "--image",
        "--env",
        "--environment",
        "--resources",
        "--replicas",
        "--replica-count",
        "--engine",
    )
    own = {
        name: value
        for name, value in flags.items()
        if not (_EXTRA.fullmatch(name) or name in dropped or (name == "--model" and isinstance(value, dict)))
    }
    arguments = [*_model_flag(context), *context.layout, *arguments_of(own), *words]
    engine = engine_of_image(context.place.image) or context.engine
    return [FoundServer(engine, arguments, context.place, is_mapping=True)]


def _extra_words(item: Any) -> list[str]:
    if isinstance(item, dict) and all(flag_name(key) in setting_names() for key in item):
        return arguments_of(item)
    return split_words(item) if re.match(r"-[\w.-]+\s", word(item)) else [word(item)]
