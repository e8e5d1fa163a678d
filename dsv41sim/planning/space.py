"""The kinds of replica that a plan tries on one GPU and engine. What the user fixes is not searched."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from dsv41sim.engines.defaults import default_drafts
from dsv41sim.engines.registry import load_engine
from dsv41sim.errors import InputError
from dsv41sim.ledger.weights import tensors
from dsv41sim.memory.host import host_need
from dsv41sim.memory.resolve import scenario_gpu, scenario_model
from dsv41sim.memory.startup import Started, runnable
from dsv41sim.planning import tune
from dsv41sim.planning.candidates import shape
from dsv41sim.planning.curves import Curves, curves, joined
from dsv41sim.planning.goal import Goal
from dsv41sim.spec.gpu import GIB
from dsv41sim.spec.scenario import Scenario

REPLICA_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
TP_SIZES = (1, 2, 4, 8)
CHUNKS = (None, 2048, 4096, 8192, 16384)  # None is the engine's default
BALANCED_EP = 16  # from here one spare expert on each rank is worth its memory
MAX_PREFILL_GPUS = 8  # wider prefill ranks only wait for each other
MAX_FRACTION = 0.97  # a server that starts only above this is within the error of its memory
CP_TOKENS = 16384  # to compute, from which a prompt is worth sharing between GPUs
WORTHWHILE = 1.01  # the gain for which a kernel or a place for Engram is preferred to the usual one

Fields = dict[str, Any]


def tries_cp(given: Scenario) -> bool:
    return (given.input_tokens or 0) - (given.cached_tokens or 0) >= CP_TOKENS


class Space:
    """Replicas are started and timed size by size, as the search first asks for them."""

    def __init__(self, goal: Goal, gpu: str, engine: str, allow_patches: bool) -> None:
        self.goal, self._allow_patches = goal, allow_patches
        self._given = goal.served.model_copy(update={"gpu": gpu, "engine": engine, "n_gpus": None})
        self.model, self.gpu = scenario_model(self._given), scenario_gpu(self._given)
        self.engine = load_engine(engine)
        self.refusals: Counter[str] = Counter()  # by the engine
        self.failures: Counter[str] = Counter()  # for lack of memory
        self.short_of_ram: dict[int, str] = {}  # why a node cannot hold a replica, by the bytes that it needs
        self.too_few = ""  # of the largest replica that was not even tried
        self.started: dict[str, list[Started]] = {"both": [], "prefill": [], "decode": []}
        self._curves: dict[str, Curves] = {}
        self._unstarted = {role: self._layouts(role) for role in self.started}

    def sizes(self, role: str) -> list[int]:
        """Of the replicas that have not been tried yet."""
        return sorted(self._unstarted[role])

    def curves(self, role: str, max_gpus: int) -> Curves | None:
        """One row for each of `started[role]`, which then has all replicas of up to `max_gpus`."""
        sizes = [size for size in self.sizes(role) if size <= max_gpus]
        layouts = [layout for size in sizes for layout in self._unstarted[role].pop(size)]
        if new := self._variants(role, self._bases(role, layouts)):
            known = [self._curves[role]] if role in self._curves else []
            self._curves[role] = joined([*known, curves(self.goal, new, role)])
            self.started[role] += new
        return self._curves.get(role)

    def shapes(self, role: str) -> Any:
        """Of each of `started[role]`, as is the next."""
        return np.array([shape(deployment) for deployment, _ in self.started[role]])

    def settings(self, role: str, field: str) -> Any:
        return np.array([getattr(deployment.scenario, field) for deployment, _ in self.started[role]])

    def vision_server(self) -> Started:
        alone = {"role": "vision", "tp": 1, "arrivals": "closed", "concurrency": 1}
        shared = {"model", "overrides", "usd_per_gpu_hour", "gpu", "engine", "input_tokens", "images"}
        return runnable(Scenario(**self._given.model_dump(include=shared) | alone))

    def _layouts(self, role: str) -> dict[int, list[Fields]]:
        """By size, up to four nodes or racks. TP and DP are mixed only up to 16 GPUs."""
        given, widest = self._given, 4 * self.gpu.scale_up_domain
        if role == "prefill" and not (given.dp or given.ep):
            widest = max(MAX_PREFILL_GPUS, given.tp or 1)
        found: dict[int, list[Fields]] = {}
        for tp, dp in product(
            [given.tp] if given.tp else TP_SIZES, [given.dp] if given.dp else REPLICA_SIZES
        ):
            size = tp * dp
            if not (given.dp or given.ep) and (
                size > widest or (min(tp, dp) > 1 and size > 16 and not given.tp)
            ):
                continue
            shares = tries_cp(given) and role != "decode" and min(tp, dp) == 1 < size <= MAX_PREFILL_GPUS
            eps = [given.ep] if given.ep else sorted({1, size}) if dp == 1 else [size]
            for ep, cp in product(eps, [given.cp] if given.cp or not shares else [None, size]):
                found.setdefault(size * (given.pp or 1), []).append({"tp": tp, "dp": dp, "ep": ep, "cp": cp})
        backbone_bytes = sum(tensor.bytes for tensor in tensors(self.model) if tensor.group == "backbone")
        room_bytes = self.gpu.memory_bytes + (given.cpu_offload_gb or 0) * GIB
        for size in [size for size in sorted(found) if size * room_bytes <= backbone_bytes]:
            del found[size]
            if size <= self.goal.max_gpus:
                self.too_few = f"The weights do not fit on {size} x {self.gpu.name}."
        return found

    def _bases(self, role: str, layouts: list[Fields]) -> list[Fields]:
        """Each layout that starts, with the expert kernel, spare experts and Engram that serve it best.

        The best kernel depends on a step's size, so it is chosen for large steps and for small.
        """
        large = {name: values[:1] for name, values in self._choices(role).items()}
        small = {"draft_tokens": self._drafts()[-1:], "max_batched_tokens": CHUNKS[1:2]}
        steps = [large, small] if role == "both" else [large]
        rivals = [each for step in steps for layout in layouts if (each := self._rivals(role, layout, step))]
        if not rivals:
            return []
        merit = curves(self.goal, [started for each in rivals for _, started in each], role).merit(self.goal)
        bases = []
        for each, merits in zip(rivals, np.split(merit, np.cumsum([*map(len, rivals)])), strict=False):
            better = [each[i][0] for i in np.argsort(merits) if merits[i] > WORTHWHILE * merits[0]]
            kernel = [{"moe_backend": fields["moe_backend"]} for fields in better if "moe_backend" in fields]
            others = [fields for fields in better if "moe_backend" not in fields]
            bases += [fields | (kernel[-1] if kernel else {}) for fields in (each[0][0], *others[-1:])]
        unsized = ({name: value for name, value in base.items() if name not in large} for base in bases)
        return list({repr(base): base for base in unsized}.values())

    def _rivals(self, role: str, layout: Fields, step: dict[str, Any]) -> list[tuple[Fields, Started]]:
        """The ways in which a layout starts: the usual first, and last that with each other kernel."""
        # The engines balance their ranks blind to caches, so hits need a router that names ranks.
        routed = layout["dp"] > 1 and role != "decode" and self.goal.reuses
        choices = {
            "engram": ("host", "gpu") if self.model.engram_layer_ids else (None,),
            "redundant_experts": (layout["ep"], None) if layout["ep"] >= BALANCED_EP else (None,),
            "router": ("prefix_aware" if routed else None,),
            **step,
        }
        # Drafts take memory, so a layout may start only without them.
        for tried in (choices, choices | {"draft_tokens": self._drafts()[-1:]}):
            if usual := list(self._start(role, (layout | each for each in self._free(tried)))):
                fields, (deployment, _) = usual[0]
                kernels = [] if self._given.moe_backend else deployment.moe_choices[1:]
                return [*usual, *self._start(role, (fields | {"moe_backend": each} for each in kernels))]
        return []

    def _variants(self, role: str, bases: list[Fields]) -> list[Started]:
        found: dict[Any, Started] = {}
        for base in bases:
            own = self.engine.plan_choices(role, self._layout(base))
            trials = (base | each for each in self._free(self._choices(role) | own))
            for _, started in self._start(role, trials):
                for deployment, memory in tune.variants(self.goal, started):
                    key = tuple(value for value in vars(deployment.scenario).values() if value != {})
                    found.setdefault(repr(key), (deployment, memory))
        return list(found.values())

    def _layout(self, fields: Fields) -> Any:
        return self.engine.layout(self._given.model_copy(update=fields), self.model, self.gpu)

    def _drafts(self) -> list[int]:
        """The most first."""
        most = default_drafts(self.model) if self.model.drafter else 0
        if self._given.accept_length:  # a stated length belongs to the stock number of drafts
            return [most if self._given.accept_length > 1 else 0]
        return sorted({0, (most + 1) // 2, most}, reverse=True)

    def _choices(self, role: str) -> dict[str, Any]:
        """A prefill pool takes its decode pool's drafts later."""
        return {
            "draft_tokens": self._drafts()[: 1 if role == "prefill" else None],
            "max_batched_tokens": (None,) if role == "decode" else CHUNKS,
        }

    def _free(self, choices: dict[str, Any]) -> Iterator[Fields]:
        free = {name: values for name, values in choices.items() if getattr(self._given, name) is None}
        return (dict(zip(free, values, strict=True)) for values in product(*free.values()))

    def _start(self, role: str, trials: Iterable[Fields]) -> Iterator[tuple[Fields, Started]]:
        """Those that the engine accepts, and that serve the longest request."""
        length, base = self.goal.longest_tokens, {"role": role}
        if role != "both":  # a pool's batch follows from the search
            base |= {"arrivals": "closed", "concurrency": None, "request_rate": None}  # type: ignore[dict-item]
        for fields in trials:
            try:
                deployment, memory = runnable(self._given.model_copy(update=base | fields), length)
            except InputError as error:
                self.refusals[str(error)] += 1
                continue
            router = deployment.engine.scheduling(deployment).router
            if fields.get("router") and router.program and not router.rank_flags:  # none can name these ranks
                deployment = replace(
                    deployment, scenario=deployment.scenario.model_copy(update={"router": None})
                )
            if deployment.needs_patch and not self._allow_patches:
                self.refusals[f"{deployment.engine.label} needs a patch to run on {self.gpu.name}."] += 1
            elif self.goal.with_margin and dict(deployment.chosen).get("mem_fraction", 0) > MAX_FRACTION:
                fraction = deployment.scenario.mem_fraction
                self.failures[f"It starts only at mem_fraction {fraction:g}, which leaves no margin."] += 1
            elif memory.serves(length):
                yield fields, tune.roomy(self.goal, (deployment, memory))
            elif memory.cause == "host":
                self.short_of_ram[host_need(deployment).peak_bytes] = str(memory.reason)
            else:
                flaw = (
                    f"{memory.danger} would kill it" if memory.dies_on(length) else "its cache is too small"
                )
                self.failures[memory.reason or f"For a request of {length + 1:,} tokens, {flaw}."] += 1
