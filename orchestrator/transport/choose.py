"""The SSH transport that an inventory asks for."""

import shutil
import sys
from importlib import import_module

from orchestrator.spec.fabric import Fabric, Ssh, SwitchLogin
from orchestrator.transport.base import BadSettings, Prompter, Transport
from orchestrator.transport.login import Logins
from orchestrator.transport.passwords import PromptQueue
from orchestrator.transport.shell import Connector, ShellTransport
from orchestrator.transport.ssh_config import SshConfig
from orchestrator.transport.switches import Switches
from orchestrator.transport.threaded import ThreadedTransport
from orchestrator.transport.via_kubectl import Pods
from orchestrator.transport.via_local import LocalConnector, local_connectors

_OWN_FILES = 64
_FILES_PER_NODE = 40
"""Under `openssh`, three pipes for each of a dozen shells."""


class TransportMissing(Exception):
    """The library or program behind the chosen transport is not installed."""


def connect(
    fabric: Fabric, *, accept_new_host_keys: bool, prompter: Prompter | None, fabric_config: object = None
) -> Transport:
    """`fabric_config` is a `fabric.Config`, and implies that transport. Raises `TransportMissing` or `BadSettings`."""
    if fabric.pending:
        source = "a Slurm partition" if fabric.slurm else "a selector"
        raise BadSettings(f"Only `railcheck run` takes nodes from {source}. List them under `nodes` as well.")
    allow_open_files(len(fabric.nodes) + len(fabric.switch_hosts))
    here = local_connectors(fabric)
    hosts = (*fabric.nodes, fabric.slurm.login) if fabric.slurm and fabric.slurm.login else fabric.nodes

    def transport(asks: Prompter | None) -> ShellTransport:
        if fabric.kubernetes:
            shells = ShellTransport(Pods(fabric, fabric.kubernetes), fabric.tools.search, PromptQueue(asks))
        elif here and all(host.name in here for host in hosts):
            shells = ShellTransport(LocalConnector(), fabric.tools.search, PromptQueue(asks))
        else:
            shells = over_ssh(fabric, accept_new_host_keys, asks, fabric_config)
        shells.own_connectors = here
        if login := fabric.switch_login:
            logins, _ = _logins(login, accept_new_host_keys, shells.questions, fabric_config)
            shells.switches = Switches(logins, shells.questions)
        return shells

    return ThreadedTransport(transport, prompter)


def over_ssh(
    fabric: Fabric, accept_new_host_keys: bool = False, prompter: Prompter | None = None, fabric_config: object = None
) -> ShellTransport:
    """Without a prompter it never asks: an unknown host key or a missing password is then a failure."""
    questions = PromptQueue(prompter)
    logins, config = _logins(fabric, accept_new_host_keys, questions, fabric_config)
    return ShellTransport(logins, fabric.tools.search, questions, config.sudo_password)


def _logins(
    to: Fabric | SwitchLogin, accept_new_host_keys: bool, questions: PromptQueue, fabric_config: object
) -> tuple[Connector, SshConfig]:
    library = to.ssh.transport if fabric_config is None else "fabric"
    if not shutil.which("ssh"):
        raise TransportMissing("Logging in needs OpenSSH's `ssh` on the PATH. Install it: apt install openssh-client")
    if library == "openssh" and sys.platform == "win32":
        raise BadSettings("The openssh transport needs control sockets, which Windows' ssh lacks. Use the default.")
    config = _fabric_settings(to.ssh, fabric_config) if library == "fabric" else SshConfig(to.ssh)
    dial = import_module(f"{__package__}.via_{library}").dialler(config)
    return Logins(dial, config, to, questions, accept_new_host_keys), config


def _fabric_settings(ssh: Ssh, given: object) -> SshConfig:
    try:
        from orchestrator.transport.via_fabric import FabricSettings
    except ImportError as error:
        raise TransportMissing(
            f"The fabric transport needs the Fabric library ({error}). Install railcheck with its extra `fabric`,"
            " or run: pip install fabric"
        ) from None
    return FabricSettings(ssh, given)


def allow_open_files(nodes: int) -> None:
    """The usual limit of 1,024 is only a soft one, and macOS has 256."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = (
        limit if limit != resource.RLIM_INFINITY else sys.maxsize
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if hard < nodes + _OWN_FILES:
        raise BadSettings(
            f"{nodes} nodes need {nodes + _OWN_FILES} open files, and this login may have {hard}. "
            "Raise `nofile` in /etc/security/limits.conf, or LimitNOFILE in the service that runs railcheck."
        )
    if soft < (wanted := min(hard, _FILES_PER_NODE * nodes + _OWN_FILES)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
