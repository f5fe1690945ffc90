"""The design of a fabric, built in layers (a base, its platform, the inventory), and what its rails must satisfy."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import TypeVar

from orchestrator.frozen import updated
from orchestrator.spec.document import Document, Where
from orchestrator.spec.fabric import Fabric, Gpus, Infiniband, Roce
from orchestrator.spec.limits import overlay_limits
from orchestrator.spec.playbook import Catalog
from orchestrator.spec.problems import BadValue
from orchestrator.spec.schema import DesignFile, RailEntry
from orchestrator.spec.secrets import Hider
from orchestrator.spec.steps import overlay_settings
from orchestrator.spec.values import Device
from orchestrator.topology import ip

Rails = tuple[RailEntry, ...]
T = TypeVar("T")
_IPV6_LEAST_MTU = 1280
ONE_FAMILY = "Give them all IPv4 or all IPv6: NCCL takes one family for a node's rails"


def label_of(device: Device, rails: Rails) -> str | None:
    return next((rail.label for rail in rails if device in rail.device), None)


def overlay_rail(below: Rails, index: int, entry: RailEntry, document: Document) -> RailEntry:
    inherited = below[index] if index < len(below) else RailEntry()
    # What was written but refused must not be made up from the platform, and then clash with another rail.
    rail = updated(inherited, entry) if document.intact("rails", index) else entry
    # A label is printed beside one device's cage, so it follows the device and not the position.
    if entry.device and not entry.label:
        return rail.model_copy(update={"label": label_of(entry.device[0], below)})
    return rail


def with_devices(rails: Rails, devices: Sequence[Device], planes: int) -> Rails:
    """The rails with these devices, which are listed by rail and then by plane."""
    return tuple(
        rail.model_copy(update={"device": tuple(devices[index * planes : (index + 1) * planes])})
        for index, rail in enumerate(rails)
    )


def divide(subnet: ip.Subnet, parts: int, links: int = 0) -> tuple[ip.Subnet, ...]:
    """Equal pieces from its start; none if it is too small for that.

    A piece of IPv6 that is for so many `links` is no larger than a /64 for each.
    """
    prefix = subnet.prefixlen + (parts - 1).bit_length()
    if links and subnet.version == 6:
        prefix = max(prefix, ip.LINK_PREFIX[6] - (links - 1).bit_length())
    return tuple(islice(subnet.subnets(new_prefix=prefix), parts)) if prefix <= subnet.max_prefixlen else ()


def plane_subnets(rail: RailEntry, fabric: Fabric) -> tuple[ip.Subnet, ...]:
    """One for each plane; none if what is written does not give that."""
    if len(rail.subnet) == 1:
        whole = fabric.shared_subnet or fabric.planes == 1
        return rail.subnet * fabric.planes if whole else divide(rail.subnet[0], fabric.planes, int(not fabric.routed))
    return rail.subnet if len(rail.subnet) == fabric.planes else ()


def port_subnets(rails: Rails, fabric: Fabric) -> tuple[ip.Subnet | None, ...]:
    unplanned = (None,) * fabric.planes
    return tuple(subnet for rail in rails for subnet in plane_subnets(rail, fabric) or unplanned)


def _by_port(written: Sequence[tuple[T, ...]], planes: int) -> tuple[T | None, ...]:
    """From each rail's one value, or its one for each plane."""
    return tuple(own[n % len(own)] if own else None for own in written for n in range(planes)) if any(written) else ()


ETHERNET_MTU = 9000
DEFAULT_MTU = 1500
"""What an Ethernet interface has until it is configured."""
IPOIB_MTU = 2044
"""What OpenSM's default broadcast group allows."""

_COPIED = {
    "cages",
    "mtu",
    "nic_pcie",
    "shared_subnet",
    "planes",
    "halves",
    "routed",
    "nodes_per_unit",
    "nodes_per_rack",
}


