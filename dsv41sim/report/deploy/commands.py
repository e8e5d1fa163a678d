"""The shell commands that start every replica on its own GPUs and ports, and then the router."""

from collections.abc import Sequence
from itertools import groupby

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import Address
from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import Template, shell_line, shell_word
from dsv41sim.planning.fleet import pack
from dsv41sim.report.deploy import servers
from dsv41sim.report.deploy.servers import LOOPBACK, Process, pool_name
from dsv41sim.report.launch import launch_command, launch_settings, remark, unprinted

ROUTER_BIND = Template(f"${{ROUTER_ADDRESS:-{LOOPBACK}}}")
MACHINE_MARK, ROUTER_MARK = "# On NODE_", "# The router"
SHOWN_MACHINES = 2


def start_script(pools: Sequence[Deployment], host_cache_gb: float = 0) -> str:
    """Commands for each machine in turn. On one machine, the servers listen on loopback alone."""
    if not all(pool.engine.has_server for pool in pools):
        return "\n".join(map(launch_command, pools))
    fleet = pack(pools, host_cache_gb=host_cache_gb)
    found, machines = servers.processes(pools, fleet), len(fleet.nodes)
    hosts = _hosts(machines)
    heads = {each.name: Address(hosts[each.machine], each.port) for each in found if not each.node_rank}
    lines, starters = [], {}
    if machines > 1:
        lines.append(
            f"# On every machine, with NODE_0 to NODE_{machines - 1} set to their private IP addresses:"
        )
    for pool in pools:
        starters[pool_name(pool)] = starter = _Starter(pool, host_cache_gb)
        lines += starter.definition()
    for machine, own in groupby(found, lambda process: process.machine):
        if machines > 1:
            lines.append(f"{MACHINE_MARK}{machine}:")
        lines += [
            starters[pool_name(each.deployment)].line(each, heads[each.name], hosts[machine]) for each in own
        ]

    def addresses(pool: Deployment) -> list[Address]:
        return [heads[f"{pool_name(pool)}-{replica}"] for replica in range(pool.replicas)]

    router = servers.router_command(pools, addresses, ROUTER_BIND, host_cache_gb)
    lines += [f"# {obstacle}" for pool in pools for obstacle in pool.engine.deploy.obstacles(pool)]
    lines += [f"{ROUTER_MARK}, from the package {router.package}:", " ".join(map(shell_word, router.words))]
    return "\n".join(lines)


def first_commands(pools: Sequence[Deployment], host_cache_gb: float = 0) -> str:
    """The first process of each pool, as the script starts it, and where to find the others."""
    if not all(pool.engine.has_server for pool in pools):
        return start_script(pools)
    fleet = pack(pools, host_cache_gb=host_cache_gb)
    found, hosts, lines = servers.processes(pools, fleet), _hosts(len(fleet.nodes)), []
    for pool in pools:
        first, *others = (each for each in found if pool_name(each.deployment) == pool_name(pool))
        host, role = hosts[first.machine], pool.scenario.role
        name = "Server" if role == "both" else f"{role.capitalize()} server"
        where = f", on the machine whose private IP address is NODE_{first.machine}" if len(hosts) > 1 else ""
        if others or where:
            lines.append(f"# {name} 1 of {1 + len(others)}{where}:")
        lines.append(_Starter(pool, host_cache_gb, shares=False).line(first, Address(host, first.port), host))
    return "\n".join(
        [*lines, "# Every server and the router: --deploy DIR, --html FILE, or script in --json."]
    )


def _hosts(machines: int) -> list[str]:
    return [Template(f"${{NODE_{number}}}") for number in range(machines)] if machines > 1 else [LOOPBACK]


def abridged(script: str) -> str:
    """The script with its first machines only, so that a large plan's answer stays short."""
    head, router_mark, router = script.rpartition(ROUTER_MARK)
    start, *machines = head.split(MACHINE_MARK)
    if len(machines) <= SHOWN_MACHINES:
        return script
    rest = f"# NODE_{SHOWN_MACHINES} to NODE_{len(machines) - 1} are in --json, under script.\n"
    return MACHINE_MARK.join([start, *machines[:SHOWN_MACHINES]]) + rest + router_mark + router


class _Starter:
    """Starts a pool's processes. Where there are several, a shell function holds what they have in common."""

    def __init__(self, pool: Deployment, host_cache_gb: float, shares: bool = True) -> None:
        self._pool, self._settings = pool, launch_settings(pool, host_cache_gb)
        self._program = pool.engine.launch.syntax.program
        self._function = f"start_{pool_name(pool)}"
        self._remark = remark(unprinted(pool))
        self._common: Settings = {}
        if shares and pool.replicas * pool.nodes > 1:
            differing = set(map(_flag, servers.network_settings(pool, Address("", 0), 0, "", "")))
            self._common = {
                name: value for name, value in self._settings.items() if _flag(name) not in differing
            }

    def definition(self) -> list[str]:
        if not self._common:
            return []
        body = f'{shell_line(self._program, self._common, None)} "$@"{self._remark}'
        return [f"{self._function}() {{", body, "}"]

    def line(self, process: Process, head: Address, host: str) -> str:
        visible = "HIP_VISIBLE_DEVICES" if self._pool.gpu.is_amd else "CUDA_VISIBLE_DEVICES"
        settings: Settings = {visible: ",".join(map(str, process.gpu_ids))}
        settings |= {name: value for name, value in self._settings.items() if name not in self._common}
        settings |= servers.network_settings(self._pool, head, process.node_rank, host, host)
        if self._common:
            return f"{shell_line(self._function, settings, None)} &"
        return f"{shell_line(self._program, settings, None)} &{self._remark}"


def _flag(setting: str) -> str:
    """The keys of one JSON argument must stay together."""
    return setting.partition(".")[0]
