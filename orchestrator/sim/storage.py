"""One parallel file system, which every node has mounted wherever it is looked for."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from orchestrator.sim.hosts import Host
from orchestrator.sim.ports import RailPort
from orchestrator.sim.traffic import Load
from orchestrator.sim.world import World

CLIENT_GBYTES_S = {"read": 20.0, "write": 15.0}
"""What one node gets over its storage network."""
_DEVICES = "/dev/"


@dataclass
class Volume:
    kind: str = "lustre"
    size_bytes: int = 500 * 10**12
    gbytes_s: float = 1000.0
    """What its servers deliver between them."""
    made: dict[str, dict[str, int]] = field(default_factory=dict)
    """The directories that were made in it, with the bytes in each of their files."""
    absent: set[str] = field(default_factory=set)
    """Any other path leads somewhere."""
    links: dict[str, str] = field(default_factory=dict)

    @property
    def free_bytes(self) -> int:
        return self.size_bytes - sum(sum(files.values()) for files in self.made.values())

    def remove(self, directory: str) -> None:
        del self.made[directory]
        self.absent.add(directory)

    def is_device(self, path: str) -> bool:
        return self.links.get(path, path).startswith(_DEVICES)


@dataclass
class Client:
    share: float = 1.0
    """What is left of its rate."""
    through: RailPort | None = None
    """The compute port that its storage traffic takes, where it does not have a network of its own."""
    local: Volume | None = None
    """The node's own disk, which shows where the mount is missing."""


def volume(world: World, host: Host) -> Volume:
    return host.state(Client).local or world.state(Volume)


def load(world: World, host: Host, direction: str) -> Load:
    client, disk = host.state(Client), volume(world, host)
    ceilings: dict[Hashable, float] = {
        (host, "storage", direction): CLIENT_GBYTES_S[direction] * client.share * 8,
        (host if client.local else world, "volume"): disk.gbytes_s * 8,
    }
    if port := client.through:
        ceilings[port, "rx" if direction == "read" else "tx"] = port.speed_gbps
    return Load(ceilings_gbps=ceilings)
