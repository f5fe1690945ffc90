"""What Open MPI's ranks do, whichever launcher started them."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network
from typing import NoReturn

from orchestrator.sim.hosts import Host
from orchestrator.sim.process import Process, forever
from orchestrator.sim.tools.mpi_ranks import JOBS, Start
from orchestrator.sim.tools.shell import split_settings
from orchestrator.sim.world import DOCKER

RULE = "-" * 74


def boxed(*lines: str) -> tuple[str, ...]:
    return (RULE, *lines, RULE)


def mca_of(env: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix("OMPI_MCA_"): value for name, value in env.items() if name.startswith("OMPI_MCA_")}


def addresses_of(host: Host, mca: Mapping[str, str], layer: str) -> list[IPv4Address]:
    """The addresses that a layer may use. Its lists hold interface names and subnets."""

    def listed(setting: str, name: str, address: IPv4Address) -> bool:
        entries = setting.split(",")
        try:
            return name in entries or any(address in IPv4Network(e, strict=False) for e in entries if "/" in e)
        except ValueError:
            return False

    include, exclude = mca.get(f"{layer}_tcp_if_include"), mca.get(f"{layer}_tcp_if_exclude", "lo")
    everything = [(each.name, own.ip) for own, each in host.routes if each.admin_up]
    everything.append(("lo", IPv4Address("127.0.0.1")))
    return [ip for name, ip in everything if (listed(include, name, ip) if include else not listed(exclude, name, ip))]


def start(
    launcher: Process,
    parent: Process,
    env: Mapping[str, str],
    argv: Sequence[str],
    script: Callable[[Mapping[str, str], list[str]], list[str] | None],
    absent: Callable[[str], NoReturn],
) -> Start:
    """Follow env, taskset, sh and the site's prefix to the benchmark. `parent` is the launcher's daemon on that node.

    `script` gives the command that `sh` would become, if it knows the script. `absent` is for the outermost program.
    """
    env, words, wrapper = {**parent.env, **env}, list(argv), None
    while True:
        word, *args = parent.unwrap(words)
        if not (program := parent.find(word)):
            if not wrapper:
                absent(word)
            launcher.fail(f"{wrapper}: '{word}': No such file or directory", status=127)
        if program in JOBS:
            return Start(parent.host, env, program, args)
        if program == "env":
            if args[:1] == ["-u"] and args[1:]:
                env, args = {name: value for name, value in env.items() if name != args[1]}, args[2:]
            settings, words = split_settings(args)
            env |= settings
        else:
            words = args[2:] if program == "taskset" else (program == "sh" and script(env, args)) or []
        if not words:
            launcher.not_modelled(argv)
        wrapper = program


def words_of(text: str, env: Mapping[str, str]) -> list[str]:
    """shlex is slow, and few commands have quotes."""
    if not re.search(r"""['"\\]""", text):
        return text.split()
    return [env.get(word[1:], "") if f'"{word}"' in text and word[:1] == "$" else word for word in shlex.split(text)]


def from_variable(env: Mapping[str, str], args: list[str]) -> list[str] | None:
    """A script that runs the command in a variable."""
    named = re.fullmatch(r'-c eval "exec \$(\w+)"', " ".join(args))
    return words_of(env.get(named[1], ""), env) if named else None


async def run(process: Process, starts: list[Start], mca: Mapping[str, str]) -> None:
    if any(each.program in each.host.software.hanging for each in starts):
        await forever()
    await _join_ranks(process, mca, list(dict.fromkeys(each.host for each in starts)))
    await JOBS[starts[0].program](process, starts)


async def _join_ranks(process: Process, mca: Mapping[str, str], hosts: list[Host]) -> None:
    """MPI's own TCP connections, which come before any output of the benchmark."""
    for host, peer in zip(hosts, [*hosts[1:], hosts[0]], strict=True) if len(hosts) > 1 else ():
        addresses = [DOCKER.ip] if peer.software.mpi_forced_to_docker else addresses_of(peer, mca, "btl")
        if not addresses:
            process.fail(
                *boxed("At least one pair of MPI processes are unable to reach each other for MPI", "communications.")
            )
        # Every node has docker0's address and the loopback one, so a rank that dials either reaches itself.
        if any(address == DOCKER.ip or address.is_loopback for address in addresses):
            warning = (
                "WARNING: Open MPI accepted a TCP connection from what appears to be a",
                "another Open MPI process but cannot find a corresponding process",
                "entry for that peer.",
            )
            process.warn(*boxed(*warning, "", f"  Local host: {host.name}", f"  PID:        {next(host.pids)}"))
            await forever()
        for address in addresses:
            if process.world.network.connect(host, address) is not peer:
                process.warn(f"[{host.name}][btl_tcp_endpoint.c] connect() to {address} failed: No route to host (113)")
                await forever()
