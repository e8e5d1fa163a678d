"""How an engine's servers are put on a network: their image, addresses and parsers, and their router."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import Template
from dsv41sim.spec.model import Model

Pool = TypeVar("Pool")  # `base.Deployment`, whose module imports this one

BLOCK_PORTS = 300  # that a server has to itself: engines work out further ports from those that they get
# Places in that block, after the HTTP port.
BOOTSTRAP, RPC, RENDEZVOUS, KV_TRANSFER, IMAGE_TRANSFER = 1, 2, 10, 20, 150


class Address(NamedTuple):
    """Where others reach a server: its host, and the first port of its block."""

    host: str
    port: int

    def at(self, offset: int = 0, scheme: str = "", suffix: str = "") -> str:
        text = f"{scheme}{self.host}:{self.port + offset}{suffix}"
        return Template(text) if isinstance(self.host, Template) else text

    @property
    def url(self) -> str:
        return self.at(scheme="http://")


class Served(NamedTuple, Generic[Pool]):
    """A pool, and where its replicas answer."""

    deployment: Pool
    addresses: Sequence[Address]


class RouterCommand(NamedTuple):
    package: str  # on PyPI, with its release
    words: list[str]  # all but where it listens


class Service(ABC, Generic[Pool]):
    @abstractmethod
    def image(self, deployment: Pool) -> str:
        """Its makers' image, at the release's tag."""

    @abstractmethod
    def parsers(self, deployment: Pool) -> Settings:
        """What turns the model's text into tool calls and reasoning. Without them tool calls fail."""

    @abstractmethod
    def reachable(self, deployment: Pool, own_host: str, bind: str) -> Settings:
        """What lets other machines reach it. It listens on `bind`, and they know it as `own_host`."""

    @abstractmethod
    def ports(self, deployment: Pool, head: Address, node_rank: int) -> Settings:
        """Every port that it would otherwise share with its neighbours, and how its nodes meet."""

    @abstractmethod
    def kv_tier(self, deployment: Pool, rank_bytes: float, gpu_kv_bytes: float) -> Settings:
        """What keeps `rank_bytes` of an attention rank's prefixes in host memory."""

    @abstractmethod
    def kv_tier_copies(self, deployment: Pool) -> int:
        """How many times over the host holds that tier."""

    @abstractmethod
    def answers_http(self, node_rank: int) -> bool:
        """Whether this node of a replica answers on `/health`."""

    @abstractmethod
    def router(self, pools: Mapping[str, Served[Pool]]) -> RouterCommand:
        """The router that a replay of these pools assumes. They are keyed by role."""

    @abstractmethod
    def obstacles(self, deployment: Pool) -> Iterator[str]:
        """Why its released image and router would not run this pool as predicted, each with the way out."""


def model_family(model: Model) -> str:
    """The name by which engines choose a parser."""
    if model.architecture == "mla":
        return "v3.2" if model.index_topk else "v3"
    return model.architecture


def image_release(asked: str, known: str) -> str:
    """The release that was asked for, even where the rules are those of a known neighbour."""
    release = re.fullmatch(r"v?([0-9]+\.[0-9]+\.[0-9]+)", asked)
    return release[1] if release else known
