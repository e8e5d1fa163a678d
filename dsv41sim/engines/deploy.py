"""How an engine's servers are put on a network: their image, addresses and parsers, and their router."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import Template
from dsv41sim.engines.scheduling import CacheAwareRouter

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


class Served(NamedTuple):
    """A pool, and where its replicas answer."""

    deployment: Deployment
    addresses: Sequence[Address]


class RouterCommand(NamedTuple):
    package: str  # on PyPI, with its release
    words: list[str]  # all but where it listens


class Service(ABC):
    @abstractmethod
    def image(self, deployment: Deployment) -> str:
        """Its makers' image, at the release's tag."""

    @abstractmethod
    def parsers(self, deployment: Deployment) -> Settings:
        """What turns the model's text into tool calls and reasoning. Without them tool calls fail."""

    @abstractmethod
    def reachable(self, deployment: Deployment, own_host: str, bind: str) -> Settings:
        """What lets other machines reach it. It listens on `bind`, and they know it as `own_host`."""

    @abstractmethod
    def ports(self, deployment: Deployment, head: Address, node_rank: int) -> Settings:
        """Every port that it would otherwise share with its neighbours, and how its nodes meet."""

    @abstractmethod
    def answers_http(self, node_rank: int) -> bool:
        """Whether this node of a replica answers on `/health`."""

    @abstractmethod
    def router(self, pools: Mapping[str, Served]) -> RouterCommand:
        """The router that a replay of these pools assumes. They are keyed by role."""

    @abstractmethod
    def obstacles(self, deployment: Deployment) -> Iterator[str]:
        """Why its released image and router would not run this pool as predicted, each with the way out."""


def front_pool(pools: Mapping[str, Served]) -> Served:
    """The pool that takes the prompts. Its `router` field is the deployment's."""
    return pools.get("both") or pools["prefill"]


def router_of(deployment: Deployment) -> CacheAwareRouter:
    return deployment.engine.scheduling(deployment).router


def names_ranks(deployment: Deployment) -> bool:
    """Whether the router picks the attention rank, and not only the replica."""
    return deployment.scenario.router not in (None, "engine")


def model_family(deployment: Deployment) -> str:
    """The name by which engines choose a parser."""
    model = deployment.model
    if model.architecture == "mla":
        return "v3.2" if model.index_topk else "v3"
    return model.architecture


def image_release(deployment: Deployment) -> str:
    """The release that was asked for, even where the rules are those of a neighbour."""
    parts = deployment.scenario.engine_version.removeprefix("v").split(".")
    is_release = len(parts) == 3 and all(part.isascii() and part.isdecimal() for part in parts)
    return ".".join(parts) if is_release else deployment.engine.version
