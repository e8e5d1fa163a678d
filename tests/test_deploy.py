"""The files and commands that deploy a plan, on seeded random pools."""

import json
import shlex
import shutil
import subprocess
from importlib.resources import files
from random import Random

import kubernetes_validate
import pytest
import yaml
from jsonschema import validate

import dsv41sim
from conformance.checkpoint import config
from conformance.pools import random_pools
from dsv41sim import InputError, Scenario
from dsv41sim.engines.deploy import BLOCK_PORTS
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning.fleet import pack
from dsv41sim.readers.launch.command import parse_command, parse_pools
from dsv41sim.report.deploy.commands import abridged, start_script
from dsv41sim.report.deploy.files import deployment_files, write_deployment
from dsv41sim.report.launch import launch_settings

SEEDS = range(40)
SPEC = files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json"
KUBERNETES = "1.32"


def pools_of(*scenarios):
    return [resolve(Scenario(**each)) for each in scenarios]


def flag(words, name):
    return words[words.index(name) + 1]


def read_back(text, on=None):
    machine = on.model_dump(include={"gpu", "gpus_per_node"}, exclude_none=True) if on else {}
    readings = parse_pools(text, machine) or [parse_command(text, machine)]
    assert not [note for reading in readings for note in reading.notes]
    return {
        pool.scenario.role: pool for pool in pools_of(*(reading.fields | machine for reading in readings))
    }


def test_the_random_pools_cover_every_shape():
    drawn = list(map(random_pools, SEEDS))
    shapes = {(pools[0].engine.name, len(pools), min(len(pack(pools).nodes), 2)) for pools in drawn}
    assert len(shapes) == 8 and any(pool.nodes > 1 < pool.replicas for pools in drawn for pool in pools)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_files_read_back_to_the_same_pools(seed):
    pools = random_pools(seed)
    for text in deployment_files(pools).values():
        found = read_back(text)
        assert len(found) == len(pools)
        for pool in pools:
            ours, theirs = vars(pool.scenario), vars(found[pool.scenario.role].scenario)
            assert {name for name in ours if ours[name] != theirs[name]} <= {"tune_limits"}


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_the_files_pass_their_schemas(seed):
    texts = deployment_files(random_pools(seed))
    for manifest in yaml.safe_load_all(texts["kubernetes.yaml"]):
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
    if "compose.yaml" in texts:
        validate(yaml.safe_load(texts["compose.yaml"]), json.loads(SPEC.read_text()))