@dataclass(frozen=True)
class Design:
    fabric: Fabric = field(default_factory=lambda: Fabric(name="", platform="", playbook="acceptance", nodes=()))
    """The settings so far, without nodes."""
    rails: Rails = ()
    split_devices: dict[int, tuple[Device, ...]] = field(default_factory=dict)
    switched_playbook: str | None = None
    documents: tuple[Document, ...] = ()
    """The files that it was read from, lowest layer first."""

    def intact(self, *where: str | int) -> bool:
        """Whether every layer was found, and what each has at this place was understood."""
        places = (("platform",), ("base",), where)
        return all(document.intact(*place) for document in self.documents for place in places)

    @property
    def rails_counted(self) -> bool:
        return bool(self.rails) or self.intact("rails")

    def having(self, **settings: object) -> "Design":
        return replace(self, fabric=self.fabric.having(**settings))


def overlay(below: Design, file: DesignFile, document: Document, catalog: Catalog) -> Design:
    below = _on_link_layer(below, file)
    old, given = below.fabric, file.model_fields_set
    roce = updated(old.roce, file.roce) if file.roce else Roce()
    rails = _rails(below, file, document)
    split_devices = below.split_devices | file.split_devices
    secrets = dict(old.secrets)
    prefix = Hider("tools.prefix", document.saved, secrets).command(file.tools.prefix)
    design = replace(below, rails=rails, split_devices=split_devices, documents=(*below.documents, document)).having(
        speed_gbps=file.speed or old.speed_gbps,
        roce=Roce() if old.infiniband else updated(roce, Roce(), pfc=roce.pfc and tuple(sorted(set(roce.pfc)))),
        infiniband=old.infiniband and updated(old.infiniband, file.infiniband),
        gpus=updated(old.gpus, file.gpus, nvlink_gbytes_s=file.gpus.nvlink_speed or old.gpus.nvlink_gbytes_s),
        nccl_env=old.nccl_env | Hider("nccl.env", document.saved, secrets).env(file.nccl.env),
        tools=updated(
            old.tools,
            file.tools,
            paths=old.tools.paths | file.tools.paths,
            env=old.tools.env | Hider("tools.env", document.saved, secrets).env(file.tools.env),
            prefix=prefix if "prefix" in file.tools.model_fields_set else old.tools.prefix,
        ),
        limits=overlay_limits(old.limits, file.limits, document, catalog),
        settings=overlay_settings(old.settings, file.settings, document, catalog, secrets),
        secrets=secrets,
        **{key: getattr(file, key) for key in given & _COPIED},
    )
    fabric = design.fabric
    _check_link_layer(design, file, document)
    if file.halves and fabric.planes == 1 and design.intact("planes"):
        document.report(("halves",), "a port is to have halves, and it is not split", "Add `planes: 2`")
    return design.having(
        subnets=port_subnets(rails, fabric),
        vrfs=_by_port([rail.vrf for rail in rails], fabric.planes),
        vlans=_by_port([rail.vlan for rail in rails], fabric.planes),
        halves=fabric.halves and fabric.planes > 1,
    )


def _check_image(design: Design, document: Document) -> None:
    tools = design.fabric.tools
    if not design.intact("tools"):
        return
    if not tools.image:
        if "runtime" in tools.model_fields_set:
            document.report(("tools", "runtime"), "there is a runtime and no image", "Add `image`, or remove it")
        return
    is_file, takes_file = tools.image.startswith("/"), tools.runtime in ("apptainer", "pyxis")
    if tools.prefix:
        cause, remedy = "there is both an image and a prefix", "Keep one of them"
    elif design.fabric.kubernetes:
        cause, remedy = "pods cannot start containers", "Put the tools in `kubernetes.image`"
    elif takes_file and not is_file:
        cause, remedy = (
            f"{tools.runtime} would fetch this image for every test",
            "Give its file's full path on the nodes",
        )
    elif is_file and not takes_file:
        cause, remedy = f"{tools.runtime} takes an image's name", "For a file, set `runtime: apptainer` or `pyxis`"
    elif tools.runtime == "pyxis" and not design.fabric.slurm and design.intact("slurm"):
        cause, remedy = "pyxis is part of Slurm", "Add `slurm`, or choose another runtime"
    else:
        return
    document.report(("tools", "image"), cause, remedy)


