"""The design of a fabric, built in layers: a platform's base, the platform, then the inventory."""

from dataclasses import dataclass, field, replace
from ipaddress import IPv4Network
from typing import TypeVar

from pydantic import BaseModel

from orchestrator.spec.document import Document
from orchestrator.spec.fabric import Fabric, Roce
from orchestrator.spec.files import DesignFile, RailEntry
from orchestrator.spec.limits import overlay_limits
from orchestrator.spec.playbook import Catalog
from orchestrator.spec.values import Device

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Design:
    fabric: Fabric = field(default_factory=lambda: Fabric(name="", platform="", playbook="acceptance", nodes=()))
    """The settings so far, without nodes."""
    rails: tuple[RailEntry, ...] = ()
    documents: tuple[Document, ...] = ()
    """The files that it was read from, lowest layer first."""

    def intact(self, *where: str | int) -> bool:
        """Whether every layer was found, and what each has at this place was understood."""
        places = (("platform",), ("base",), where)
        return all(document.intact(*place) for document in self.documents for place in places)

    @property
    def rails_counted(self) -> bool:
        return bool(self.rails) or self.intact("rails")

    def label(self, device: Device | None) -> str | None:
        return next((rail.label for rail in self.rails if device and rail.device == device), None)

    def having(self, **settings: object) -> "Design":
        return replace(self, fabric=self.fabric.model_copy(update=settings))


def _updated(below: Model, entry: BaseModel, **merged: object) -> Model:
    """`below` with those of its fields that the file gives."""
    given = {key: getattr(entry, key) for key in entry.model_fields_set & type(below).model_fields.keys()}
    return below.model_copy(update=given | merged)


def overlay(below: Design, file: DesignFile, document: Document, catalog: Catalog) -> Design:
    old, given = below.fabric, file.model_fields_set
    rails = below.rails
    if "rails" in given or not document.intact("rails"):
        rails = tuple(_rail(below, index, entry, document) for index, entry in enumerate(file.rails))
    roce = _updated(old.roce, file.roce) if file.roce else Roce()
    subnets = tuple(rail.subnet for rail in rails if rail.subnet)
    return Design(old, rails, (*below.documents, document)).having(
        subnets=subnets if len(subnets) == len(rails) else (),
        speed_gbps=file.speed or old.speed_gbps,
        roce=_updated(roce, Roce(), pfc=roce.pfc and tuple(sorted(set(roce.pfc)))),
        gpus=_updated(old.gpus, file.gpus),
        nccl_env=old.nccl_env | file.nccl.env,
        tools=_updated(
            old.tools, file.tools, paths=old.tools.paths | file.tools.paths, env=old.tools.env | file.tools.env
        ),
        limits=overlay_limits(old.limits, file.limits, document, catalog),
        **{key: getattr(file, key) for key in given & {"mtu", "shared_subnet"}},
    )


def _rail(below: Design, index: int, entry: RailEntry, document: Document) -> RailEntry:
    inherited = below.rails[index] if index < len(below.rails) else RailEntry()
    # What was written but refused must not be made up from the platform, and then clash with another rail.
    rail = _updated(inherited, entry) if document.intact("rails", index) else entry
    # A label is printed beside one device's cage, so it follows the device and not the position.
    if entry.device and not entry.label:
        return rail.model_copy(update={"label": below.label(entry.device)})
    return rail


def check_rails(design: Design, document: Document) -> None:
    """Report what is wrong with the rails, whichever nodes are on them."""
    for index, rail in enumerate(design.rails):
        for other, earlier in enumerate(design.rails[:index]):
            if rail.device and rail.device == earlier.device:
                cause = f"rail{index} and rail{other} are both on {rail.device}"
                document.report(("rails", index, "device"), cause, "Give each rail a device, or a port, of its own")
            if not (rail.subnet and earlier.subnet and rail.subnet.overlaps(earlier.subnet)):
                continue
            cause = f"rail{index}'s subnet {rail.subnet} overlaps rail{other}'s {earlier.subnet}"
            remedy = "Give each rail a subnet of its own"
            if rail.subnet != earlier.subnet:
                document.report(("rails", index, "subnet"), cause, remedy)
            elif not design.fabric.shared_subnet and design.intact("shared_subnet"):
                document.report(("rails", index, "subnet"), cause, f"{remedy}, or set `shared_subnet: true`")


def check_complete(design: Design, node_count: int, document: Document) -> None:
    """Report what the design lacks for a run on so many nodes."""
    if not design.rails and not design.fabric.gpus.count and design.intact("rails") and design.intact("gpus"):
        cause = "there is nothing to test: the fabric has neither rails nor GPUs"
        document.report(("rails",), cause, "List `rails`, give `gpus`, or name a platform that has them")
    if design.rails and not design.fabric.speed_gbps and design.intact("speed"):
        document.report(("rails",), "the rails have no speed", "Add their line rate, like `speed: 400 Gb/s`")
    subnets = [rail.subnet for rail in design.rails]
    for index, subnet in enumerate(subnets):
        if subnet is None:
            if design.intact("rails", index):
                document.report(("rails", index), f"rail{index} has no subnet", "Add one, like 192.168.100.0/24")
        elif subnets.index(subnet) == index:
            sharing = subnets.count(subnet) if design.fabric.shared_subnet else 1
            _check_room(index, subnet, node_count * sharing, document)


def _check_room(rail: int, subnet: IPv4Network, ports: int, document: Document) -> None:
    # A /31 or /32 sets no address aside for the network and for broadcast.
    usable = subnet.num_addresses - (2 if subnet.prefixlen < 31 else 0)
    if ports > usable:
        document.report(
            ("rails", rail, "subnet") if document.has("rails") else ("nodes",),
            f"rail{rail}'s subnet {subnet} is too small: {ports} ports need an address, and it has {usable}",
            f"Give it a /{32 - (ports + 1).bit_length()} or larger under `rails`",
        )
