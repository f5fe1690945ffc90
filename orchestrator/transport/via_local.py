"""Shells on the machine that railcheck runs on."""

import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from orchestrator.spec.fabric import Fabric
from orchestrator.spec.names import is_this_machine
from orchestrator.spec.slurm import THIS_MACHINE
from orchestrator.transport.base import BadSettings
from orchestrator.transport.passwords import SSH_VARIABLE, SUDO_VARIABLE, SWITCH_VARIABLE
from orchestrator.transport.shell import Connector
from orchestrator.transport.via_program import ProgramConnector

_LOGIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SETTING = re.compile(r"""(?m)^(?:export )?(\w+)=["']?(.*?)["']?$""")
# A login gets its limit from PAM. The most that can be had without root is the hard one.
_ENTER = 'ulimit -l "$(ulimit -H -l)"; cd || cd /; exec "$@"'


class LocalConnector(ProgramConnector):
    """With railcheck's own environment, in which a site's modules may have set Slurm up."""

    async def argv(self, node: str, command: str) -> list[str]:
        return [
            "/usr/bin/env",
            "-u",
            SSH_VARIABLE,
            "-u",
            SUDO_VARIABLE,
            "-u",
            SWITCH_VARIABLE,
            "/bin/sh",
            "-c",
            command,
        ]

    def failure(self, node: str, exit_status: int, stderr: str) -> None:
        """There is no connection to lose."""


class LocalLogin(LocalConnector):
    """As sshd would start it, so that a terminal's CUDA_VISIBLE_DEVICES or NCCL settings do not reach the tools."""

    async def argv(self, node: str, command: str) -> list[str]:
        import pwd

        shell, env = "/bin/sh", {"PATH": _LOGIN_PATH, "HOME": "/"}
        with suppress(KeyError):
            account = pwd.getpwuid(os.getuid())
            env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
            # A service's account has a shell that only refuses.
            shell = account.pw_shell if account.pw_shell.endswith("sh") else shell
        with suppress(OSError):
            env |= _SETTING.findall(os.fsdecode(Path("/etc/environment").read_bytes()))  # noqa: ASYNC240
        env["PATH"] += f":{os.environ.get('PATH', '')}"
        # bash reads ~/.bashrc for a command only if it sees SSH_CLIENT.
        env |= {"HOME": os.environ.get("HOME") or env["HOME"], "SHELL": shell, "SSH_CLIENT": "127.0.0.1 0 0"}
        env |= {name: os.environ[name] for name in os.environ.keys() & {"SSH_CONNECTION"}}
        return ["/usr/bin/env", "-i", *map("=".join, env.items()), "/bin/sh", "-c", _ENTER, "sh", shell, "-c", command]


def local_connectors(fabric: Fabric) -> dict[str, Connector]:
    """For the hosts that need no SSH. Raises `BadSettings` where the local node is not this machine."""
    login = fabric.slurm and fabric.slurm.login
    found: dict[str, Connector] = {}
    if login and login.host == THIS_MACHINE and all(node.name != login.name for node in fabric.nodes):
        found[login.name] = LocalConnector()
    for node in (node for node in fabric.nodes if node.local):
        others = (each for each in fabric.as_designed.nodes if not each.local)
        other = next((each.name for each in others if is_this_machine(each.name)), None)
        if other or sys.platform != "linux" or not (is_this_machine(node.host) or _has_address(node.host)):
            raise BadSettings(
                f"{node.name} is marked `local`, and this machine is {other or socket.gethostname()}. Run railcheck on "
                f"{node.name if other else node.host}, or remove `local` from the inventory to log in over SSH."
            )
        found[node.name] = LocalLogin()
    return found


def _has_address(host: str) -> bool:
    """A socket can be bound only to one of the machine's own addresses."""
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
        trial.bind((host, 0))
        return True
    return False
