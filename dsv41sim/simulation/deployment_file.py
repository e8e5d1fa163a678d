"""Deployment files: pools, cache tiers and a router, as a preset, a user's file or a saved plan."""

from pydantic import Field

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import DATA, PathLike, read_json, read_yaml
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.routing import RouterName
from dsv41sim.spec.presets import preset_names
from dsv41sim.spec.record import Record, stored_fields
from dsv41sim.spec.scenario import Scenario

FORMAT_VERSION = 1
FOLDER = "hardware/deployments"


class DeploymentFile(Record):
    source: str = ""
    pools: tuple[Scenario, ...] = ()
    tiers: CacheTiers = Field(default_factory=CacheTiers)
    router: RouterName = "prefix_aware"
    traffic: Scenario | None = None  # what a plan was made for
    trace: str | None = None  # the trace that a plan was made for, at the load of `traffic`


def load_deployment_file(name: PathLike, option: int = 1) -> DeploymentFile:
    """A preset, a deployment file, a scenario file, or one option of what `plan --json` printed."""
    if str(name).lower() in preset_names(FOLDER):
        name = DATA / FOLDER / f"{str(name).lower()}.yaml"
    elif "." not in str(name):
        raise unknown("deployment", name, preset_names(FOLDER))
    document = read_json(name) if str(name).lower().endswith(".json") else read_yaml(name)
    fields = stored_fields(document, FORMAT_VERSION, name)
    if "options" in fields:
        options = fields["options"] if isinstance(fields["options"], list) else []
        if not 1 <= option <= len(options) or not isinstance(options[option - 1], dict):
            raise InputError(f"{name} has {len(options)} options, so there is no option {option}.")
        fields = {
            "pools": options[option - 1].get("pools"),
            "traffic": fields.get("scenario"),
            "trace": fields.get("trace"),
        }
    if "pools" not in fields:
        return DeploymentFile(pools=(Scenario.parse(fields, name),))
    return DeploymentFile.parse(fields, name)
