"""Deployment files: pools, cache tiers and a router, as a preset, a user's file or a saved plan."""

from pydantic import Field

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import DATA, PathLike, read_json, read_yaml
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.routing import RouterName
from dsv41sim.spec.presets import preset_names
from dsv41sim.spec.record import Count, Record, stored_fields
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LOAD_FIELDS

FORMAT_VERSION = 1
PLAN_VERSION = 2
FOLDER = "hardware/deployments"


class DeploymentFile(Record):
    source: str = ""
    pools: tuple[Scenario, ...] = ()
    tiers: CacheTiers = Field(default_factory=CacheTiers)
    router: RouterName | None = None  # that of the pool that prefills, if unset
    local_prefill_tokens: Count = 0  # as in Cluster
    traffic: Scenario | None = None  # what a plan was made for
    trace: str | None = None  # the trace that a plan was made for, at the load of `traffic`


def load_deployment_file(name: PathLike, option: int = 1) -> DeploymentFile:
    """A preset, a deployment file, a scenario file, or one option of what `plan --json` printed."""
    if str(name).lower() in preset_names(FOLDER):
        name = DATA / FOLDER / f"{str(name).lower()}.yaml"
    elif "." not in str(name):
        raise unknown("deployment", name, preset_names(FOLDER))
    document = read_json(name) if str(name).lower().endswith(".json") else read_yaml(name)
    is_new_plan = isinstance(document, dict) and "options" in document and "version" in document
    fields = stored_fields(document, PLAN_VERSION if is_new_plan else FORMAT_VERSION, name)
    if "options" in fields:
        options = fields["options"] if isinstance(fields["options"], list) else []
        if not 1 <= option <= len(options) or not isinstance(options[option - 1], dict):
            raise InputError(f"{name} has {len(options)} options, so there is no option {option}.")
        chosen, traffic = options[option - 1], fields.get("scenario")
        if isinstance(chosen.get("load"), dict) and isinstance(traffic, dict):
            traffic = traffic | dict.fromkeys(set(LOAD_FIELDS) - {"arrivals"}) | chosen["load"]
        fields = {
            "pools": chosen.get("pools"),
            "tiers": chosen.get("tiers") or {},
            "traffic": traffic,
            "trace": fields.get("trace"),
        }
    if "pools" not in fields:
        return DeploymentFile(pools=(Scenario.parse(fields, name),))
    found = DeploymentFile.parse(fields, name)
    return found if is_new_plan else _with_users(found)


def _with_users(old: DeploymentFile) -> DeploymentFile:
    """In version 1, the `concurrency` of a plan for a trace counted clients who pause."""
    if not (old.trace and old.traffic and old.traffic.concurrency):
        return old
    traffic = old.traffic.model_copy(update={"users": old.traffic.concurrency, "concurrency": None})
    return old.model_copy(update={"traffic": traffic})
