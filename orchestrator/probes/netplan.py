"""What gives a node's interfaces their settings at boot."""

import re
from dataclasses import dataclass

from orchestrator.probes import host
from orchestrator.probes.nodes import Session
from orchestrator.transport.requests import Command
from parsers import netconfig
from parsers.netconfig import Definition as Definition

# `netplan get` validates and merges every file, and writes nothing. Given a file's name and text, the script tries that
# among copies of the others, and with `netplan generate`, since a back end has objections of its own. Passwords stay on
# the node: `netplan get ethernets` would print those of 802.1X, and it fails where there is no file.
# Since 1.1 `generate` reloads systemd even for another root, and a reload can cost running containers their GPUs.
_SCRIPT = """root=/; if [ $# -gt 1 ]; then
root=$(mktemp -d) || exit; trap 'rm -rf "$root"' EXIT; trap 'exit 1' HUP TERM; umask 77
for top in lib etc run; do mkdir -p "$root/$top/netplan" || exit
for file in "/$top/netplan/"*.yaml; do [ ! -e "$file" ] || cp "$file" "$root/$top/netplan" || exit; done; done
printf %s "$3" >"$root/etc/netplan/$2" && SYSTEMD_OFFLINE=1 "$1" generate --root-dir "$root" >&2 || exit; fi
all=$("$1" get --root-dir "$root") || exit; printf '%s\\n' "$all" | awk '
/^  [^ ]/ {wired = $1 == "ethernets:" || $1 == "vlans:" || $1 == "vrfs:"; secret = 0}
/^    [^ ]/ {secret = 0}
/^      [^ -]/ {secret = $1 == "auth:" || $1 == "networkmanager:"}
{starting = /^      networkmanager:$|^        passthrough:$|^          (connection[.]autoconnect|ipv[46][.]method): /}
wired && (!secret || starting)' && echo '# end'"""


@dataclass(frozen=True)
class NetplanDevice:
    driver: str
    infiniband_mode: str | None
    networkd_file: str | None
    """The file that systemd-networkd has configured it from."""
    networkd_runs: bool


async def has_files(session: Session, node: str) -> bool:
    return bool(await host.resolve_whole(session, node, *(f"/{top}/netplan/*.yaml" for top in ("lib", "etc", "run"))))


async def definitions(session: Session, node: str, *trial: str) -> list[Definition]:
    """Raises an obstacle if netplan rejects any of the node's files. `trial` is the name and text of one more."""
    argv = ("sh", "-c", _SCRIPT, "railcheck-netplan", session.program("netplan"), *trial)
    answer = (await session.ask(node, Command(argv, sudo=True))).ran("netplan")
    if not (answer.output.ok and answer.output.stdout.endswith("# end\n")):
        # Its complaint ends a traceback, and is followed by the line that it is about.
        lines = re.sub(r"/\S*/tmp\.\w+(?=/)", "", answer.output.stderr).splitlines()
        said = [line for line in lines if ".yaml" in line and "WARNING" not in line]
        raise answer.unreadable(said[-1].rpartition("Exception: ")[2][:200] if said else answer.error_text, "netplan")
    return answer.parsed(netconfig.parse_netplan, tool="netplan")


async def device(session: Session, node: str, netdev: str) -> NetplanDevice:
    base = f"/sys/class/net/{netdev}"
    found = await host.read_whole(session, node, f"{base}/ifindex", f"{base}/mode")
    state = f"/run/systemd/netif/links/{host.content(found, node, f'{base}/ifindex')}"
    lines = (await host.read_whole(session, node, state)).get(state, "").splitlines()
    driver = (await host.resolve(session, node, f"{base}/device/driver")).get(f"{base}/device/driver", "")
    file = next((line.partition("=")[2] for line in lines if line.startswith("NETWORK_FILE=")), None)
    return NetplanDevice(driver.rpartition("/")[2], found.get(f"{base}/mode"), file, bool(lines))
