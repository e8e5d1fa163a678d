"""The shell commands that start every replica on its own GPUs and ports, and then the router."""

from collections.abc import Sequence
from itertools import groupby

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import Address
from dsv41sim.engines.launch import Template, shell_line, shell_word
from dsv41sim.planning.fleet import pack
from dsv41sim.report.deploy.servers import LOOPBACK, Process, processes, router_command, server_settings
from dsv41sim.report.launch import launch_command, remark

ROUTER_BIND = Template(f"${{ROUTER_ADDRESS:-{LOOPBACK}}}")


def start_script(pools: Sequence[Deployment]) -> str:
    """Commands for each machine in turn. On one machine, only the router can be reached from outside."""
    if not all(pool.engine.has_server for pool in pools):
        return "\n".join(map(launch_command, pools))
    fleet = pack(pools)
    found = processes(pools, fleet)
    hosts = [Template(f"${{NODE_{number}}}") for number in range(len(fleet.nodes))]
    lines = (
        [f"# NODE_0 to NODE_{len(hosts) - 1} are the machines' private IP addresses."] if hosts[1:] else []
    )
    own_hosts: Sequence[str] = hosts if hosts[1:] else [LOOPBACK]
    heads = {each.name: Address(own_hosts[each.machine], each.port) for each in found if not each.node_rank}
    for machine, own in groupby(found, lambda process: process.machine):
        if hosts[1:]:
            lines.append(f"# On NODE_{machine}:")
        lines += [_line(each, heads[each.name], own_hosts[machine]) for each in own]

    def addresses(pool: Deployment) -> list[Address]:
        return [heads[each.name] for each in found if each.deployment is pool and not each.node_rank]

    router = router_command(pools, addresses, ROUTER_BIND)
    lines += [f"# {obstacle}" for pool in pools for obstacle in pool.engine.deploy.obstacles(pool)]
    lines += [f"# The router, from the package {router.package}:", " ".join(map(shell_word, router.words))]
    return "\n".join(lines)


def _line(process: Process, head: Address, host: str) -> str:
    pool = process.deployment
    visible = "HIP_VISIBLE_DEVICES" if pool.gpu.is_amd else "CUDA_VISIBLE_DEVICES"
    settings = {visible: ",".join(map(str, process.gpu_ids))}
    settings |= server_settings(pool, head, process.node_rank, host, host)
    return f"{shell_line(pool.engine.launch.syntax.program, settings, None)} &{remark(pool)}"