def _on_link_layer(below: Design, file: DesignFile) -> Design:
    """The addresses and MTU that were planned for one link layer say nothing about the other."""
    infiniband = file.link_layer == "infiniband"
    if file.link_layer is None or infiniband == bool(below.fabric.infiniband):
        return below
    rails = tuple(rail.model_copy(update={"subnet": (), "vrf": (), "vlan": ()}) for rail in below.rails)
    return replace(below, rails=rails).having(
        infiniband=Infiniband() if infiniband else None, mtu=IPOIB_MTU if infiniband else ETHERNET_MTU, routed=None
    )


def _check_link_layer(design: Design, file: DesignFile, document: Document) -> None:
    if not design.intact("link_layer"):
        return
    if design.fabric.infiniband and file.roce and file.roce.model_fields_set:
        document.report(("roce",), "RoCE settings mean nothing on InfiniBand", "Remove `roce`, or `link_layer`")
    if not design.fabric.infiniband and document.has("infiniband"):
        cause = "there are InfiniBand settings, and the link layer is Ethernet"
        document.report(("infiniband",), cause, "Add `link_layer: infiniband`, or remove them")


def _rails(below: Design, file: DesignFile, document: Document) -> Rails:
    inherited = below.rails
    if devices := "planes" in file.model_fields_set and (below.split_devices | file.split_devices).get(file.planes):
        inherited = with_devices(inherited, devices, file.planes)
    listed = "rails" in file.model_fields_set or not document.intact("rails")
    if file.subnet and (count := len(file.rails if listed else inherited)):
        given = below.fabric.having(**{key: getattr(file, key) for key in file.model_fields_set & _COPIED})
        inherited = _sharing_out(file, inherited, count, 0 if given.routed else given.planes, document)
    if not listed:
        return inherited
    return tuple(overlay_rail(inherited, index, entry, document) for index, entry in enumerate(file.rails))


def _sharing_out(file: DesignFile, rails: Rails, count: int, links: int, document: Document) -> Rails:
    """So many rails, each with its piece of the file's one subnet."""
    assert file.subnet
    pieces = (file.subnet,) * count if file.shared_subnet else divide(file.subnet, count, links)
    with document.reporting("subnet"):
        if not pieces:
            raise BadValue(f"the subnet {file.subnet} cannot be divided among {count} rails", "Give a larger one")
    padded = (*rails, *(RailEntry(),) * (count - len(rails)))
    own = [rail.model_copy(update={"subnet": (piece,)}) for rail, piece in zip(padded, pieces, strict=False)]
    return (*own, *padded[len(own) :])


def check_rails(design: Design, document: Document) -> None:
    """Report what is wrong with the rails, whichever nodes are on them."""
    first_on: dict[Device, str] = {}
    subnets = []
    for index, rail in enumerate(design.rails):
        for plane, device in enumerate(rail.device):
            name = _name(index, plane, len(rail.device))
            if (other := first_on.setdefault(device, name)) != name:
                cause = f"{name} and {other} are both on {device}"
                document.report(("rails", index, "device"), cause, "Give each rail a device, or a port, of its own")
        own = rail.subnet[: design.fabric.planes]
        subnets += [(index, _name(index, plane, len(own)), subnet) for plane, subnet in enumerate(own)]
    for (_, other, earlier), (index, name, subnet) in combinations(subnets, 2):
        if subnet.version != earlier.version:
            document.report(
                ("rails", index, "subnet"), f"{name} is IPv{subnet.version}, and {other} is not", ONE_FAMILY
            )
            break
        if not subnet.overlaps(earlier):
            continue
        cause = f"{name}'s subnet {subnet} overlaps {other}'s {earlier}"
        remedy = "Give each rail a subnet of its own"
        if subnet != earlier:
            document.report(("rails", index, "subnet"), cause, remedy)
        elif not design.fabric.shared_subnet and design.intact("shared_subnet"):
            document.report(("rails", index, "subnet"), cause, f"{remedy}, or set `shared_subnet: true`")


def _name(rail: int, plane: int, planes: int) -> str:
    return f"rail{rail}.{plane}" if planes > 1 else f"rail{rail}"


