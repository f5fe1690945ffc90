"""The SSH transport that an inventory asks for."""

from orchestrator.spec.fabric import Fabric
from orchestrator.transport.base import Prompter, Transport


class TransportMissing(Exception):
    """The library behind the chosen transport is not installed."""


def connect(
    fabric: Fabric, *, accept_new_host_keys: bool, prompter: Prompter | None, fabric_config: object = None
) -> Transport:
    """`fabric_config` is a `fabric.Config`, and implies that transport. Raises `TransportMissing` or `BadSettings`."""
    if fabric.ssh.transport == "asyncssh" and fabric_config is None:
        from orchestrator.transport.ssh import SshTransport

        return SshTransport(fabric, accept_new_host_keys=accept_new_host_keys, prompter=prompter)
    try:
        # By a name that only the library has: a project's own fabric.py may stand in its way.
        import fabric.connection as _  # noqa: F401
    except ImportError as error:
        raise TransportMissing(
            f"The fabric transport needs the Fabric library ({error}). Install railcheck with its extra `fabric`,"
            " or run: pip install fabric"
        ) from None
    from orchestrator.transport.via_fabric.transport import FabricTransport

    return FabricTransport(
        fabric, accept_new_host_keys=accept_new_host_keys, prompter=prompter, fabric_config=fabric_config
    )
