"""The SSH transport that an inventory asks for."""

from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import Prompter, Transport


class TransportMissing(Exception):
    """The library behind the chosen transport is not installed."""


def connect(
    fabric: Fabric, *, accept_new_host_keys: bool, prompter: Prompter | None, fabric_config: object = None
) -> Transport:
    from orchestrator.transport.ssh import SshTransport

    return SshTransport(fabric, accept_new_host_keys=accept_new_host_keys, prompter=prompter)
