"""NetworkManager's profiles."""

from collections.abc import Sequence

from orchestrator.probes import host
from orchestrator.probes.nodes import Session
from parsers import netconfig
from parsers.iproute import IpInterface
from parsers.netconfig import Profile as Profile

ETHERNET = "802-3-ethernet"
_NO_SUCH_PROFILE = 10
_TRIES = 8
_TYPES = (ETHERNET, "infiniband", "vlan", "vrf")
_PROPERTIES = {
    "connection": "uuid id interface-name permissions master slave-type type autoconnect autoconnect-priority "
    "timestamp",
    ETHERNET: "mac-address mtu",
    "infiniband": "mtu transport-mode parent p-key",
    "vlan": "id parent",
    "vrf": "table",
    "ipv4": "method addresses routes",
    "ipv6": "method addresses routes",
}
_FIELDS = ",".join(f"{group}.{name}" for group, names in _PROPERTIES.items() for name in names.split())


async def read(session: Session, node: str) -> list[Profile]:
    """Those of wired interfaces. No secret is asked for."""
    for _ in range(_TRIES):
        answer = await session.run(node, "nmcli", "-t", "-f", "UUID,TYPE,DEVICE,FILENAME", "connection", "show")
        listed = [each for each in answer.parsed(netconfig.parse_nmcli_connections) if each.type in _TYPES]
        if not listed:
            return []
        names = (word for each in listed for word in ("uuid", each.uuid))
        answer = await session.run(node, "nmcli", "-t", "-f", _FIELDS, "connection", "show", *names)
        # One may have gone since the listing, as ports are changed side by side.
        if answer.output.exit_status != _NO_SUCH_PROFILE:
            break
    return answer.parsed(lambda text: netconfig.with_properties(listed, text))


def at_boot(profiles: Sequence[Profile], entry: IpInterface) -> Profile | None:
    """The one that NetworkManager would start the interface with."""

    def rank(profile: Profile) -> tuple[int, bool, int]:
        return profile.priority, profile.device == entry.name, profile.last_used

    return max((each for each in profiles if each.starts_at_boot and _suits(each, entry)), key=rank, default=None)


def _suits(profile: Profile, entry: IpInterface) -> bool:
    keys = profile.properties
    name, mac = keys["connection.interface-name"], keys.get(f"{ETHERNET}.mac-address", "")
    if entry.vlan and not name:
        return (keys.get("vlan.parent"), keys.get("vlan.id")) == (entry.parent, str(entry.vlan))
    if mac and not entry.vlan and mac.lower() != entry.mac:
        return profile.device == entry.name
    return profile.device == entry.name or name == entry.name or bool(mac and not name and profile.type == ETHERNET)


async def released(session: Session, node: str, netdev: str) -> bool:
    """Whether NetworkManager leaves it alone only because nmcli said so, which it forgets at a restart."""
    index = f"/sys/class/net/{netdev}/ifindex"
    state = f"/run/NetworkManager/devices/{host.content(await host.read(session, node, index), node, index)}"
    return "managed=false" in (await host.read_whole(session, node, state)).get(state, "").splitlines()
