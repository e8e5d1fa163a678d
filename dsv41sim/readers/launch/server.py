"""A server as a launch file describes it, and the files that it can see."""

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from typing import Self

from dsv41sim.errors import InputError
from dsv41sim.files import read_text
from dsv41sim.readers.launch.unknown import UNSEEN

# Labels by which the files of `plan --deploy` say what no flag does.
LABEL_PREFIX, LABELLED_FIELDS = "dsv41sim/", ("gpu", "gpus_per_node", "host_gb", "router")
MAX_FILE_CHARACTERS = 1_000_000
MAX_STEPS = 100_000


@dataclass
class Budget:
    """The work left for one launch file, so that loops and nesting end quickly."""

    steps: int = MAX_STEPS

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise InputError(
                f"The launch file takes over {MAX_STEPS:,} steps to work out. Give the server's own command."
            )


@dataclass(frozen=True)
class Place:
    """Where a program runs: a host or a container."""

    folder: str = "."  # of the launch file
    environment: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # texts that the launch file itself holds, by path
    mounts: dict[str, str] = field(default_factory=dict)  # a path inside the container -> the one outside
    script: str = "./script"  # its `$0`
    image: str = ""
    name: str = ""
    gpu: str = ""
    planned: dict[str, str] = field(default_factory=dict)  # scenario fields that its labels give
    copies: int = 1
    copies_are_pods: bool = False  # then a server that spans nodes takes several of them
    budget: Budget = field(default_factory=Budget)

    def with_environment(self, more: dict[str, str]) -> Self:
        return replace(self, environment=self.environment | more)

    def with_labels(self, labels: dict[str, str]) -> Self:
        keys = {name: LABEL_PREFIX + name for name in LABELLED_FIELDS}
        planned = self.planned | {name: labels[key] for name, key in keys.items() if key in labels}
        return replace(self, gpu=planned.pop("gpu", self.gpu), planned=planned)

    def outside(self, path: str) -> str:
        """The path that is mounted at `path`."""
        for target in sorted(self.mounts, key=len, reverse=True):
            if f"{path}/".startswith(target.rstrip("/") + "/"):
                return self.mounts[target] + path[len(target.rstrip("/")) :]
        return path

    def on_disk(self, path: str) -> str:
        """A relative path is looked for beside the launch file, and then in the working folder."""
        path = os.path.expanduser(self.outside(path))
        beside = os.path.normpath(os.path.join(self.folder, path))
        return beside if os.path.exists(beside) else path

    def read(self, path: str) -> str | None:
        """A file that the launch file writes or names; None if it is not here."""
        for name in (path, posixpath.basename(path)):
            if name in self.written:
                return self.written[name]
        if not os.path.isfile(self.on_disk(path)):
            return None
        text = read_text(self.on_disk(path), MAX_FILE_CHARACTERS)
        self.budget.spend(len(text) // 100)
        return text

    def read_variables(self, path: str) -> dict[str, str]:
        """The `NAME=value` lines of an env file."""
        pattern = r"""(?m)^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|(.*))"""
        text = self.read(path)
        if text is None:
            return dict(UNSEEN)
        return {
            name: double or single or bare.partition(" #")[0].strip()
            for name, double, single, bare in re.findall(pattern, text)
        }


@dataclass(frozen=True)
class FoundServer:
    engine: str | None  # None: the file does not say
    arguments: list[str]
    place: Place
    beside_others: bool = True  # False for a script's foreground command, or one of its alternatives
    guessed: bool = False  # an unknown program that takes an engine's flags
    is_mapping: bool = False  # then its keys may tell the engine
    typed: tuple[str, ...] = ()  # the whole command, with its wrappers
    notes: tuple[str, ...] = ()