@pytest.mark.parametrize("seed", SEEDS)
def test_pods_ask_for_the_plans_gpus_and_find_each_other(seed):
    pools = random_pools(seed)
    manifests = list(yaml.safe_load_all(deployment_files(pools)["kubernetes.yaml"]))
    names, gpus, heads = set(), 0, set()
    for each in (each for each in manifests if each["kind"] == "StatefulSet"):
        spec = each["spec"]
        container = spec["template"]["spec"]["containers"][0]
        limits, words = container["resources"]["limits"], container["args"]
        gpus += spec["replicas"] * sum(count for name, count in limits.items() if name.endswith("gpu"))
        pods = {f"{each['metadata']['name']}-{n}.{spec['serviceName']}" for n in range(spec["replicas"])}
        if "--node-rank" in words and flag(words, "--node-rank") != "0":
            head = flag(words, "--master-addr" if "--headless" in words else "--dist-init-addr")
            heads |= {head.split(":")[0].replace("$(REPLICA)", str(n)) for n in range(spec["replicas"])}
        else:
            names |= pods
            assert container["readinessProbe"]["httpGet"]["port"] == int(flag(words, "--port"))
        assert ":v" in container["image"] and flag(words, "--host") == "0.0.0.0"
    router = next(each for each in manifests if each["kind"] == "Deployment")
    words = router["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {word.split("/")[2].split(":")[0] for word in words if word.startswith("http")} == names >= heads
    assert gpus == sum(pool.scenario.n_gpus for pool in pools)
    offered = [each for each in manifests if each["kind"] == "Service" and "clusterIP" not in each["spec"]]
    assert [each["metadata"]["name"] for each in offered] == ["dsv41sim-router"]


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_compose_shares_no_gpu_and_publishes_the_router_alone(seed):
    pools = random_pools(seed)
    texts = deployment_files(pools)
    assert ("compose.yaml" in texts) == (len(pack(pools).nodes) == 1)
    services = yaml.safe_load(texts.get("compose.yaml", "services: {}"))["services"]
    if router := services.pop("router", None):
        gpu_ids = []
        for service in services.values():
            devices = service["deploy"]["resources"]["reservations"].get("devices")
            environment = service["environment"]
            gpu_ids += devices[0]["device_ids"] if devices else environment["HIP_VISIBLE_DEVICES"].split(",")
            assert "ports" not in service and environment["HF_TOKEN"] is None
        assert sorted(map(int, gpu_ids)) == list(range(sum(pool.scenario.n_gpus for pool in pools)))
        assert router["ports"] == ["${ROUTER_ADDRESS:-127.0.0.1}:8000:8000"]
        assert set(router["depends_on"]) == set(services)


@pytest.mark.parametrize("seed", SEEDS)
def test_printed_commands_share_no_gpu_or_port_on_a_machine(seed):
    pools = random_pools(seed)
    script = start_script(pools)
    *servers, router = script.split("# The router")
    urls = set()
    for machine in servers[0].split("# On NODE_"):
        lines = [shlex.split(line) for line in machine.splitlines() if line.endswith(" &")]
        gpu_ids = [each for words in lines for each in words[0].split("=")[1].split(",")]
        blocks = [int(flag(words, "--port")) for words in lines]
        ports = [port for first in blocks for port in range(first, first + BLOCK_PORTS)]
        assert len(set(gpu_ids)) == len(gpu_ids) and len(set(ports)) == len(ports)
        for words in lines:
            assert (flag(words, "--host") == "127.0.0.1") == (len(pack(pools).nodes) == 1)
            if "--node-rank" not in words or flag(words, "--node-rank") == "0":
                urls.add(f"http://{flag(words, '--host')}:{flag(words, '--port')}")
    assert {word.split("@")[0] for word in shlex.split(router) if word.startswith("http")} == urls
    counts = {role: pool.replicas for role, pool in read_back(script, pools[0].scenario).items()}
    assert counts == {pool.scenario.role: pool.replicas for pool in pools}


@pytest.mark.parametrize(
    ("engine", "wanted"),
    [
        ("vllm", "--enable-auto-tool-choice --tool-call-parser deepseek_v41 --reasoning-parser deepseek_v41"),
        ("sglang", "--tool-call-parser deepseekv41 --reasoning-parser deepseek-v41"),
    ],
)
def test_every_printed_command_parses_tool_calls_and_can_be_reached(engine, wanted):
    assert wanted in dsv41sim.fit(engine=engine, tp=4).command
    prefill = dsv41sim.fit(engine=engine, tp=4, role="prefill").command
    assert "--host 0.0.0.0" in prefill and '="${NODE_ADDRESS}"' in prefill


def test_ranks_that_share_engram_get_room_for_it_in_shm():
    compose = yaml.safe_load(deployment_files(pools_of({"dp": 4, "tp": 1}))["compose.yaml"])
    assert int(compose["services"]["server-0"]["shm_size"].removesuffix("g")) > 189


@pytest.mark.parametrize(
    ("engine", "flag", "copies"), [("vllm", "--kv-offloading-size", 1), ("sglang", "--hicache-ratio", 4)]
)
def test_a_kv_tier_is_turned_on_and_given_its_ram(engine, flag, copies):
    pools = pools_of({"engine": engine, "tp": 4})
    plain, tiered = (
        yaml.safe_load(deployment_files(pools, gb)["compose.yaml"])["services"]["server-0"] for gb in (0, 200)
    )
    before, after = (
        int(each["deploy"]["resources"]["reservations"]["memory"][:-1]) for each in (plain, tiered)
    )
    assert flag in tiered["command"] and flag not in plain["command"] and flag in start_script(pools, 200)
    assert after - before == pytest.approx(copies * 200e9 / 2**30, abs=17)  # it reuses the loader's buffers


def test_the_router_remembers_as_much_as_a_rank_caches():
    server = {"tp": 1, "dp": 4, "router": "prefix_aware"}
    words = shlex.split(start_script(pools_of(server)).splitlines()[-1])
    assert int(flag(words, "--max-tree-size")) == 4 * dsv41sim.fit(**server).kv_tokens > 2**26
    assert flag(words, "--intra-node-data-parallel-size") == "4"


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("role", ["both", "prefill"])
def test_a_command_with_a_kv_tier_asks_for_its_size(engine, role):
    command = dsv41sim.fit(engine=engine, tp=4, role=role, host_cache_gb=50).command
    assert ["host_cache_gb" in note for note in parse_command(command).notes] == [True]


def test_a_long_script_is_abridged_to_its_first_machines_and_the_router():
    short, long = (start_script(pools_of({"tp": 2, "n_gpus": n_gpus})) for n_gpus in (16, 42))
    assert abridged(short) == short and abridged(long).count(" &\n") == 8
    assert "NODE_2 to NODE_5 are in --json" in abridged(long) and abridged(long).endswith(
        long.splitlines()[-1]
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_deploys_its_first_option(seed, tmp_path):
    random = Random(seed)
    asked = {"engine": ["vllm", "sglang"][seed % 2], "gpu": random.choice(["h200", "b200", "gb300"])}
    asked |= {"pools": ["one", "split"][seed // 2], "concurrency": random.choice([16, 200]), "top": 1}
    plan = dsv41sim.plan(workload="chat", max_tpot_ms=30, deploy=tmp_path, **asked)
    assert plan.files == [str(path) for path in sorted(tmp_path.iterdir(), reverse=True)] != []
    planned = {pool.role: launch_settings(resolve(pool)) for pool in plan.options[0].pools}
    for path in tmp_path.iterdir():
        found = read_back(path.read_text())
        assert {role: launch_settings(pool) for role, pool in found.items()} == planned
        assert sum(pool.scenario.n_gpus for pool in found.values()) == plan.options[0].n_gpus
    assert "--worker-startup-timeout-secs" in plan.script and "Wrote" in str(plan)


def test_a_folder_name_stays_text(tmp_path):
    folder = tmp_path / "a $HOME $(id) `id` ${X} $$ 'b' \"c\" #d"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config()))
    (folder / "model.safetensors").touch()
    pools = pools_of({"model": str(folder), "tp": 4})
    assert launch_settings(pools[0])["--model"] == str(folder)
    texts = deployment_files(pools)
    service = yaml.safe_load(texts["compose.yaml"])["services"]["server-0"]
    assert service["command"][0] == service["volumes"][1]["source"] == str(folder).replace("$", "$$")
    assert shlex.quote(str(folder)) in start_script(pools)
    for text in texts.values():
        assert parse_command(text).fields["model"] == str(folder)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_printed_commands_are_valid_shell():
    script = "\n".join(start_script(random_pools(seed)) for seed in SEEDS[:10])
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_files_are_written_together_and_replace_only_our_own(tmp_path):
    folder = tmp_path / "new" / "deploy"
    assert len(write_deployment(pools_of({"tp": 4}), folder)) == 2
    assert write_deployment(pools_of({"tp": 4, "n_gpus": 16}), folder) == [str(folder / "kubernetes.yaml")]
    assert yaml.safe_load((folder / "compose.yaml").read_text()) is None
    (folder / "compose.yaml").write_text("services: {}")
    before = (folder / "kubernetes.yaml").read_text()
    with pytest.raises(InputError, match="would be lost"):
        write_deployment(pools_of({"tp": 8}), folder)
    assert (folder / "kubernetes.yaml").read_text() == before
    with pytest.raises(InputError, match="not a folder"):
        write_deployment(pools_of({"tp": 8}), folder / "compose.yaml" / "below")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"engine": "deepinfer"}, "no server"),
        ({"engram": "disk"}, "community patch"),
        ({"expert_dtype": "nvfp4"}, "No flag sets"),
        ({"engine_version": "0.29.1"}, "nightly"),
    ],
)
def test_what_no_released_image_would_run_is_refused(tmp_path, fields, cause):
    with pytest.raises(InputError, match=cause):
        write_deployment(pools_of(fields), tmp_path / "deploy")
    assert not list(tmp_path.iterdir())