def check_devices(design: Design, document: Document) -> None:
    """For the sake of the nodes that list none of their own."""
    planes = design.fabric.planes
    if not design.intact("planes"):
        return
    counts = {n: len(rail.device) for n, rail in enumerate(design.rails) if design.intact("rails", n)}
    odd = [n for n, count in counts.items() if count not in (0, planes)]
    # Rails that the file does not list are all wrong for one reason, so one message does for them.
    for index in odd if document.has("rails") else odd[:1]:
        where = ("rails", index) if document.has("rails") else ("planes",)
        example = "`device: mlx5_0`" if planes == 1 else f"`device: [{', '.join(f'mlx5_{n}' for n in range(planes))}]`"
        cause = f"the number of devices of rail{index} is {counts[index]}, and that of planes is {planes}"
        known = " or ".join(map(str, sorted(design.split_devices)))
        remedy = f"List one for each plane under `rails`, like {example}, or correct `planes`"
        document.report(where, cause, f"{remedy}; the platform has devices for {known}" if known else remedy)


def check_complete(design: Design, document: Document) -> None:
    """Report what the design lacks for a run on its nodes."""
    fabric = design.fabric
    _check_image(design, document)
    if not design.rails and not fabric.gpus.count and design.intact("rails") and design.intact("gpus"):
        cause = "there is nothing to test: the fabric has neither rails nor GPUs"
        document.report(("rails",), cause, "List `rails`, give `gpus`, or name a platform that has them")
    if design.rails and not fabric.speed_gbps and design.intact("speed"):
        document.report(("rails",), "the rails have no speed", "Add their line rate, like `speed: 400 Gb/s`")
    if design.intact("gpus"):
        _check_nvlink(fabric.gpus, document)
    if all(map(design.intact, ("planes", "link_layer", "subnet", "rails"))):
        _check_interfaces(design, document)
    if fabric.cables or not all(map(design.intact, ("planes", "link_layer", "subnet"))):
        return
    if fabric.infiniband and not any(rail.subnet for rail in design.rails):
        if fabric.routed and design.intact("rails"):
            cause = "the rails are routed, and they have no subnets"
            document.report(("routed",), cause, "Remove `routed`: InfiniBand needs no IP routing")
        return
    sound = [n for n in range(len(design.rails)) if design.intact("rails", n) and _has_subnets(n, design, document)]
    from_block = [n for n in sound if document.has("subnet") and not document.has("rails", n, "subnet")]
    # The pieces of one block are alike, so one message does for them.
    for index in (n for n in sound if n not in from_block[1:]):
        _check_room(index, design, document, in_block=index in from_block)


def _check_interfaces(design: Design, document: Document) -> None:
    fabric = design.fabric
    if fabric.ip_version == 6 and fabric.mtu < _IPV6_LEAST_MTU:
        document.report(("mtu",), f"IPv6 does not run at MTU {fabric.mtu}", f"Give at least {_IPV6_LEAST_MTU}")
    for index, rail in enumerate(design.rails):
        for key, own in (("vrf", rail.vrf), ("vlan", rail.vlan)):
            if len(own) not in (0, 1, fabric.planes):
                cause = f"rail{index} lists {len(own)} under `{key}`, and the number of planes is {fabric.planes}"
                document.report(("rails", index, key), cause, "Give one for each plane, or one for all")
        if rail.vlan and fabric.infiniband:
            remedy = "Remove it, and give the partition as `pkey` under `infiniband`"
            document.report(("rails", index, "vlan"), "InfiniBand has no VLANs", remedy)
        if rail.vrf and fabric.infiniband and not fabric.addressed:
            document.report(("rails", index, "vrf"), f"rail{index} has a VRF and no subnet", "Add one, or remove `vrf`")
    for cable in fabric.cables:
        one, other = (end.number or 0 for end in cable.ends)
        if design.rails[one].vlan != design.rails[other].vlan:
            cause = f"rail{one} and rail{other} differ in `vlan`, and {' is cabled to '.join(cable.ends)}"
            document.report(("rails", max(one, other)), cause, "Give both ends of a cable the same")
            break


