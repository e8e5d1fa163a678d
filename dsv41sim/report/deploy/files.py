"""The files that deploy a plan, written together or not at all."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import InputError
from dsv41sim.outputs import PathLike, all_or_nothing, write_bytes
from dsv41sim.planning.fleet import pack
from dsv41sim.report.deploy import compose, kubernetes
from dsv41sim.report.deploy.servers import model_flag, weights_folder
from dsv41sim.report.launch import UNKNOWN_CHECKPOINT, launch_settings, unprinted

COMPOSE, KUBERNETES = "compose.yaml", "kubernetes.yaml"
SEVERAL_NODES = f"# This plan spans several machines, and compose runs on one. See {KUBERNETES}.\n"
MARK = "# Written by dsv41sim plan --deploy.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """Text that another YAML reader could take for a number or a boolean is quoted."""
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]+|--[\w.-]+", text)
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style=None if is_plain else "'")


def _list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    is_short = all(isinstance(item, str) for item in items) and len(" ".join(items)) < 100
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)


def deployment_files(pools: Sequence[Deployment], host_cache_gb: float = 0) -> dict[str, str]:
    """Each file's text by its name. Only a plan for one machine has a compose file."""
    if obstacle := next((text for pool in pools for text in _obstacles(pool)), None):
        raise InputError(f"Cannot write files that deploy this plan. {obstacle}")
    fleet = pack(pools, host_cache_gb=host_cache_gb)
    files = {KUBERNETES: _dumped(kubernetes.HEADER, kubernetes.kubernetes(pools, host_cache_gb))}
    if len(fleet.nodes) == 1:
        files[COMPOSE] = _dumped(compose.HEADER, [compose.compose(pools, fleet, host_cache_gb)])
    return files


def _dumped(header: str, documents: list[Any]) -> str:
    return MARK + header + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=10**6)


def _obstacles(pool: Deployment) -> Iterator[str]:
    if not pool.engine.has_server:
        yield f"{pool.engine.title} has no server and no image. Use another engine."
    if pool.needs_patch:
        yield "It needs a community patch, which no released image has. Use another gpu, model or engram."
    if settings := unprinted(pool):
        yield f"No flag sets {', '.join(settings)}. Give model as the folder of a checkpoint that has it."
    if launch_settings(pool)[model_flag(pool)] == UNKNOWN_CHECKPOINT:
        yield "The model's config has no weights beside it. Give model as the checkpoint's folder."
    if ":" in (weights_folder(pool) or ""):
        yield "A container cannot mount a folder with a colon in its path. Rename the checkpoint's."
    yield from pool.engine.deploy.obstacles(pool)


def check_folder(folder: PathLike) -> None:
    """Refuse a folder that cannot take the files, or in which they would replace someone's own."""
    path = Path(os.path.expanduser(folder))
    existing = next(each for each in (path.absolute(), *path.absolute().parents) if os.path.lexists(each))
    if not str(folder).strip() or "\0" in str(folder) or not os.path.isdir(existing):
        raise InputError(f"Cannot write to {str(folder)!r}: it is not a folder. Give deploy a folder.")
    for file in (path / KUBERNETES, path / COMPOSE):
        if os.path.lexists(file) and not _is_ours(file):
            raise InputError(
                f"{file} was not written by plan, and would be lost. Give deploy another folder."
            )


def _is_ours(file: Path) -> bool:
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as stream:
        return stream.read(len(MARK)) == MARK.encode()


def write_deployment(pools: Sequence[Deployment], folder: PathLike, host_cache_gb: float = 0) -> list[str]:
    """Write the files into `folder`, which is made if need be, and return their paths."""
    check_folder(folder)
    path, files = Path(os.path.expanduser(folder)), deployment_files(pools, host_cache_gb)
    written = [str(path / name) for name in files]
    if (path / COMPOSE).exists():  # an earlier plan's must not pass for this one's
        files.setdefault(COMPOSE, MARK + SEVERAL_NODES)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from None
    with all_or_nothing(*(path / name for name in files)):
        for name, text in files.items():
            write_bytes(path / name, text.encode())
    return written
