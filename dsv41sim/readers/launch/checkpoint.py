"""Which model a server loads. Its path is usually one inside a container, so its name may be all there is."""

import os
import re
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.config import HUB_ID
from dsv41sim.readers.launch.server import Place
from dsv41sim.readers.launch.unknown import MARK, is_unknown, name_in
from dsv41sim.readers.model_names import model_in_name
from dsv41sim.spec.scenario import DEFAULT_MODEL

# Words of a folder's name that tell of no model, or only of ours.
_PLAIN = re.compile(
    r"\w?|models?|weights|checkpoints?|ckpts?|data|hf|llm|local|mnt|my|your|path|to|dir|name|id|store|cache|pvc"
    r"|current|latest|deepseek|ds|flash|(ds|deepseek)?v?41"
)


def checkpoint_fields(path: str, served_as: str, place: Place, notes: list[str]) -> dict[str, Any]:
    """`served_as` is what else the server says of its model: the name that it is served under, for one."""
    if not path:
        return model_in_name(served_as) or {}
    if "://" in path:  # a URL's user and query may be secrets
        path = re.sub(r"(?<=://)[^/]*@|\?.*", "", path)
    here = place.on_disk(path)
    if os.path.isfile(os.path.join(here, "config.json")) or (
        here.endswith((".json", ".yaml")) and os.path.isfile(here)
    ):
        return {"model": here}
    for name in (MARK.sub("", place.outside(path)), MARK.sub("", path)):
        if found := model_in_name(name):
            return found
    folder = MARK.sub("", place.outside(path)).rstrip("/").rpartition("/")[2]
    is_plain = all(map(_PLAIN.fullmatch, re.split(r"[^a-z0-9]", folder.lower().replace("4.1", "41"))))
    if HUB_ID.fullmatch(path) and not is_plain:
        return {"model": path}
    if not is_plain:
        raise InputError(
            f"{place.outside(path)[:120]} holds no config.json here, and its name is no known model's. "
            f"Give --model with its config.json, or --model {DEFAULT_MODEL} if it is the stock one."
        )
    if found := model_in_name(served_as):
        return found
    cause = f"${name_in(path)} is not set" if is_unknown(path) else f"{path[:80]} holds no config.json here"
    notes.append(f"{cause}, so the model is {DEFAULT_MODEL} unless you set it.")
    return {}
