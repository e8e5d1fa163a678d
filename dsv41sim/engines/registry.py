"""Finds engines: hardware/engines/NAME.yaml holds the releases, and engines/NAME/engine.py the rules."""

from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from dsv41sim.engines.base import Engine
from dsv41sim.engines.release import NEWEST, release_number
from dsv41sim.errors import unknown
from dsv41sim.files import DATA, read_yaml
from dsv41sim.spec.presets import ENGINE_FOLDER, engine_names

DEFAULT_ENGINE = "vllm"


def all_engines() -> list[Engine]:
    """Every engine at its newest release, the default one first."""
    return [load_engine(name) for name in sorted(engine_names(), key=lambda name: name != DEFAULT_ENGINE)]


def engine_versions(name: str) -> list[str]:
    """The releases that have a profile, newest first."""
    return list(_document(name)["releases"])


@lru_cache(maxsize=256)
def load_engine(name: str = DEFAULT_ENGINE, version: str | None = None, architecture: str = "") -> Engine:
    """The profile nearest to `version`, of those that run the architecture; the newest if that is unset."""
    versions = engine_versions(name)
    if version is None or version in NEWEST:
        return _profile(name, versions[0])
    wanted = release_number(version)
    profiles = (_profile(name, v) for v in sorted(versions, key=lambda v: abs(release_number(v) - wanted)))
    able = (each for each in profiles if not architecture or architecture in each.architectures)
    return next(able, None) or _profile(name, versions[0])


@cache
def _document(name: str) -> dict[str, Any]:
    if name not in engine_names():
        raise unknown("engine", name, engine_names())
    return read_yaml(DATA / ENGINE_FOLDER / f"{name}.yaml")


def _dated(entries: list[dict[str, Any]], number: int) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each entry, and whether its `since` and `before` take in this release."""
    for entry in map(dict, entries):
        since, before = release_number(entry.pop("since", "0")), release_number(entry.pop("before", "999"))
        yield entry, since <= number < before


@cache
def _profile(name: str, version: str) -> Engine:
    fields = dict(_document(name))
    fields |= fields.pop("releases")[version]
    number = release_number(version)
    flags = [
        flag if current else flag | {"read_only": True} for flag, current in _dated(fields["flags"], number)
    ]
    fields["moe_backends"] = [
        backend for backend, current in _dated(fields["moe_backends"], number) if current
    ]
    engine: type[Engine] = import_module(f"dsv41sim.engines.{name}.engine").ENGINE
    return engine.parse(fields | {"name": name, "version": version, "flags": flags}, name)
