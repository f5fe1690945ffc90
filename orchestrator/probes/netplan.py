"""What gives a node's interfaces their settings at boot."""

from dataclasses import dataclass

from orchestrator.probes import host
from orchestrator.probes.nodes import Session
from orchestrator.transport.requests import Command
from parsers import netconfig
from parsers.netconfig import Definition as Definition

# `netplan get` validates and merges every file, and unlike `netplan generate` it writes nothing. Passwords stay on the
# node: `netplan get ethernets` would print those of 802.1X, and it fails where there is no file.
_SCRIPT = """all=$("$1" get) || exit; printf '%s\\n' "$all" | awk '
/^  [^ ]/ {wired = $1 == "ethernets:" || $1 == "vlans:" || $1 == "vrfs:"; secret = 0}
/^    [^ ]/ {secret = 0}
/^      [^ -]/ {secret = $1 == "auth:" || $1 == "networkmanager:"}
wired && !secret' && echo '# end'"""


@dataclass(frozen=True)
class NetplanDevice:
    driver: str
    infiniband_mode: str | None
    networkd_file: str | None
    """The file that systemd-networkd has configured it from."""


async def definitions(session: Session, node: str) -> list[Definition]:
    """Raises an obstacle if netplan rejects any of the node's files."""
    argv = ("sh", "-c", _SCRIPT, "railcheck-netplan", session.program("netplan"))
    answer = (await session.ask(node, Command(argv, sudo=True))).ran("netplan")
    if not (answer.output.ok and answer.output.stdout.endswith("# end\n")):
        # Its complaint ends a traceback, and is followed by the line that it is about.
        said = [line for line in answer.output.stderr.splitlines() if ".yaml" in line]
        raise answer.unreadable(said[-1].rpartition("Exception: ")[2][:200] if said else answer.error_text, "netplan")
    return answer.parsed(netconfig.parse_netplan, tool="netplan")


async def device(session: Session, node: str, netdev: str) -> NetplanDevice:
    base = f"/sys/class/net/{netdev}"
    found = await host.read_whole(session, node, f"{base}/ifindex", f"{base}/mode")
    state = f"/run/systemd/netif/links/{host.content(found, node, f'{base}/ifindex')}"
    lines = (await host.read_whole(session, node, state)).get(state, "").splitlines()
    driver = (await host.resolve(session, node, f"{base}/device/driver")).get(f"{base}/device/driver", "")
    file = next((line.partition("=")[2] for line in lines if line.startswith("NETWORK_FILE=")), None)
    return NetplanDevice(driver.rpartition("/")[2], found.get(f"{base}/mode"), file)
