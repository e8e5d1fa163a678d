"""Which release of its engine a server runs: told by its image, by what it installs, or by its flags."""

import re

from dsv41sim.engines.base import Engine
from dsv41sim.engines.launch import Lifetime, Stated
from dsv41sim.engines.registry import engine_versions, load_engine
from dsv41sim.engines.release import release_number
from dsv41sim.errors import InputError
from dsv41sim.readers.launch.programs import engine_of_image

_TAGGED = re.compile(r"(?:^v?|[-_]v)(\d{1,2}\.\d{1,3}(?:\.\d{1,3})?)")
_NEWEST = re.compile(r"(latest.*|nightly|dev)?(-(x86_64|aarch64|amd64|arm64|cu\d+))*")
_INSTALL = re.compile(r"(?m)^[^#\n]{0,200}\b(?:pip3? install|uv run|uv add|uvx) (.*)")
_PIN = re.compile(r"\b(\w{1,30})(?:\[[\w,]{1,60}\])?==(\d{1,2}\.\d{1,3}(?:\.\d{1,3})?)")


def pinned_releases(text: str) -> dict[str, str]:
    """The packages that a file installs at a fixed release, over any in its image."""
    return {name: release for line in _INSTALL.findall(text) for name, release in _PIN.findall(line)}


def image_release(image: str, engine: Engine, stated: Stated) -> str | None:
    """The release that an image's tag names. `latest` names none: it may have been pulled long ago."""
    tag = "".join(re.split("[:@]", image.rpartition("/")[2], maxsplit=1)[1:])
    if engine_of_image(image) != engine.name:
        if ":" in image:
            stated.notes.append(f"The image {image[:80]} does not name its engine's release.")
        return None
    if release := _TAGGED.search(tag):
        return release[1]
    if not _NEWEST.fullmatch(tag):
        stated.unread["engine_version"] = f"the image tag {tag[:60]} names no release"
    return None


def dated_settings(engine: Engine, stated: Stated) -> dict[str, Lifetime]:
    """The server's settings that only some releases accept."""
    used = {
        name.partition(".")[0]
        for name, value in stated.settings.items()
        if name[0] != "-" or value is not False
    }
    return {name: lifetime for name, lifetime in engine.launch.syntax.lifetimes.items() if name in used}


def accepting_release(
    engine: Engine, dated: dict[str, Lifetime], release: str | None, architecture: str, notes: list[str]
) -> str | None:
    """Refuse settings that `release` refuses. With no release, return an older one if they need that."""
    named = engine.version if release in (None, "latest", "nightly") else str(release)
    refused = [name for name, lifetime in dated.items() if not _accepts(named, lifetime)]
    if not refused:
        return None
    first = refused[0]
    others = [
        version
        for version in engine_versions(engine.name)
        if all(_accepts(version, lifetime) for lifetime in dated.values())
        and (not architecture or architecture in load_engine(engine.name, version).architectures)
    ]
    if others and release is None:
        notes.append(
            f"{engine.label} refuses {first}, so this is for {others[0]}. Set engine_version for another."
        )
        return others[0]
    way_out = f", or give --engine-version {others[0]}" if others else ""
    raise InputError(f"{engine.title} {named[:40]} refuses {first}. Use {dated[first].instead}{way_out}.")


def _accepts(release: str, lifetime: Lifetime) -> bool:
    return release_number(lifetime.since) <= release_number(release) < release_number(lifetime.before)
