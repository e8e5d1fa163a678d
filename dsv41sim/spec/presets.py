"""Presets: one YAML file per name. A user's own file is accepted wherever a name is."""

import re
from functools import cache
from typing import Any, TypeVar

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import DATA, read_yaml
from dsv41sim.spec.record import Record, stored_fields

FORMAT_VERSION = 1
ENGINE_FOLDER = "hardware/engines"

R = TypeVar("R", bound=Record)


@cache
def preset_names(folder: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (DATA / folder).glob("*.yaml")))


def engine_names() -> tuple[str, ...]:
    return preset_names(ENGINE_FOLDER)


@cache
def _preset(record: type[Record], folder: str, name: str) -> Any:
    return record.parse({"name": name, **read_yaml(DATA / folder / f"{name}.yaml")}, name)


def _spelling(name: str) -> str:
    return re.sub(r"^(nvidia|amd)|[\s_-]", "", name.strip().lower())


def find_preset(record: type[R], folder: str, name: str) -> R | None:
    """The preset with this name or alias, in any letter case and spacing; or the user's YAML file."""
    if name in preset_names(folder):
        return _preset(record, folder, name)
    if name.lower().endswith((".yaml", ".yml")):
        return record.parse({"name": name} | stored_fields(read_yaml(name), FORMAT_VERSION, name), name)
    for candidate in preset_names(folder):
        preset = _preset(record, folder, candidate)
        if _spelling(name) in map(_spelling, (candidate, *getattr(preset, "aliases", ()))):
            return preset
    return None


def load_preset(record: type[R], folder: str, name: str) -> R:
    preset = find_preset(record, folder, name)
    if preset is None:
        error = unknown(record.__name__.lower(), name, preset_names(folder))
        raise InputError(f"{error} Or describe your own in a .yaml file.")
    return preset