def _check_nvlink(gpus: Gpus, document: Document) -> None:
    if gpus.nvlinks and not gpus.nvlink_gbytes_s:
        document.report(("gpus", "nvlinks"), "the NVLinks have no speed", "Add it, like `nvlink_speed: 50 GB/s`")
    if gpus.nvlink_nodes > 1 and not gpus.nvlinks:
        cause = f"{gpus.nvlink_nodes} nodes are to share an NVLink domain, and their GPUs have no NVLinks"
        document.report(("gpus", "nvlink_nodes"), cause, "Give `nvlinks`, or set `nvlink_nodes: 1`")


def _place(index: int, document: Document) -> Where:
    places: list[Where] = [("rails", index, "subnet"), ("subnet",), ("rails",)]
    return next((place for place in places if document.has(*place)), ("nodes",))


def _has_subnets(index: int, design: Design, document: Document) -> bool:
    """Whether every plane of the rail has one. If not, why is reported."""
    fabric, rail = design.fabric, design.rails[index]
    if plane_subnets(rail, fabric):
        return True
    if not rail.subnet:
        remedy = "Give every rail one for IPoIB, or none" if fabric.infiniband else "Add one, like 192.168.100.0/24"
        document.report(("rails", index), f"rail{index} has no subnet", remedy)
    elif len(rail.subnet) == 1:
        cause = f"rail{index}'s subnet {rail.subnet[0]} cannot be divided among {fabric.planes} planes"
        document.report(_place(index, document), cause, "Give a larger one")
    else:
        cause = f"the number of subnets of rail{index} is {len(rail.subnet)}, and that of planes is {fabric.planes}"
        document.report(_place(index, document), cause, "Give one for each plane, or one for them to divide")
    return False


def _check_room(index: int, design: Design, document: Document, *, in_block: bool) -> None:
    fabric, rail = design.fabric, design.rails[index]
    subnet = max(plane_subnets(rail, fabric), key=lambda each: each.prefixlen)
    first_on_it = fabric.subnets.index(subnet) // fabric.planes == index
    sharing = fabric.subnets.count(subnet) if fabric.shared_subnet else 1
    if not (first_on_it and (lack := _lack(subnet, sharing, fabric))):
        return
    cause, prefix = lack
    written = subnet if subnet in rail.subnet else rail.subnet[0]
    prefix -= subnet.prefixlen - written.prefixlen
    if written != subnet:
        cause = f"in each plane, {cause}"
    if in_block:
        prefix -= 0 if fabric.shared_subnet else (len(design.rails) - 1).bit_length()
        cause = f"the subnet is too small: in a rail's piece of it, such as {written}, {cause}"
        document.report(("subnet",), cause, f"Make it a /{prefix} or larger")
    else:
        cause = f"rail{index}'s subnet {written} is too small: {cause}"
        document.report(_place(index, document), cause, f"Give it a /{prefix} or larger under `rails`")


def _lack(subnet: ip.Subnet, sharing: int, fabric: Fabric) -> tuple[str, int] | None:
    """Why the ports do not fit a subnet that so many of each node's share, and the longest prefix that they do fit."""
    nodes = len(fabric.nodes)
    ports, has, width = nodes * sharing, subnet.num_addresses, subnet.max_prefixlen
    if fabric.routed == "link":
        cause, needed = f"{ports} links need a /{width - 1} each", 2 * ports
    elif fabric.routed == "leaf":
        each = min(fabric.switching.nodes_per_leaf, nodes) if fabric.switching else nodes
        # Besides its nodes, a leaf's subnet holds the network, the gateway and broadcast.
        bits, leaves = (each + 2).bit_length(), len(fabric.topology.leaf_groups) * sharing
        cause, needed = f"{leaves} leaves need a /{width - bits} each", leaves << bits
    else:
        # A subnet of one or two sets no address aside for the network and for broadcast.
        has -= 2 if has > 2 else 0
        cause = f"{ports} ports need an address, and it has {has}"
        return (cause, width - (ports + 1).bit_length()) if ports > has else None
    return (cause, width - (needed - 1).bit_length()) if needed > has else None
