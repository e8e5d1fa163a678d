"""What the name of a checkpoint tells of it, where its config is out of reach."""

import re
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.config import HUB_ID, load_model, model_names
from dsv41sim.readers.configs.formats import QUANTISED_NAME

# Words beside a preset's name that leave its shape and formats as they are.
_HARMLESS = re.compile(
    r"\d{4,8}|\d|deepseek|ai|models?|hf|chat|exp|terminus|speciale|official|original|stock|local|main|latest"
    r"|weights|checkpoint|ckpt|snapshot|nvidia|amd|671b"
)
_EXPERT_COUNT = re.compile(r"(\d{2,4})e(?:xperts)?")
_PRUNED = ("reap", "pruned")


def model_in_name(name: str) -> dict[str, Any] | None:
    """The scenario fields of the preset or build that a path or id names; None if it names no preset."""
    parts = re.split(r"[/\\]|--", name.lower())
    found = [
        (len(match[0]), place, preset, match)
        for preset in model_names()
        for pattern in _patterns(preset)
        for place, part in enumerate(parts)
        if (match := re.search(pattern, part))
    ]
    if not found:
        return None
    _, place, preset, match = max(found, key=lambda each: each[:2])
    words = set(re.findall(r"[a-z0-9]+", f"{match.string[: match.start()]} {match.string[match.end() :]}"))
    for part in parts[:place] + parts[place + 1 :]:  # of other folders, only what tells of a build counts
        words |= {word[0] for word in QUANTISED_NAME.finditer(part)}
        words |= {word for word in re.findall(r"[a-z0-9]+", part) if word in (*_PRUNED, "fp8", "bf16")}
    fields, read = _build(preset, words)
    if unread := sorted(word for word in words - read if not _HARMLESS.fullmatch(word)):
        fetch = f", or --model {name[:120]} to fetch it" if HUB_ID.fullmatch(name) else ""
        raise InputError(
            f"{name[:120]} may not be the stock {preset} ({', '.join(unread)[:60]}), and its name does not "
            f"give its size. Give --model with its config.json{fetch}; or --model {preset} if it is stock."
        )
    return fields


def _patterns(preset: str) -> list[str]:
    """A preset's longer names, with any separators."""
    names = (alias.rpartition("/")[2].lower() for alias in (preset, *load_model(preset).aliases))
    spellings = (re.sub(r"[^a-z0-9]", "", name) for name in names)
    return [r"[-_. ]?".join(spelling) + r"(?![a-z0-9])" for spelling in spellings if len(spelling) > 6]


def _build(preset: str, words: set[str]) -> tuple[dict[str, Any], set[str]]:
    """Scenario fields, and the words that they account for."""
    model = load_model(preset)
    fields: dict[str, Any] = {"model": preset}
    overrides: dict[str, Any] = {}
    read = {model.expert_dtype}
    if "nvfp4" in words and model.n_routed_experts:
        fields["expert_dtype"], read = "nvfp4", {"nvfp4"}
        if model.engram_layer_ids:  # as in the published NVFP4 builds
            overrides["engram_embed_quant"] = "mxfp4"
    elif "fp8" in words and model.architecture == "v4":
        fields["expert_dtype"], read = "fp8", {"fp8"}
    counts = [count for word in words if (count := _EXPERT_COUNT.fullmatch(word))]
    if len(counts) == 1 and model.n_routed_experts:
        overrides["n_routed_experts"] = int(counts[0][1])
        read |= {counts[0][0], *_PRUNED}
    return fields | ({"overrides": overrides} if overrides else {}), read
