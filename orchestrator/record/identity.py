"""Which piece of hardware is in each place, where a record's facts keep that, and what has been swapped."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.lists import grouped
from orchestrator.record.results import node_of
from orchestrator.record.run import BOOT, ConfigChange, Facts, Hardware, Record
from orchestrator.topology.parts import Part

UNKNOWN = "unknown"
"""Stands for a serial that was not read. It differs from none."""
Own = Mapping[str, str]
"""The facts of one part."""


@dataclass(frozen=True)
class Component:
    hardware: Hardware
    serial: str
    ids: tuple[str, ...]
    """The facts that tell one from another. The first that two runs both know decides."""
    others: tuple[str, ...] = ()
    """The other facts that come and go with it."""

    @property
    def facts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.serial, *self.ids, *self.others)))

    def deciding(self, before: Own, now: Own) -> str | None:
        return next((n for n in self.ids if UNKNOWN not in (before.get(n, UNKNOWN), now.get(n, UNKNOWN))), None)

    def swapped(self, before: Own, now: Own) -> bool:
        return (name := self.deciding(before, now)) is not None and before[name] != now[name]

    def read(self, values: Mapping[str, str | None]) -> dict[str, str]:
        """Its facts, from what a node said."""
        return {self.serial: UNKNOWN} | stated(values)


CHASSIS = Component(
    "chassis",
    "chassis serial",
    ("chassis serial", "mainboard serial"),
    ("chassis vendor", "chassis model", "chassis part", BOOT),
)
# The two GPUs of a GB200's board have one serial, and a GeForce card has none.
GPU = Component(
    "GPU", "gpu serial", ("gpu uuid",), ("model", "board part", "gpu part", "board id", "module id", "vbios", "uuid")
)
NIC = Component("NIC", "nic serial", ("nic serial", "nic guid"), ("nic part", "board", "firmware"))
CABLE = Component("cable", "cable serial", ("cable serial",), ("cable vendor", "cable part", "cable firmware"))
FAR_PLUG = Component("far transceiver", "far transceiver serial", ("far transceiver serial",))
"""In the switch that a node's cable or an uplink leads to. A copper cable has one serial at both ends."""
COMPONENTS = (CHASSIS, GPU, NIC, CABLE, FAR_PLUG)

# What firmware holds where its maker has written nothing, and many machines therefore share.
_PLACEHOLDER = re.compile(
    r"|(0x)?[0:. -]{3,}|0|[fx:. -]{6,}|(mb-|sn)?0?123456789(0|abcdef)?|n/?a|none|null|unknown|invalid|empty|sku"
    r"|not (specified|applicable|available|present|settable)|default( string)?|(to be filled )?(by )?o\.?e\.?m\.?"
    r"|.{0,30}serial ?(number)?|system (product name|manufacturer)",
    re.IGNORECASE,
)


def stated(values: Mapping[str, str | None]) -> dict[str, str]:
    said = ((name, (value or "").strip()) for name, value in values.items())
    return {name: text for name, text in said if not _PLACEHOLDER.fullmatch(text)}


def cable(vendor: str | None, part_number: str | None, serial: str | None) -> dict[str, str]:
    return stated({"cable vendor": vendor, "cable part": part_number, CABLE.serial: serial})


def known(own: Own) -> dict[str, str]:
    return {name: value for name, value in own.items() if value != UNKNOWN}


def facts_of(record: Record) -> Facts:
    """The record's facts, with the serials that the switches gave."""
    facts = dict(record.facts)
    for switch in (switch for switch in record.switches if switch.serial):
        facts[switch.name] = CHASSIS.read({CHASSIS.serial: switch.serial, "chassis model": switch.model})
    for seen in record.cables:
        ends = zip((FAR_PLUG, CABLE), reversed(seen.ends), strict=False)
        if given := stated({component.serial: end.serial for component, end in ends}):
            facts[seen.part] = facts.get(seen.part, {}) | given
    return facts


def updated(before: Own, now: Own) -> dict[str, str]:
    """What is known after two runs. Nothing of a piece that is gone is taken for its successor's."""
    gone = {name for each in COMPONENTS if each.swapped(before, now) for name in each.facts}
    return {**now, **{name: value for name, value in known(before).items() if name not in gone}, **known(now)}


def serials(own: Own) -> dict[str, str]:
    """Only the facts that tell one piece from another."""
    return {name: value for name, value in known(own).items() if any(name in each.ids for each in COMPONENTS)}


def swaps(before: Facts, now: Facts) -> Iterator[tuple[str, Component]]:
    for part, own in now.items():
        yield from ((part, each) for each in COMPONENTS if each.swapped(before.get(part, {}), own))


def replacements(before: Facts, now: Facts) -> list[ConfigChange]:
    """One for each piece, however many ports it has. A new node stands for all that is inside it."""
    found = list(swaps(before, now))
    new_nodes = {part for part, component in found if component is CHASSIS}
    pieces = []
    for part, component in found:
        if component in (GPU, NIC) and node_of(part) in new_nodes:
            continue
        name = component.deciding(before[part], now[part]) or ""
        ids = before[part][name], now[part][name]
        if component is not FAR_PLUG or ids != (before[part].get(CABLE.serial), now[part].get(CABLE.serial)):
            pieces.append(((component, name, *ids), part))
    places = grouped((fact, part) for part, own in before.items() if found for fact in serials(own).items())
    changes = []
    for (component, name, _, new), parts in grouped(pieces).items():
        part, *also = sorted(parts, key=lambda each: (node_of(each), Part(each).number or 0, each))
        labels = [own[part].get(component.serial, UNKNOWN) for own in (before, now)]
        if UNKNOWN in labels or labels[0] == labels[1]:
            labels = [before[part][name], new]
        source = next((each for each in places[name, new] if each not in parts), None)
        changes.append(
            ConfigChange(
                part=part,
                name=f"{component.hardware} replaced",
                before=labels[0],
                after=labels[1],
                replaced=component.hardware,
                moved_from=source,
                also=tuple(also),
            )
        )
    return sorted(changes, key=lambda change: change.part)
